"""Each node's verdict, from its check and from what the service saw of its load."""

from collections import Counter
from collections.abc import Iterator, Mapping
from statistics import median
from typing import Any

from rackwatch.control.adapters.protocols import Result
from rackwatch.traces.acceptance.checks import report_in

VERSION = 1
FIGURES = ("peak_c", "power_w", "clock_mhz")

Json = dict[str, Any]

# As in the controller, a check that hangs or loses its node has failed.
_OF_ENDING = {"done": "passed", "not_run": "not_run", "no_way": "not_run"}
_FULL_LOAD_S = 600  # About what the detectors need to find poor cooling in a rack that was cold.
_ODD_C = 10  # The hottest GPUs of healthy nodes are closer than this.
_LEAST_NODES, _MANY_NODES = 3, 6


def decide(results: Mapping[str, Result], refused: Mapping[str, str], load: Json) -> Json:
    """`load` is what the API says of the time in which the checks ran."""
    seen = load["nodes"]
    loaded = [node for node in results if any(gpu["loaded_s"] for gpu in seen[node]["gpus"])]
    usual = {name: _median([seen[node][name] for node in loaded]) for name in FIGURES}
    nodes = [
        _tested(name, results[name], own, load["not_judged"], len(loaded), usual["peak_c"])
        if name in results
        else _node(name, "not_run", [f"not tested: {refused[name]}"], [], None, own)
        for name, own in seen.items()
        if name in results or name in refused
    ]
    counts = Counter(each["verdict"] for each in nodes)
    faults = load["faults"] if results else []
    has_failed, is_whole = faults or counts["failed"], nodes and not counts["not_run"]
    return {
        "version": VERSION,
        "rack": load["rack"],
        "verdict": "failed" if has_failed else "passed" if is_whole else "not_run",
        "started_at": load["start"],
        "ended_at": load["end"],
        "counts": {name: counts[name] for name in ("passed", "failed", "not_run")},
        "faults": faults,
        "median": usual,
        "nodes": nodes,
    }


def _median(values: list[float | None]) -> float | None:
    known = [value for value in values if value is not None]
    return round(median(known), 1) if known else None


def _node(
    name: str, verdict: str, reasons: list[str], notes: list[str], check: Json | None, seen: Json
) -> Json:
    told = {"node": name, "verdict": verdict, "reasons": reasons, "notes": notes, "check": check}
    return told | seen


def _tested(
    name: str, result: Result, seen: Json, not_judged: str | None, peers: int, usual_c: float | None
) -> Json:
    check = _check(result)
    failures = [f"{each['kind']}: {each['summary']}" for each in seen["faults"]]
    if check["verdict"] == "failed":
        failures.insert(0, f"its check failed: {check['summary']}")
    if failures:
        return _node(name, "failed", failures, [], check, seen)
    if check["verdict"] == "not_run":
        return _node(
            name, "not_run", [f"its check did not run: {check['summary']}"], [], check, seen
        )
    if doubts := [*filter(None, [not_judged]), *_doubts(seen, check, usual_c)]:
        reasons = [f"its check passed, but {each}" for each in doubts]
        return _node(name, "not_run", reasons, [], check, seen)
    return _node(name, "passed", [], list(_notes(seen, peers)), check, seen)


def _check(result: Result) -> Json:
    report = report_in(result.output) or {}
    verdict = _OF_ENDING.get(result.ending, "failed")
    if verdict == "passed" and report.get("verdict") in ("failed", "not_run"):
        verdict = report["verdict"]  # A site's wrapper may have lost its exit status.
    summary = report.get("summary") if report.get("verdict") == verdict else None
    return {
        "verdict": verdict,
        "summary": str(summary or result.detail),
        "items": report.get("items", []),
        "gpus": report.get("gpus", []),
    }


def _doubts(seen: Json, check: Json, usual_c: float | None) -> Iterator[str]:
    """Why the lack of a fault does not show that the node is healthy."""
    gpus = seen["gpus"]
    if not gpus:
        yield "the service has no GPU telemetry from it for that time; check its agent and clock"
    elif len(gpus) < len(check["gpus"]):
        yield f"the service heard from only {len(gpus)} of its {len(check['gpus'])} GPUs"
    if stopped := [gpu["device"] for gpu in gpus if not gpu["read_to_the_end"]]:
        yield f"the readings of {', '.join(stopped)} stopped before the end"
    elif idle := [gpu["device"] for gpu in gpus if not gpu["loaded_s"]]:
        yield f"it never loaded {'its GPUs' if len(idle) == len(gpus) else ', '.join(idle)}"
    over_c = seen["peak_c"] - usual_c if seen["peak_c"] and usual_c else 0
    if over_c > _ODD_C and min(gpu["loaded_s"] for gpu in gpus) < _FULL_LOAD_S:
        yield f"it ran {over_c:.0f} °C over the median node, under too short a load to judge"
    for incident in seen["blinded_by"]:
        yield f"its readings are in doubt: {incident['summary']}"


def _notes(seen: Json, peers: int) -> Iterator[str]:
    """What a pass does not show."""
    if (loaded_s := min(gpu["loaded_s"] for gpu in seen["gpus"])) < _FULL_LOAD_S:
        yield f"loaded for only {loaded_s} s, and poor cooling may take {_FULL_LOAD_S} s to show"
    if peers < _LEAST_NODES:
        yield "too few nodes were loaded with it to compare it with them"
    elif peers < _MANY_NODES:
        yield f"among only {peers} nodes, a GPU must run far hotter than the rest to stand out"
    if seen["peak_c"] is None:
        yield "no source gave its temperatures"
    if seen["clock_mhz"] is None:
        yield "no source gave its clocks"
