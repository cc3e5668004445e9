"""A CSV file with a row for each node, host list or cable."""

import csv
import io
import re
from collections.abc import Iterator, Sequence

from rackwatch.cli.topology.found import Node, Warn
from rackwatch.core import hostlist
from rackwatch.core.aliases import normalised
from rackwatch.core.errors import InputError
from rackwatch.core.settings.base import unknown

_SPELLINGS = {
    "node": ("node", "nodes", "host", "hosts", "hostname", "host_name", "node_name", "nodename"),
    "scheduler_name": ("scheduler_name", "schedulername", "slurm_name", "kubernetes_name"),
    "rack": ("rack", "rack_name", "rack_id", "cabinet"),
    "cdu": ("cdu", "cdu_name", "cdu_id"),
    "domain": ("domain", "nvlink_domain", "clique"),
    "switch": ("switch", "leaf", "leaf_switch"),
    "adapter": ("adapter", "hca", "nic"),
    "profile": ("profile",),
    "state": ("state",),
}
_COLUMNS = {spelling: fact for fact, spellings in _SPELLINGS.items() for spelling in spellings}
_RAIL = re.compile(r"rail[\s:._-]+(\S+)", re.IGNORECASE)
_STATES = ("active", "commissioning", "retired")
_BLANKS = {"-", "–", "—", "n/a", "#n/a", "na", "none", "null"}
_TITLE_LINES = 50

Row = tuple[int, list[str]]  # With its line's number.


def _rows(text: str, delimiter: str) -> Iterator[Row]:
    reader = csv.reader(io.StringIO(text, newline=""), delimiter=delimiter, skipinitialspace=True)
    try:
        for row in reader:
            yield reader.line_num, [cell.strip() for cell in row]
    except csv.Error as error:
        raise InputError(f"line {reader.line_num}: {error}") from None


def _fact(heading: str) -> str:
    rail = _RAIL.fullmatch(heading)
    return f"rail:{rail[1]}" if rail else _COLUMNS.get(normalised(heading), "")


def _header(text: str) -> tuple[str, int, list[str]]:
    """The delimiter, and the header's line and cells. Titles may stand above it."""
    head = "".join(text.splitlines(keepends=True)[:_TITLE_LINES])
    candidates = []
    for delimiter in ",;\t|":
        for line, cells in _rows(head, delimiter):
            facts = set(map(_fact, cells)) - {""}
            if "node" in facts and len(facts) > 1:
                candidates.append((-line, len(facts), delimiter, cells))
                break
    if not candidates:
        raise InputError(
            "this is not Slurm's topology, Kubernetes' nodes in JSON, or a CSV whose header has"
            " `node` and another column, such as `rack`"
        )
    line, _, delimiter, cells = max(candidates)
    return delimiter, -line, cells


def _rejoined(cells: list[str], delimiter: str) -> list[str]:
    """People leave the commas in n[1-3,5] unquoted."""
    joined: list[str] = []
    for cell in cells:
        if joined and joined[-1].count("[") > joined[-1].count("]"):
            joined[-1] += delimiter + cell
        else:
            joined.append(cell)
    return joined


def _add(nodes: dict[str, Node], said: dict[str, str]) -> None:
    listed = said.pop("node", "")
    if not listed:
        raise InputError("the row names no node")
    if re.search(r"[^,\s]\s+[^,\s]", re.sub(r"\[.*?\]", "_", listed)):
        raise InputError(f"{listed!r} is not a host's name or a host list")
    names = hostlist.expand(listed)
    if "state" in said:
        said["state"] = said["state"].lower()
        if said["state"] not in _STATES:
            raise InputError(unknown("state", said["state"], _STATES))
    if (adapter := said.pop("adapter", "")) and "switch" in said:
        said[f"rail:{adapter}"] = said.pop("switch")
    theirs = hostlist.expand(said.pop("scheduler_name", ""))
    if theirs and len(theirs) != len(names):
        raise InputError(f"{len(names)} nodes have {len(theirs)} scheduler names")
    for number, name in enumerate(names):
        node = nodes.setdefault(name, Node(name))
        for fact, value in (said | ({"scheduler_name": theirs[number]} if theirs else {})).items():
            known = node.rails if fact.startswith("rail:") else vars(node)
            key = fact.removeprefix("rail:")
            if known.get(key, "") not in ("", value):
                raise InputError(f"{name} has the {fact} {value!r}, but {known[key]!r} above")
            known[key] = value


def _read_file(text: str, nodes: dict[str, Node], warn: Warn) -> None:
    delimiter, header_line, header = _header(text)
    facts = list(map(_fact, header))
    if twice := next((fact for fact in facts if fact and facts.count(fact) > 1), ""):
        raise InputError(f"line {header_line}: two columns give the {twice}; rename one")
    if unused := [cell for cell, fact in zip(header, facts, strict=True) if cell and not fact]:
        warn(f"columns that were not read: {', '.join(unused)}")
    for line, cells in _rows(text, delimiter):
        is_rule = not "".join(cells).strip("-:= ")
        if line <= header_line or cells == header or is_rule or cells[0].startswith("#"):
            continue
        cells = _rejoined(cells, delimiter)
        pairs = zip(facts, cells, strict=False)
        said = {fact: cell for fact, cell in pairs if fact and cell and cell.lower() not in _BLANKS}
        try:
            if any(cells[len(facts) :]):
                raise InputError(f"{len(cells)} cells under {len(facts)} headings")
            if said.keys() - {"node"}:
                _add(nodes, said)
            else:
                warn(f"line {line} places no node and was skipped: {' '.join(cells).strip()}")
        except InputError as error:
            raise InputError(f"line {line}: {error}") from None


def read(files: Sequence[tuple[str, str]], warn: Warn) -> list[Node]:
    nodes: dict[str, Node] = {}
    for name, text in files:
        try:
            _read_file(text, nodes, warn)
        except InputError as error:
            raise InputError(f"{name}: {error}") from None
    return list(nodes.values())
