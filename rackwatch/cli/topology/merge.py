"""Writes imported nodes into a site file. What the import does not mention stays as it was."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from rackwatch.cli.topology.found import Node, Warn
from rackwatch.core.errors import InputError
from rackwatch.core.hostlist import compact, natural_order
from rackwatch.core.names import Names
from rackwatch.core.settings.site import Site
from rackwatch.core.topology import Topology

Entry = dict[str, Any]

_OWN_KEYS = ("profile", "state", "switch", "rails")


def merge(document: Entry, site: Site, nodes: Sequence[Node], warn: Warn) -> Entry:
    """`site` is `document`, parsed. Merging the same nodes again changes nothing."""
    nodes = _respelt(nodes, site)
    sections, own = _flattened(document.get("nodes") or [], site)
    for node in nodes:
        facts = own[node.name]
        facts |= {key: value for key in _OWN_KEYS[:-1] if (value := getattr(node, key))}
        if node.rails:
            facts["rails"] = facts.get("rails", {}) | node.rails
    racks = _racks(document.get("racks") or [], site, nodes, own, warn)
    names = site.scheduler_names | {n.name: n.scheduler_name for n in nodes if n.scheduler_name}
    changed = {
        "racks": racks,
        "nodes": sections + _regrouped(own),
        "scheduler_names": {host: theirs for host, theirs in names.items() if host != theirs},
    }
    merged = document | changed
    return {key: value for key, value in merged.items() if value or key not in changed}


def _respelt(nodes: Sequence[Node], site: Site) -> list[Node]:
    """With each node, rack and CDU under one name: the site file's, if it has one."""
    owners = ("name", "rack", "likely_rack", "cdu")
    names = Names(Topology(site).listing)
    names.meet(filter(None, (getattr(node, key) for node in nodes for key in owners)))
    return [
        replace(
            node,
            name=names.of(node.name),
            rack=names.of(node.rack),
            likely_rack=names.of(node.likely_rack),
            cdu=names.of(node.cdu),
        )
        for node in nodes
    ]


def _flattened(sections: list[Entry], site: Site) -> tuple[list[Entry], dict[str, Entry]]:
    """The sections that say more than an import can, and what each node has of the rest."""
    own: dict[str, Entry] = defaultdict(dict)
    for section in site.nodes:
        for name in section.name:
            facts = own[name]
            # A later section's switch hides an earlier one's rails.
            rails = ({} if section.switch else facts.get("rails", {})) | section.rails
            facts |= {key: value for key in _OWN_KEYS if (value := getattr(section, key))}
            facts["rails"] = rails
    kept = ({k: v for k, v in section.items() if k not in _OWN_KEYS} for section in sections)
    return [section for section in kept if len(section) > 1], own


def _regrouped(own: dict[str, Entry]) -> list[Entry]:
    groups: dict[str, tuple[Entry, list[str]]] = {}
    for name in sorted(own, key=natural_order):
        facts = {key: value for key in _OWN_KEYS if (value := own[name].get(key))}
        if "rails" in facts:
            facts["rails"] = dict(sorted(facts["rails"].items()))
        if facts:
            groups.setdefault(repr(facts), (facts, []))[1].append(name)
    return [{"name": compact(names), **facts} for facts, names in groups.values()]


def _racks(
    entries: list[Entry], site: Site, nodes: Sequence[Node], own: dict[str, Entry], warn: Warn
) -> list[Entry]:
    racks = {rack.name: dict(entry) for rack, entry in zip(site.racks, entries, strict=True)}
    before = {rack.name: set(rack.nodes) for rack in site.racks}
    rack_of = {name: rack.name for rack in site.racks for name in rack.nodes}
    imported: dict[str, list[Node]] = defaultdict(list)
    for node in nodes:
        if rack := node.rack or rack_of.get(node.name) or node.likely_rack:
            rack_of[node.name] = rack
            imported[rack].append(node)
    if unplaced := [node.name for node in nodes if node.name not in rack_of]:
        warn(f"no rack is known for {compact(unplaced)}")
    members: dict[str, set[str]] = defaultdict(set)
    for name, rack in rack_of.items():
        members[rack].add(name)
    for rack in sorted(imported.keys() - racks.keys(), key=natural_order):
        racks[rack] = {"name": rack}
    for rack, entry in racks.items():
        if members[rack] != before.get(rack):
            entry["nodes"] = compact(members[rack]) or []
        _share(entry, imported[rack], warn)
        for key in ("switch", "profile"):
            if any(getattr(node, key) for node in imported[rack]):
                _hoist(key, entry, [own[name] for name in members[rack]])
    return list(racks.values())


def _share(rack: Entry, nodes: list[Node], warn: Warn) -> None:
    """Sets what only a whole rack can have."""
    cdus = sorted({node.cdu for node in nodes} - {""})
    if len(cdus) > 1:
        raise InputError(f"the nodes of {rack['name']} name several CDUs: {', '.join(cdus)}")
    if cdus:
        rack["cdu"] = cdus[0]
    domains = {node.domain for node in nodes} - {""}
    if len(domains) > 1:
        warn(f"{rack['name']} has nodes in {len(domains)} NVLink domains; its `domain` is not set")
    elif domains == {str(rack["name"])}:
        rack.pop("domain", None)
    elif domains:
        rack["domain"] = domains.pop()


def _hoist(key: str, rack: Entry, own: list[Entry]) -> None:
    """What all of a rack's nodes have is said once, on the rack."""
    values = {facts.get(key) for facts in own}
    if len(values) == 1:
        rack[key] = values.pop()
    for facts in own:
        if facts.get(key) == rack.get(key):
            facts.pop(key, None)
