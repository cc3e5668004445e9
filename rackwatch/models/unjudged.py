"""Says which detectors had nothing to judge, and how to mend that."""

from collections.abc import Callable
from itertools import filterfalse
from typing import Any, NamedTuple

from rackwatch.core.catalogue import CATALOGUE
from rackwatch.core.coverage import Coverage
from rackwatch.core.findings import Place
from rackwatch.core.kinds import kind_of
from rackwatch.core.report import Report
from rackwatch.core.times import to_iso
from rackwatch.core.topology import Topology
from rackwatch.models.engine.table import OWNERS
from rackwatch.models.engine.window import EVERY_METRIC
from rackwatch.models.registry import resolve, rules_with
from rackwatch.models.rule import HistoryRule, Rule, SampleRule
from rackwatch.models.rules.site import OwnRule, stored_name

_MAX_UNKNOWN_METRICS = 20


class Gap(NamedTuple):
    """Why some detectors judged nothing, and what to do about it."""

    why: str
    advice: str


_NO_PLANT = Gap("No coolant or power readings", "read the plant by Redfish, Modbus or a table")
_NO_SAMPLES = Gap("No readings", "run the agent, or scrape dcgm-exporter")
_NO_DEVICES = {
    "gpu": Gap("No GPU readings", "run the agent, scrape dcgm-exporter, or log nvidia-smi"),
    "link": Gap("No network ports", "run the agent, or scrape node_exporter"),
    "host": Gap("No host readings", "scrape node_exporter"),
    "source": Gap("No word from an agent", "run the agent"),
    "loop": _NO_PLANT,
    "pump": _NO_PLANT,
    "power": _NO_PLANT,
}
_NO_METRICS = Gap(
    "Metrics are missing",
    "collect them; deploy/dcgm-counters.csv lists DCGM's, and --column names a file's",
)
_NO_GROUNDS = Gap(
    "Too little to go on",
    "give them longer under load, more peers, all their metrics, or a profile in the site file",
)
_NO_KERNEL_LOG = Gap(
    "No kernel log, so only Xids that NVML or an exporter told of",
    "let the agent read /dev/kmsg, or replay the output of journalctl -k",
)
_NO_JOBS = Gap("No job of several GPUs is known", "see docs/job-sources.md")
_OWN_GAPS = {
    "node.inventory": Gap(
        "No node could be counted",
        "name a profile in the site file, and leave no GPU out of the query",
    ),
    "node.versions": Gap("No versions", "collect the driver's and the VBIOS's"),
}
_NO_OWN_METRIC = Gap(
    "The metric of a site rule has not arrived",
    "check its spelling, its labels and `device`, and that something collects it",
)
_NO_PEERS = Gap(
    "Fewer than three peers report the metric of a site rule",
    "list the nodes under `racks`, or change the rule's `peers`",
)
_OFF = Gap("Turned off", "see `rules` in the site file")


def describe(
    seen: Coverage,
    topology: Topology,
    read: Report | None = None,
    is_understood: Callable[[str], bool] = lambda _: False,
) -> dict[str, Any]:
    """The `coverage` of a report or of the service's status; docs/replay-inputs.md has its fields.

    `is_understood` picks the names outside the catalogue that a reader has made use of.
    """
    read = read or Report()
    site_rules = topology.site.site_rules
    rules, settings = rules_with(site_rules), resolve(topology.rule_layers(Place()), site_rules)
    detectors = [
        _detector(rule, seen, is_off=settings[name].mode == "off")
        for name, rule in rules.items()
        if not isinstance(rule, HistoryRule) and (isinstance(rule, SampleRule) or _reads_log(rule))
    ]
    of_health = (each for each in detectors if _judges_health(rules[each["name"]]))
    watched = {entry.metric_name for entry in site_rules}
    unknown = [name for name in _unknown_metrics(read, is_understood) if name not in watched]
    return {
        "nothing_judged": not (read.events or any(each["judged"] for each in of_health)),
        "detectors": detectors,
        "unknown_metrics": unknown[:_MAX_UNKNOWN_METRICS],
        "unexplained": [
            {"at": to_iso(e.time_ms), "device": e.device, "count": e.count, "line": e.text}
            for e in seen.unexplained
        ],
    }


def _reads_log(rule: Rule) -> bool:
    return not rule.name.startswith("telemetry.")


def _judges_health(rule: Rule) -> bool:
    """That something goes on reporting says nothing of its health."""
    if rule.name.startswith("telemetry.") or rule.name in ("gpu.vanished", "gpu.unlisted"):
        return False
    return (
        isinstance(rule, OwnRule) or not isinstance(rule, SampleRule) or any(rule.watches.values())
    )


def _detector(rule: Rule, seen: Coverage, *, is_off: bool) -> dict[str, Any]:
    needs: list[str] = []
    if isinstance(rule, OwnRule):
        entry = rule.entry
        kinds = [kind for kind in rule.watches if f"{kind} {entry.metric}" in seen.metrics]
        judged, total = _counts(rule, kinds, seen)
        if kinds and entry.tests == ("apart",):
            gap = _NO_PEERS
        else:
            ours, needs = stored_name(entry), [entry.metric]
            gap = _NO_OWN_METRIC._replace(advice=f"call it {ours}") if ours else _NO_OWN_METRIC
    elif isinstance(rule, SampleRule):
        kinds = [kind for kind in rule.watches if kind in seen.devices]
        judged, total = _counts(rule, kinds, seen)
        watched = [
            (kind, rule.watches[kind]) for kind in kinds if rule.watches[kind] != EVERY_METRIC
        ]
        needs = [m for kind, each in watched for m in each if f"{kind} {m}" not in seen.metrics]
        if not kinds:
            gap = _NO_DEVICES.get(next(iter(rule.watches)), _NO_SAMPLES)
        else:  # A rule lists first the metric that it can least do without.
            lacking = any(each and each[0] in needs for _, each in watched)
            needs_jobs = kind_of(rule.name).reach == "job"
            otherwise = _NO_JOBS if needs_jobs else _OWN_GAPS.get(rule.name, _NO_GROUNDS)
            gap = _NO_METRICS if lacking else otherwise
    else:
        judged, gap = seen.kernel_logs, _NO_KERNEL_LOG
        total = max(judged, seen.devices.get(OWNERS, 0))
    said = dict.fromkeys(Gap._fields) if judged else (_OFF if is_off else gap)._asdict()
    needs = [] if judged or is_off else needs
    return {"name": rule.name, "judged": judged, "of": total, **said, "needs": needs}


def _counts(rule: SampleRule, kinds: list[str], seen: Coverage) -> tuple[int, int]:
    """How many devices of these kinds it has judged, and how many there are."""
    judged = sum(seen.judged.get(f"{rule.name} {kind}", 0) for kind in kinds)
    return judged, sum(seen.devices.get(kind, 0) for kind in kinds)


def _unknown_metrics(read: Report, is_understood: Callable[[str], bool]) -> list[str]:
    """Without their labels. Whatever a loop reports is judged, by `coolant.anomaly`."""
    unknown = (
        metric.partition("{")[0]
        for device in read.devices
        if device["kind"] != "loop"
        for metric in device["metrics"]
        if metric not in CATALOGUE[device["kind"]]
    )
    return sorted(filterfalse(is_understood, set(unknown)))
