"""The report's tables on where the fleet's GPU-hours went, and what could not be seen."""

import math
from typing import Any

from rackwatch.core.devices import owner_of
from rackwatch.pipeline.store.reliability import Period
from rackwatch.traces.reliability.gpu_time import GpuTime
from rackwatch.traces.sections import Cell, ratio, section, shown

NOTHING_HEARD = "Not measured: no GPU was heard in this period."

_WORST = 20

Json = dict[str, Any]


def sections(period: Period, time: GpuTime) -> list[Json]:
    return [_availability(period, time), _lost(time), _unknown(time), _throttled(period, time)]


def largest_first(hours: dict[str, float]) -> list[tuple[str, float]]:
    return sorted(((name, h) for name, h in hours.items() if h), key=lambda row: (-row[1], row[0]))


def _availability(period: Period, time: GpuTime) -> Json:
    whole_h, missing = time.known_h + time.unknown_h, len(period.listed_nodes - time.nodes)
    least = most = None
    if time.watched_ms and whole_h:
        # Down, so that a short outage in a long week does not read as 100.
        least = math.floor(round(100_000 * time.available_h / whole_h, 6)) / 1000
        most = min(100, least + 100 * time.unknown_h / whole_h)
    unknown = ratio(100 * time.unknown_h, whole_h)
    if least is None:
        note = NOTHING_HEARD
    elif time.unknown_h:
        share = f"{unknown:.3g}%" if (unknown or 0) >= 0.001 else "under 0.001%"
        note = (
            f"At least {shown(least)}% of the fleet's GPU-hours were available. For {share} "
            "nothing was heard, and that time is unknown and not counted as available."
        )
    else:
        note = f"{shown(least)}% of the fleet's GPU-hours were available, and none are unknown."
    if missing:
        note += (
            f" This leaves out {missing:,} of the site file's nodes, from which no GPU was heard."
        )
    return section(
        "availability",
        "Availability",
        "The share of the fleet's GPU-hours in which the GPU was heard and was not lost. Unknown "
        "time is not counted as available; the upper figure is what it would be if all of that "
        "was. A GPU that joined or left counts only for its time in the fleet.",
        "figure value",
        {
            "availability_pct": least,
            "availability_at_most_pct": most,
            "unknown_pct": unknown,
            "gpus": time.gpus,
            "gpus_that_joined": time.joined,
            "gpus_that_left": time.left,
            "listed_nodes_not_heard": missing,
            "gpu_hours": whole_h,
            "gpu_hours_available": time.available_h,
            "gpu_hours_lost": sum(time.lost_h.values()),
            "gpu_hours_unknown": time.unknown_h,
        }.items(),
        note,
    )


def _lost(time: GpuTime) -> Json:
    rows = largest_first(time.lost_h)
    note = "None that Rackwatch saw. Some time is unknown." if time.unknown_h and not rows else None
    return section(
        "lost",
        "GPU-hours lost",
        "What really happened: the scheduler had the node drained for Rackwatch, the GPU was "
        "lost, or the node was silent. Each GPU-hour counts once, for the cause that began first.",
        "cause gpu_hours",
        rows,
        note if time.watched_ms or rows else NOTHING_HEARD,
    )


def _unknown(time: GpuTime) -> Json:
    nodes = largest_first(time.unheard_h)
    rows: list[tuple[str, Cell]] = [
        ("(every node at once)", time.blind_h),
        *nodes[:_WORST],
        ("(other nodes)", sum(hours for _, hours in nodes[_WORST:])),
    ]
    return section(
        "unknown",
        "GPU-hours unknown",
        "Time in which a GPU of the fleet was not heard and was not known to be lost. When that "
        "was every node at once, Rackwatch or its network was down, or the whole site. The rest "
        f"is by node, for the {_WORST} with the most.",
        "unheard gpu_hours",
        (row for row in rows if row[1]),
        None if time.gpus else NOTHING_HEARD,
    )


def _throttled(period: Period, time: GpuTime) -> Json:
    told = sum(owner_of(gpu) in time.nodes for gpu in period.hearing.with_flags)
    note = None
    if not told or not time.watched_ms:
        note = "Not measured: no GPU sent its slowdown flags in this period."
    elif told < time.gpus:
        note = f"Measured on only {told:,} of {time.gpus:,} GPUs. The rest sent no slowdown flags."
    return section(
        "throttled",
        "GPU-hours throttled",
        "Time with a slowdown flag set, power capping apart. These GPUs still ran, so it does "
        "not count against availability.",
        "cause gpu_hours",
        ((cause, hours) for cause, hours in period.throttled_gpu_hours.items() if hours),
        note,
    )
