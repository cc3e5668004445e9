"""An acceptance test as tables, for text and HTML."""

from collections.abc import Iterator

from rackwatch.core.hostlist import compact
from rackwatch.traces.acceptance.verdicts import FIGURES
from rackwatch.traces.sections import Cell, Json, section

_WORDS = {"not_run": "did not run"}


def _said(verdict: object) -> str:
    return _WORDS.get(str(verdict), str(verdict))


def heading(report: Json) -> str:
    counts = ", ".join(f"{count} {_said(name)}" for name, count in report["counts"].items())
    start, end = report["started_at"][:16].replace("T", " "), report["ended_at"][11:16]
    verdict = {"not_run": "is not accepted yet"}.get(report["verdict"], report["verdict"])
    return f"Rack {report['rack']} {verdict}. Nodes: {counts}. Tested {start} to {end} UTC"


def sections(report: Json) -> list[Json]:
    nodes = report["nodes"]
    checks = [(each["node"], each["check"]) for each in nodes if each["check"]]
    found = [
        section(
            "rack",
            "Faults of the rack",
            "Of its coolant or its power. Any of these fails the rack, whatever its nodes did.",
            "target kind incident summary",
            ([e["target"], e["kind"], e["id"], e["summary"]] for e in report["faults"]),
        ),
        section(
            "nodes",
            "Nodes",
            "The highest temperature of any of a node's GPUs, and their mean power and clock while "
            "they were loaded, each beside its difference from the median node's.",
            "node verdict loaded_s peak_c diff_c power_w diff_w clock_mhz diff_mhz",
            _figures(report),
        ),
        section(
            "reasons",
            "Reasons",
            "Why a node did not pass, or what its pass does not show.",
            "nodes verdict reason",
            _reasons(report),
        ),
        section(
            "checks",
            "Checks",
            "What the check said on each node, and then each of its items that did not pass.",
            "node item verdict detail",
            (row for node, check in checks for row in _items(node, check)),
        ),
        section(
            "cards",
            "Cards",
            "The GPUs that the check found.",
            "node device serial uuid model",
            (
                [node, *(str(gpu.get(key) or "") for key in ("device", "serial", "uuid", "model"))]
                for node, check in checks
                for gpu in check["gpus"]
            ),
        ),
    ]
    return [each for each in found if each["rows"]]


def _figures(report: Json) -> Iterator[list[Cell]]:
    usual = report["median"]
    for node in report["nodes"]:
        loaded_s = min((gpu["loaded_s"] for gpu in node["gpus"]), default=None)
        row: list[Cell] = [node["node"], _said(node["verdict"]), loaded_s]
        for name in FIGURES:
            is_known = None not in (node[name], usual[name])
            row += node[name], round(node[name] - usual[name], 1) if is_known else None
        yield row
    yield ["(median)", "", None, *(cell for name in FIGURES for cell in (usual[name], None))]


def _reasons(report: Json) -> Iterator[list[Cell]]:
    """Nodes that share a reason share its row."""
    nodes_of: dict[tuple[str, str], list[str]] = {}
    for node in report["nodes"]:
        for reason in (*node["reasons"], *node["notes"]):
            nodes_of.setdefault((node["verdict"], reason), []).append(node["node"])
    for (verdict, reason), nodes in sorted(nodes_of.items(), key=lambda item: item[0][0]):
        yield [compact(nodes), _said(verdict), reason]


def _items(node: str, check: Json) -> Iterator[list[Cell]]:
    yield [node, "(all)", _said(check["verdict"]), check["summary"]]
    for item in (each for each in check["items"] if each.get("verdict") != "passed"):
        name = " ".join(str(item[key]) for key in ("name", "device") if item.get(key))
        yield [node, name, _said(item.get("verdict")), str(item.get("detail") or "")]
