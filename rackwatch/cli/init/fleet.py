"""Makes one list of nodes from Prometheus's and the schedulers'."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace

from rackwatch.api.tokens import is_loopback
from rackwatch.cli.init.prometheus import Survey
from rackwatch.cli.init.schedulers import Cluster
from rackwatch.cli.shared.render import counted
from rackwatch.cli.topology.found import Node, Warn
from rackwatch.core.hostlist import some
from rackwatch.core.names import Listing, Names, host_of

_HGX_GPUS = 8
# The SXM modules. Their PCIe and NVL namesakes go in servers of any size.
_HGX_MODEL = re.compile(
    r"(?:NVIDIA )?(?:[AH][18]00[- ](?:SXM|80GB HBM3).*|H200?|B[23]00(?: SXM.*)?)"
)
_NVL72_MODEL = re.compile(r"\bGB[23]00\b")
_NAME_LENGTH = 180  # Leaves room to name a rack after it.


@dataclass
class Fleet:
    """A site's nodes, under the names that their telemetry has."""

    nodes: list[Node]
    scheduler_of: dict[str, str] = field(default_factory=dict)  # By node.


def join(survey: Survey | None, clusters: Sequence[Cluster], warn: Warn) -> Fleet:
    fleet = Fleet(list(survey.nodes) if survey else [])
    seen = {node.name for node in fleet.nodes}
    _choose_profiles(fleet.nodes, warn)
    for cluster in clusters:
        _add(fleet, cluster, warn)
    scheduled = fleet.scheduler_of.keys()
    if clusters and (unknown := seen - scheduled):
        warn(
            f"No scheduler has a GPU node for {some(unknown)}, so those cannot be drained. If the"
            " scheduler has other names for them, add those to `scheduler_names`"
        )
    if survey and (unseen := scheduled - seen):
        warn(f"Prometheus has no GPU series of {some(unseen)}, so their GPUs will not be judged")
    if unfit := [node.name for node in fleet.nodes if not _fits_a_host_list(node.name)]:
        warn(f"A host list cannot hold some names, so they are left out, such as {unfit[0]!r}")
        fleet.nodes = [node for node in fleet.nodes if _fits_a_host_list(node.name)]
    _settle_racks(fleet.nodes, warn)
    if len(clusters) > 1:
        _one_scheduler_a_rack(fleet, warn)
    return fleet


def _choose_profiles(nodes: Iterable[Node], warn: Warn) -> None:
    """A node with fewer GPUs than its profile is drained, so each must show that it has them."""
    by_model = defaultdict(list)
    for node in nodes:
        by_model[node.model].append(node)
        if (
            node.gpus == _HGX_GPUS
            and " and " not in node.model
            and _HGX_MODEL.fullmatch(node.model)
        ):
            node.profile = "hgx-8"
    for model, alike in by_model.items():
        [(usual, _)] = Counter(node.gpus for node in alike).most_common(1)
        if short := [node.name for node in alike if node.gpus < usual]:
            warn(
                f"Most nodes with {model or 'these GPUs'} show {usual}, but {some(short)} fewer."
                " Look for a lost GPU: without a profile, one that is gone already is not missed"
            )
        if nvl72 := _NVL72_MODEL.search(model):
            warn(
                f"{model} may be in NVL72 racks, whose limits depend on the water. If yours are"
                f" those in docs/site-file.md, give the racks `profile: {nvl72[0].lower()}-nvl72`"
            )


def _add(fleet: Fleet, cluster: Cluster, warn: Warn) -> None:
    ours = _pairs(fleet.nodes, cluster.nodes)
    taken, shared = {node.name for node in fleet.nodes}, []
    for theirs in cluster.nodes:
        node = ours.get(theirs.scheduler_name)
        if node is None and theirs.name not in taken:
            fleet.nodes.append(node := replace(theirs))
        if node is None or node.name in fleet.scheduler_of:
            shared.append(theirs.scheduler_name)
            continue
        fleet.scheduler_of[node.name] = cluster.name
        node.scheduler_name, node.likely_rack = theirs.scheduler_name, theirs.likely_rack
        node.domain, node.switch, node.rails = theirs.domain, theirs.switch, theirs.rails
        node.rack, node.cdu = node.rack or theirs.rack, node.cdu or theirs.cdu
        node.profile, node.state = theirs.profile or node.profile, theirs.state
    if shared:
        warn(
            f"Nothing will be drained in {cluster.title} for {some(shared)}: each is in another"
            " scheduler too, or might be any of several nodes"
        )


def _pairs(ours: Sequence[Node], theirs: Sequence[Node]) -> dict[str, Node]:
    """Our nodes by the scheduler's names. A wrong pair drains the wrong node, so doubt makes none.

    The surest sign goes first: the host's name, then the scheduler's, then any address or label.
    """
    pairs: dict[int, int] = {}
    for our_names, their_names in (
        (lambda node: {node.name}, lambda node: {node.name}),
        (lambda node: {node.name}, lambda node: {node.scheduler_name}),
        (_every_name, _every_name),
    ):
        owners, their_owners = _owners(ours, our_names), _owners(theirs, their_names)
        names = Names(Listing(their_owners))
        names.meet(owners)
        links = {
            (one, other)
            for spelling, named in owners.items()
            for one in named
            for other in their_owners.get(names.of(spelling), ())
        }
        our_links, their_links = Counter(a for a, _ in links), Counter(b for _, b in links)
        taken = set(pairs.values())
        sure = ((a, b) for a, b in links if our_links[a] == their_links[b] == 1 and b not in taken)
        pairs = dict(sure) | pairs
    return {theirs[b].scheduler_name: ours[a] for a, b in pairs.items()}


def _every_name(node: Node) -> set[str]:
    names = {node.name, node.scheduler_name, *node.addresses}
    return {name for name in names if name and not is_loopback(name)}


def _owners(nodes: Sequence[Node], names_of: Callable[[Node], set[str]]) -> dict[str, list[int]]:
    owners = defaultdict(list)
    for number, node in enumerate(nodes):
        for name in names_of(node):
            owners[name].append(number)
    return owners


def _fits_a_host_list(name: str) -> bool:
    return _is_name(name) and not re.search(r"[\s,\[\]]", name)


def _is_name(text: str) -> bool:
    return 0 < len(text) <= _NAME_LENGTH and text.isprintable() and "/" not in text


def _settle_racks(nodes: Sequence[Node], warn: Warn) -> None:
    """Leaves each node in a rack that a site file can have, or in none."""
    if guessed := {node.likely_rack for node in nodes if not node.rack} - {""}:
        warn(f"These racks are really switches or NVLink domains: {some(guessed)}. Check them")
    hosts, refused = {host_of(node.name) for node in nodes}, set()
    cdus = defaultdict(set)
    for node in nodes:
        node.rack, node.likely_rack = node.rack or node.likely_rack, ""
        if node.rack and (host_of(node.rack) in hosts or not _is_name(node.rack)):
            refused.add(node.rack)
            node.rack = ""
        cdus[host_of(node.rack)].add(node.cdu)
    for node in nodes:
        is_taken = host_of(node.cdu) in hosts or host_of(node.cdu) in cdus
        is_disputed = len(cdus[host_of(node.rack)] - {""}) > 1
        if node.rack and node.cdu and (is_taken or is_disputed or not _is_name(node.cdu)):
            refused.add(node.cdu)
            node.cdu = ""
    if refused:
        warn(f"These labels clash, or cannot name a rack or its CDU: {some(refused)}")


def _one_scheduler_a_rack(fleet: Fleet, warn: Warn) -> None:
    """Only a rack can name a scheduler."""
    scheduled = [
        (n, fleet.scheduler_of[n.name]) for n in fleet.nodes if n.name in fleet.scheduler_of
    ]
    usual: dict[str, str] = {}
    for (rack, name), _ in Counter((host_of(n.rack), name) for n, name in scheduled).most_common():
        usual.setdefault(rack, name)
    alone, split = [], set()
    for node, name in scheduled:
        if not node.rack:  # One rack for them all would be judged, and drained, as a whole.
            alone.append(node.name)
            node.rack = f"rack-of-{node.name}"
        elif name != usual[host_of(node.rack)]:
            split.add(node.rack)
            node.rack = f"{node.rack}-{name}"
    if alone:
        warn(f"Only a rack can name a scheduler, so these have a rack each for now: {some(alone)}")
    if split:
        warn(f"A rack has one scheduler, so these are split in two: {some(split)}")


def describe(fleet: Fleet, survey: Survey | None, clusters: Sequence[Cluster]) -> Iterator[str]:
    if survey:
        pace = f", scraped every {survey.interval_s:g} s" if survey.interval_s else ""
        yield f"Prometheus at {survey.url}: {_tally(survey.nodes)}{pace}."
    for cluster in clusters:
        yield f"{cluster.title}: {_tally(cluster.nodes)}."
    kinds = defaultdict(list)
    for node in fleet.nodes:
        kinds[node.gpus, node.model, node.profile].append(node.name)
    for (gpus, model, profile), names in sorted(kinds.items(), key=lambda each: -len(each[1])):
        cards = f"{gpus} x {model or 'GPU'}" if gpus else "no GPU is listed"
        yield f"{some(names)}: {cards}, {f'profile {profile}' if profile else 'no profile'}."
    racks = {node.rack for node in fleet.nodes} - {""}
    renamed = sum(node.scheduler_name not in ("", node.name) for node in fleet.nodes)
    others = f"; the scheduler has other names for {counted(renamed, 'node')}" if renamed else ""
    yield f"{counted(len(racks), 'rack')}{others}."
    if survey and survey.alertmanagers:
        yield f"Alertmanager at {', '.join(survey.alertmanagers)}."


def _tally(nodes: Sequence[Node]) -> str:
    return f"{counted(len(nodes), 'node')} with {counted(sum(n.gpus for n in nodes), 'GPU')}"
