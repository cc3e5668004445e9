"""The report's tables on how failed nodes came back, and on the repairs that were made."""

from collections import Counter, defaultdict
from statistics import mean, median
from typing import Any

from rackwatch.core.holds import Hold
from rackwatch.core.repairs import STEPS, in_words
from rackwatch.pipeline.store.database import HOUR_MS
from rackwatch.pipeline.store.reliability import Period
from rackwatch.traces.reliability.outages import real_holds
from rackwatch.traces.sections import Cell, section

_OUTCOMES = {
    "mended": "mended",
    "failed": "failed",
    "running": "unproved",
    "done": "unproved",
    "passed_over": "passed_over",
}


def sections(period: Period) -> list[dict[str, Any]]:
    failed = [hold for hold in real_holds(period) if hold.scope == "node" and hold.incidents]
    back = [hold for hold in failed if hold.state == "ended" and hold.since_ms <= period.end_ms]
    return [_mended(failed, back), _returns(period, back), _steps(period)]


def _mended(failed: list[Hold], back: list[Hold]) -> dict[str, Any]:
    unaided = sum(hold.was_mended_unaided for hold in back)
    return section(
        "mended",
        "Mended unaided",
        "Nodes that were out of service for a fault of their own at some time in the period, "
        "once for each drain. One is mended unaided if a repair and a passed check put it back, "
        "and no person approved, made or cleared any of that. The share is of all these drains, "
        "those that are still out included.",
        "figure value",
        {
            "nodes_drained": len(failed),
            "mended_unaided": unaided,
            "returned_otherwise": len(back) - unaided,
            "still_out": len(failed) - len(back),
            "mended_unaided_pct": 100 * unaided / len(failed) if failed else None,
        }.items(),
    )


def _returns(period: Period, back: list[Hold]) -> dict[str, Any]:
    def row(name: str, holds: list[Hold]) -> list[Cell]:
        hours = [(hold.since_ms - period.fault_ms[hold.id]) / HOUR_MS for hold in holds]
        return [name, len(hours), *(each(hours) if hours else None for each in (median, mean, max))]

    return section(
        "returns",
        "From fault to return",
        "For those of these nodes that came back in the period: from the opening of the first "
        "incident that called for the drain, to the end of the hold. It includes the waits for "
        "approval, for jobs, for the repair and for the check.",
        "returned nodes median_hours mean_hours longest_hours",
        [
            row("all", back),
            row("unaided", [hold for hold in back if hold.was_mended_unaided]),
            row("otherwise", [hold for hold in back if not hold.was_mended_unaided]),
        ],
    )


def _steps(period: Period) -> dict[str, Any]:
    counts: dict[tuple[str, bool], Counter[str]] = defaultdict(Counter)
    for repair in (each for hold, _ in period.holds for each in hold.mending.repairs):
        began_ms = repair.started_ms or repair.since_ms
        if not repair.is_to_come and period.start_ms <= began_ms < period.end_ms:
            counts[repair.step, repair.by_hand][_OUTCOMES[repair.state]] += 1
    outcomes = list(dict.fromkeys(_OUTCOMES.values()))
    return section(
        "repairs",
        "Repairs by step",
        "Steps that began in the period. Mended: the node then passed its check. Failed: the step "
        "did not happen, or the fault stayed. Unproved: it is under way, or no check has passed "
        "since. Passed over: the node had no way to take it.",
        f"step begun {' '.join(outcomes)}",
        (
            [in_words(step) + " by hand" * by_hand, own.total(), *(own[each] for each in outcomes)]
            for step in STEPS
            for by_hand in (False, True)
            if (own := counts.get((step, by_hand)))
        ),
    )
