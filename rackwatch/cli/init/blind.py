"""Which rules will have nothing to judge, from what each declares, and what to add for it."""

from collections import defaultdict
from collections.abc import Iterator

from rackwatch.cli.init.exporters import DCGM, NODE_EXPORTER, names_in
from rackwatch.cli.init.fleet import Fleet
from rackwatch.cli.init.prometheus import Survey
from rackwatch.cli.init.wording import wrapped
from rackwatch.cli.shared.sight import BACKGROUND, CURES, KERNEL_RULES, sight_of
from rackwatch.core.devices import PLANT_KINDS
from rackwatch.core.hostlist import some
from rackwatch.core.settings.site import Site
from rackwatch.core.topology import Topology
from rackwatch.models.engine.window import EVERY_METRIC
from rackwatch.models.registry import all_rules
from rackwatch.models.rule import JobRule, SampleRule

# How blind, what is lacking for which rules, and the cure.
Gap = tuple[str, str, str]

_BLIND, _PARTLY = "Blind", "Partly blind"
_AGENT = "run the agent, `rackwatch collect`, on each node"
_COUNTERS = "add these to dcgm-exporter's counters; deploy/dcgm-counters.csv has the usual ones"
_EXPORTER = "scrape node_exporter, with the collectors that give these"
_PLANT = "let an agent read the plant by Redfish or Modbus; see docs/sources.md"
_SLOW_S = 60
# These tell of the collection itself, and so are not missed where there is nothing to collect.
_OF_COLLECTION = ("telemetry.", "gpu.smi_exit", "gpu.unreadable", "gpu.unlisted")


def describe(site: Site, fleet: Fleet, survey: Survey | None) -> str:
    if not survey:
        lines = wrapped(
            [
                "No Prometheus was looked at, so nothing is known to send readings, and every"
                f" rule is blind. To mend that, {_AGENT}; there, `rackwatch doctor` says what is"
                " still blind. Or run init again with --prometheus."
            ],
            indent="",
        )
        return "\n".join(lines) + "\n"
    lines = wrapped(_overall(survey), indent="")
    groups: dict[tuple[str, str], list[str]] = defaultdict(list)
    for degree, what, cure in (*_of_metrics(survey), *_of_the_rest(site, fleet, survey)):
        groups[degree, cure].append(what)
    for (degree, cure), listed in sorted(groups.items(), key=lambda each: each[0][0]):
        lines += wrapped([f"{degree}. To mend that, {cure}:"])
        lines += wrapped(listed, "  - ", "    ")
    return "\n".join(lines) + "\n"


def _overall(survey: Survey) -> Iterator[str]:
    if not survey.nodes:
        yield (
            "Prometheus has no GPU series now, so no GPU will be judged. Have it scrape"
            f" dcgm-exporter and run init again, or {_AGENT}."
        )
    if interval_s := survey.interval_s:
        cure = f" Scrape the GPUs every {_SLOW_S // 2} s or faster." if interval_s > _SLOW_S else ""
        yield (
            f"With a scrape every {interval_s:g} s, a shorter fault can be missed, and one that"
            f" must last takes three scrapes to find.{cure}"
        )


def _of_metrics(survey: Survey) -> Iterator[Gap]:
    alike = defaultdict(list)
    for node, given in survey.gpu_series.items():
        metrics = frozenset(metric for each in given.values() for metric in each)
        alike[metrics, any(name.startswith("DCGM_") for name in given)].append(node)
    needs: dict[tuple[str, str, str], dict[str, list[str]]] = defaultdict(dict)
    for name, rule in all_rules().items():
        if not isinstance(rule, SampleRule) or name.startswith(_OF_COLLECTION):
            continue
        for kind in filter(CURES.__contains__, rule.watches):
            of_all = {(frozenset(survey.metrics[kind]), False): list[str]()}
            for (metrics, has_dcgm), nodes in (
                alike if kind == "gpu" and alike else of_all
            ).items():
                seen = defaultdict(set, survey.metrics | {kind: set(metrics)})
                if metric := _most_missed(rule.watches[kind], seen[kind]):
                    watches = {k: v for k, v in rule.watches.items() if k in CURES}
                    degree = _BLIND if sight_of(name, watches, seen).blind else _PARTLY
                    source, cure = _source(kind, metric, bool(nodes), has_dcgm)
                    needs[degree, source, cure].setdefault(name, []).extend(nodes)
    for (degree, source, cure), rules in needs.items():
        where = defaultdict(list)
        for name, nodes in rules.items():
            is_everywhere = len(set(nodes)) in (0, len(survey.nodes))
            where["" if is_everywhere else f" on {some(nodes)}"].append(name)
        for on, names in where.items():
            yield degree, f"{f'{source}, for ' if source else ''}{', '.join(names)}{on}", cure


def _most_missed(watched: tuple[str, ...], seen: set[str]) -> str:
    """A rule lists first the metric that it can least do without."""
    if not watched or watched == EVERY_METRIC:
        return "" if seen else "*"
    wanted = (m for m in watched if m == watched[0] or m not in BACKGROUND - {"power_w"})
    return next((metric for metric in wanted if metric not in seen), "")


def _source(kind: str, metric: str, has_exporter: bool, has_dcgm: bool) -> tuple[str, str]:
    """The series that would give the metric, if one would, and how to come by it."""
    if kind in PLANT_KINDS:
        return "", _PLANT
    if kind != "gpu":
        names = names_in(NODE_EXPORTER).get((kind, metric))
        return (names[0], _EXPORTER) if names else (metric, _AGENT)
    if not has_exporter:
        return "", f"scrape dcgm-exporter, or {_AGENT}"
    if has_dcgm and (names := names_in(DCGM).get((kind, metric))):
        return names[0], _COUNTERS
    return metric, f"have the GPUs' exporter give these, or for NVIDIA's {_AGENT}"


def _of_the_rest(site: Site, fleet: Fleet, survey: Survey) -> Iterator[Gap]:
    """What rules need that is no metric."""
    xid, *others = KERNEL_RULES
    yield _BLIND, f"the kernel log, for {', '.join(others)}", _AGENT
    degree = _PARTLY if survey.nodes else _BLIND
    yield degree, f"the kernel log, for {xid}; an exporter tells of only some Xids", _AGENT
    if survey.hosts and (bare := survey.gpu_series.keys() - survey.hosts):
        yield (
            _BLIND,
            f"all of its series, for host.* and network ports on {some(bare)}",
            _EXPORTER,
        )
    if not (survey.has_jobs or site.all_schedulers):
        rules = ", ".join(name for name, rule in all_rules().items() if isinstance(rule, JobRule))
        cure = "name a scheduler, or have the exporter label jobs; see docs/job-sources.md"
        yield _PARTLY, f"which job is on which GPU, for {rules}", cure
    if survey.nodes and not survey.has_versions:
        label = "DCGM_FI_DRIVER_VERSION as a label, for node.versions"
        yield _BLIND, label, _COUNTERS
    topology = Topology(site)

    def is_counted(node: str) -> bool:
        place = topology.place(node, "host")
        return any("node.inventory" in layer for layer in topology.rule_layers(place))

    cure = "fill these in, in the site file"
    if uncounted := [node.name for node in fleet.nodes if not is_counted(node.name)]:
        yield (
            _BLIND,
            f"a profile or a count of GPUs, for node.inventory on {some(uncounted)}",
            cure,
        )
    if unplaced := [node.name for node in fleet.nodes if not node.rack]:
        yield _BLIND, f"racks, for coolant.inferred on {some(unplaced)}", cure
