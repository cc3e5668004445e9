"""One node: how it stands now, and what it has been through."""

import statistics
from collections.abc import Iterator, Mapping
from itertools import pairwise
from typing import Any

import numpy as np

from rackwatch.api.places import figures
from rackwatch.api.places.figures import Plot, duration, overall, values_of
from rackwatch.api.places.happenings import (
    MOST,
    Happenings,
    Mark,
    blindness,
    in_order,
    mark,
    why_unfit,
)
from rackwatch.api.places.lookup import Directory
from rackwatch.api.places.readings import FRESH_MS, Grid, Reader, Span, around, beside, is_heard
from rackwatch.core.accounts import Account, sentences
from rackwatch.core.clock import service_ms
from rackwatch.core.devices import owner_of
from rackwatch.core.hostlist import natural_order
from rackwatch.core.incidents import Incident
from rackwatch.core.job_history import Stint
from rackwatch.core.kinds import kind_of
from rackwatch.core.times import LATEST_MS, in_utc, to_iso
from rackwatch.models.trends.cards import Cards
from rackwatch.pipeline.store import place_history
from rackwatch.pipeline.store.database import MINUTE_MS
from rackwatch.pipeline.store.place_history import HEARD_WITHIN_MS, Burst, Heard
from rackwatch.pipeline.store.samples.read import Selection

# Each with the statistic in which a trouble shows, so that no peak is averaged away.
_GAUGES = {
    "temperature_c": "max",
    "power_w": "max",
    "sm_clock_mhz": "min",
}
_ERRORS = {
    "ecc_uncorrected_total": "Uncorrected ECC errors",
    "ecc_corrected_total": "Corrected ECC errors",
    "nvlink_errors_total": "NVLink errors",
    "pcie_replays_total": "PCIe replays",
}
_MOST_NODE_MINUTES = 200_000  # So a month is compared with fewer peers than a week.
_LEAST_NODES = 3
_MOST_JOB_CHANGES = 4 * MOST
_BAD_ENDS = ("failed", "node_failed", "peer_failed", "out_of_memory")


class Node:
    """A node that is known. Making one of any other name is refused."""

    def __init__(self, directory: Directory, spelling: str) -> None:
        name = directory.name_of(spelling)
        if name is None or directory.is_plant(name):
            raise directory.refusal("node", spelling)
        self.name, self.place, self._directory = name, directory.place_of(name), directory
        self._spelt = list(directory.spellings_of([name]))

    def _happenings(self, start_ms: int, end_ms: int) -> Happenings:
        plant = self.place.rack, self.place.cdu
        return Happenings.read(self._directory, [self.name], plant, start_ms, end_ms)

    def present(self) -> dict[str, Any]:
        service, now_ms = self._directory.service, service_ms()
        heard = place_history.last_heard(self._directory.database, self._spelt, now_ms)
        now = self._happenings(now_ms, LATEST_MS)
        why, state = why_unfit(service).get(self.name), service.topology.state_of(self.name)
        unseen = [*_unheard(heard, now.incidents, now_ms), *blindness(service)]
        last_ms = max((each.last_ms for each in heard.values()), default=0)
        return {
            "name": self.name,
            "rack": self.place.rack or None,
            "cdu": self.place.cdu or None,
            "state": state,
            "fit": why is None,
            "why_unfit": why,
            "answer": _standing(why, state, now.incidents, unseen).to_dict(),
            "last_heard": to_iso(last_ms) if last_ms else None,
            "unseen": unseen,
            "open": now.to_dict(),
        }

    def past(self, span: Span, with_plots: bool) -> dict[str, Any]:
        database, start_ms, end_ms = self._directory.database, span.start_ms, span.end_ms
        during = Selection.of_owners(start_ms, end_ms, self._spelt)
        reader = self._reader(span)
        gauges = beside(reader.grids, "gpu", list(_GAUGES), span)
        errors = beside(reader.increases, list(_ERRORS), span)
        jobs = beside(
            place_history.stints, database, self._spelt, start_ms, end_ms, _MOST_JOB_CHANGES
        )
        happened = self._happenings(start_ms, end_ms)
        bursts = place_history.bursts(database, during, max(span.step_ms, MINUTE_MS), MOST + 1)
        cards = place_history.cards(database, self._spelt)
        grids, stints = gauges.result() | errors.result(), jobs.result()
        stints.sort(key=lambda each: -each.start_ms)
        # The kernel names a GPU by its address.
        bursts = [each._replace(device=cards.names.usual_name(each.device)) for each in bursts]
        own = {metric: grid.only(self._owns) for metric, grid in grids.items()}
        peers = {m: grid.only(lambda gpu: not self._owns(gpu)) for m, grid in grids.items()}
        marks = [
            *happened.marks(),
            *map(_stint_mark, stints[:MOST]),
            *map(_burst_mark, bursts[:MOST]),
            *_card_marks(cards, span),
        ]
        return {
            **span.to_dict(),
            "gpus": _gpus(own, cards, end_ms),
            "peers": _peers(peers),
            "unseen_in_range": list(_gaps(own)),
            "jobs": [each.to_dict() for each in stints[:MOST]],
            "events": [_event(each) for each in bursts[:MOST]],
            **happened.to_dict(),
            "timeline": in_order(marks),
            "truncated": happened.is_cut or max(len(stints), len(bursts)) > MOST,
            **({"plots": list(filter(None, self._plots(own, peers)))} if with_plots else {}),
        }

    def _owns(self, device: str) -> bool:
        return owner_of(device) == self.name

    def _reader(self, span: Span) -> Reader:
        """Of the node and its peers."""
        rack = self._directory.nodes_of(self.place.rack) if self.place.rack else []
        count = _MOST_NODE_MINUTES * MINUTE_MS // (span.end_ms - span.start_ms)
        return self._directory.reader(
            [self.name, *around(rack, self.name, max(count, _LEAST_NODES))]
        )

    def _plots(self, own: Mapping[str, Grid], peers: Mapping[str, Grid]) -> Iterator[Plot | None]:
        for metric, grid in own.items():
            statistic = _GAUGES.get(metric, "increase")
            values, theirs = values_of(grid, statistic), values_of(peers[metric], statistic)
            if not grid.devices or (metric in _ERRORS and not np.nansum(values)):
                continue
            parts = (device.partition("/")[2] for device in grid.devices)
            lines = dict(zip(parts, values, strict=True))
            label = f"{len(theirs):,} other GPU{'s' * (len(theirs) != 1)} in {self.place.rack}"
            band = figures.band(theirs, theirs, theirs, label)
            title = {"title": _ERRORS[metric]} if metric in _ERRORS else {}
            yield figures.plot("gpu", metric, grid.span, statistic, lines, band, **title)


def _standing(why: str | None, state: str, open_now: list[Incident], unseen: list[str]) -> Account:
    if why is not None:
        return Account("critical", "Not fit for jobs", sentences(why))
    if state != "active":
        return Account("info", "Not in use", f"The site file lists it as {state}.")
    if unseen:
        return Account("warning", "Counted as fit, but not fully seen")
    if troubles := [each for each in open_now if each.severity != "info"]:
        titles = ", ".join(dict.fromkeys(kind_of(each.kind).title for each in troubles))
        detail = f"Open, but not keeping it from jobs: {titles}."
        return Account("warning", "Fit for jobs, with trouble", detail)
    return Account("ok", "Fit for jobs", "Its GPUs are reporting, and no fault is open on it.")


def _unheard(heard: Mapping[str, Heard], open_now: list[Incident], now_ms: int) -> Iterator[str]:
    last_ms, ahead_ms = (max((each[at] for each in heard.values()), default=0) for at in (0, 1))
    blinding = [each for each in open_now if kind_of(each.kind).blinds]
    yield from (each.summary for each in blinding if each.kind != "node.silent")
    if ahead_ms:
        lead = duration(ahead_ms - now_ms)
        yield f"It has sent readings that are dated {lead} ahead, so its clock is or was fast."
    elif not last_ms:
        yield f"No reading of its GPUs has come in the last {duration(HEARD_WITHIN_MS)}."
    elif now_ms - last_ms > FRESH_MS:
        age = f"Its newest reading is dated {in_utc(last_ms)}, {duration(now_ms - last_ms)} ago"
        is_silent = any(each.kind == "node.silent" for each in blinding)
        doubt = ": its readings have stopped or are late, or its clock is slow"
        yield f"{age}{'' if is_silent else doubt}."
    else:
        for gpu in sorted(heard, key=natural_order):
            if last_ms - heard[gpu].last_ms > FRESH_MS:
                yield f"{gpu} has sent no reading since {in_utc(heard[gpu].last_ms)}."


def _gaps(own: Mapping[str, Grid]) -> Iterator[str]:
    """What the plots and the figures leave out."""
    gauges = [own[metric] for metric in _GAUGES]
    if not any(grid.devices for grid in own.values()):
        yield "None of its GPUs has a reading in this range."
        return
    span = gauges[0].span
    heard_ms = span.times_ms[is_heard(np.concatenate([grid.mean for grid in gauges]))]
    starts_ms = np.append(heard_ms, min(span.end_ms, service_ms()))
    lengths_ms = starts_ms - np.insert(heard_ms + span.step_ms, 0, span.start_ms)
    if missing_ms := int(lengths_ms[lengths_ms > FRESH_MS].sum()):
        yield f"Its GPUs have no readings for {duration(missing_ms)} of this range."
    if lacking := [metric for metric, grid in own.items() if not grid.devices]:
        yield f"No source gave {', '.join(lacking)}."


def _figures(grids: Mapping[str, Grid]) -> dict[str, Any]:
    """Over all of the grids' devices and steps. What no source gave is null."""
    levels = {
        metric: {
            name: overall(values_of(grids[metric], name), name) for name in ("min", "mean", "max")
        }
        for metric in _GAUGES
    }
    errors = {metric: overall(grids[metric].increase, "increase") for metric in _ERRORS}
    return {**levels, "new_errors": errors}


def _gpus(own: Mapping[str, Grid], cards: Cards, at_ms: int) -> list[dict[str, Any]]:
    told = cards.gpus_at(at_ms)
    by_part = {device.partition("/")[2]: gpu for device, gpu in told.items()}
    devices = {device for grid in own.values() for device in grid.devices}
    rows = []
    for device in sorted(devices or told, key=natural_order):
        card = by_part.get(device.partition("/")[2])
        names = {key: getattr(card, key, "") or None for key in ("serial", "uuid", "model")}
        alone = {metric: grid.only(device.__eq__) for metric, grid in own.items()}
        rows.append({"device": device, **names, **_figures(alone)})
    return rows


def _peers(peers: Mapping[str, Grid]) -> dict[str, Any] | None:
    """The figures of the median among the rack's other GPUs."""
    if not (count := max(len(grid.devices) for grid in peers.values())):
        return None

    def middle(grid: Grid, statistic: str) -> float | None:
        each = [overall(row, statistic) for row in values_of(grid, statistic)]
        known = [value for value in each if value is not None]
        return figures.short(statistics.median(known)) if known else None

    levels = {m: {name: middle(peers[m], name) for name in ("min", "mean", "max")} for m in _GAUGES}
    errors = {metric: middle(peers[metric], "increase") for metric in _ERRORS}
    return {"count": count, **levels, "new_errors": errors}


def _event(burst: Burst) -> dict[str, Any]:
    times = {"first_at": to_iso(burst.first_ms), "last_at": to_iso(burst.last_ms)}
    return times | {
        "device": burst.device,
        "code": burst.code,
        "count": burst.events,
        "text": burst.text,
    }


def _burst_mark(burst: Burst) -> Mark:
    times = f", {burst.events:,} times" if burst.events > 1 else ""
    label = f"{burst.code} on {burst.device}{times}"
    return mark("events", burst.first_ms, burst.last_ms, "plain", label, detail=burst.text)


def _stint_mark(stint: Stint) -> Mark:
    level = "warning" if stint.state in _BAD_ENDS else "plain"
    detail = "" if stint.state in ("running", "ended") else sentences(stint.state.replace("_", " "))
    return mark(
        "jobs", stint.start_ms, stint.end_ms, level, stint.job, detail=detail, job=stint.job
    )


def _card_marks(cards: Cards, span: Span) -> Iterator[Mark]:
    def name(card: str) -> str:
        return cards.gpu(card).serial or cards.gpu(card).uuid

    for slot in cards.gpus_at(span.end_ms):
        for old, new in pairwise(cards.changes(slot)):
            if span.start_ms <= new.at_ms < span.end_ms:
                label, detail = (
                    f"New card in {slot}",
                    f"{name(new.card)} replaces {name(old.card)}.",
                )
                yield mark("cards", new.at_ms, new.at_ms, "info", label, detail=detail)
