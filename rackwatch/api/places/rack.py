"""One rack, or a CDU with the racks that it cools."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np

from rackwatch.api.places import figures
from rackwatch.api.places.figures import Plot, overall, short
from rackwatch.api.places.happenings import Happenings, blindness, in_order, why_unfit
from rackwatch.api.places.lookup import Directory
from rackwatch.api.places.readings import FRESH_MS, Grid, Span, together
from rackwatch.core import hostlist
from rackwatch.core.accounts import Account
from rackwatch.core.arrays import Floats
from rackwatch.core.clock import service_ms
from rackwatch.core.devices import DeviceKind, owner_of
from rackwatch.core.kinds import kind_of
from rackwatch.core.times import LATEST_MS
from rackwatch.models.baselines.coolant_loop import KW_PER_LPM_K
from rackwatch.pipeline.store import place_history

_SUPPLY, _RETURN, _FLOW = "supply_temperature_c", "return_temperature_c", "flow_lpm"
_METRICS: dict[DeviceKind, tuple[str, ...]] = {
    "gpu": ("temperature_c", "power_w"),
    "power": ("power_kw",),
    "loop": (_SUPPLY, _RETURN, _FLOW, "pressure_drop_kpa", "heat_removed_kw"),
}
_ENOUGH_GPUS = 0.75  # With fewer of them reporting, their sum is not given.

Grids = Mapping[str, Grid]


class Rack:
    """A rack or a CDU that is known. Making one of any other name is refused."""

    def __init__(self, directory: Directory, spelling: str) -> None:
        topology, name = directory.topology, directory.name_of(spelling)
        if name is None or not directory.is_plant(name):
            raise directory.refusal("rack", spelling)
        self.name, self._directory = name, directory
        self.is_cdu = name in topology.racks_of_cdu
        self.cdu = topology.place(name, "loop").cdu
        self.racks = [each.name for each in topology.racks_of_cdu[name]] if self.is_cdu else [name]
        self.nodes = {node: rack for rack in self.racks for node in directory.nodes_of(rack)}

    def _happenings(self, start_ms: int, end_ms: int) -> Happenings:
        plant = [*self.racks, self.cdu]
        return Happenings.read(self._directory, self.nodes, plant, start_ms, end_ms)

    def present(self) -> dict[str, Any]:
        directory, now_ms = self._directory, service_ms()
        unfit, now = why_unfit(directory.service), self._happenings(now_ms, LATEST_MS)
        names = directory.spellings_of(self.nodes)
        gpus = place_history.heard_lately(directory.database, list(names), now_ms) if names else {}
        heard = {names[owner_of(gpu)] for gpu in gpus if now_ms - gpus[gpu].last_ms <= FRESH_MS}
        active = list(filter(directory.topology.is_active, self.nodes))
        unseen = blindness(directory.service)
        unseen += (each.summary for each in now.incidents if each.kind == "telemetry.fault")
        if quiet := [node for node in active if node not in heard]:
            unseen.append(f"No GPU reading is dated in the last 90 s on {hostlist.compact(quiet)}.")
        return {
            "name": self.name,
            "scope": "cdu" if self.is_cdu else "rack",
            "cdu": self.cdu or None,
            "racks": self.racks,
            "answer": _standing(active, unfit, now, unseen).to_dict(),
            "unseen": unseen,
            "nodes": [
                {
                    "name": node,
                    "rack": rack,
                    "state": directory.topology.state_of(node),
                    "fit": node not in unfit,
                    "why_unfit": unfit.get(node),
                    "heard": node in heard,
                }
                for node, rack in self.nodes.items()
            ],
            "open": now.to_dict(),
        }

    def past(self, span: Span, with_plots: bool) -> dict[str, Any]:
        gpus = self._directory.reader(self.nodes)
        plant = self._directory.reader({self.name, *self.racks})
        by_kind = together(
            lambda kind: (gpus if kind == "gpu" else plant).grids(kind, _METRICS[kind], span),
            _METRICS,
        )
        grids = {metric: grid for own in by_kind.values() for metric, grid in own.items()}
        happened = self._happenings(span.start_ms, span.end_ms)
        heat_kw = self._of_whole(lambda owner: _heat_kw(grids, owner))
        power_kw = self._of_whole(lambda owner: _power_kw(grids["power_kw"], owner, "mean"))
        answer = {
            **span.to_dict(),
            "gpus": {
                "count": len(grids["temperature_c"].devices or grids["power_w"].devices),
                "max_temperature_c": overall(grids["temperature_c"].max, "max"),
                "mean_power_kw": overall(_gpus_kw(grids), "mean"),
            },
            "balance": _balance(heat_kw, power_kw),
            "unseen_in_range": list(_lacking(grids, heat_kw, power_kw)),
            **happened.to_dict(),
            "timeline": in_order(happened.marks()),
            "truncated": happened.is_cut,
        }
        if with_plots:
            answer["plots"] = list(filter(None, self._plots(grids, heat_kw, power_kw)))
        return answer

    def _of_whole(self, read: Callable[[str], Floats]) -> Floats:
        """A CDU's own figure, or else its racks' together."""
        own = read(self.name)
        if not (self.is_cdu and self.racks and np.isnan(own).all()):
            return own
        return np.asarray(np.sum([read(rack) for rack in self.racks], axis=0))

    def _plots(self, grids: Grids, heat_kw: Floats, power_kw: Floats) -> Iterator[Plot | None]:
        heat = grids["temperature_c"]
        span, label = heat.span, f"{len(heat.devices):,} GPU{'s' * (len(heat.devices) != 1)}"
        band = figures.band(heat.min, heat.mean, heat.max, label)
        lines = {"hottest": np.fmax.reduce(heat.max)} if heat.devices else {}
        yield figures.plot(
            "gpu", "temperature_c", span, "max", lines, band, title="GPU temperature"
        )
        if not np.isnan(heat_kw).all():
            drawn = {"GPUs draw": _gpus_kw(grids)} if np.isnan(power_kw).all() else {}
            lines = {"coolant carries": heat_kw, "power drawn": power_kw, **drawn}
            yield figures.plot("loop", "heat_removed_kw", span, "mean", lines, title="Heat balance")
        peak_kw = self._of_whole(lambda owner: _power_kw(grids["power_kw"], owner, "max"))
        lines = {"peak": peak_kw, "mean": power_kw, "GPUs' mean": _gpus_kw(grids)}
        yield figures.plot("power", "power_kw", span, "mean", lines, title="Power", note="")
        # A CDU's page has its own loops, and its racks' only if it has none.
        own = any(
            owner_of(each) == self.name for m in (_SUPPLY, _FLOW) for each in grids[m].devices
        )
        loops = {
            metric: grid.only(lambda each: owner_of(each) == self.name or not own)
            for metric, grid in grids.items()
            if metric in _METRICS["loop"]
        }
        lines = self._lines(loops[_SUPPLY], "max", "supply")
        lines |= self._lines(loops[_RETURN], "max", "return")
        yield figures.plot("loop", _RETURN, span, "max", lines, title="Coolant temperature")
        yield figures.plot("loop", _FLOW, span, "min", self._lines(loops[_FLOW], "min", "flow"))
        lines = self._lines(loops["pressure_drop_kpa"], "mean", "drop")
        yield figures.plot("loop", "pressure_drop_kpa", span, "mean", lines, title="Pressure drop")

    def _lines(self, grid: Grid, statistic: str, noun: str) -> dict[str, Floats]:
        labels = (noun if each == self.name else f"{each} {noun}" for each in grid.devices)
        return dict(zip(labels, figures.values_of(grid, statistic), strict=True))


def _standing(
    active: list[str], unfit: Mapping[str, str], now: Happenings, unseen: list[str]
) -> Account:
    out = [node for node in active if node in unfit]
    troubles = [each for each in now.incidents if each.severity != "info"]
    headline = f"{len(active) - len(out):,} of {len(active):,} nodes fit for jobs"
    told = [f"Not fit: {hostlist.compact(out)}."] if out else []
    if troubles:
        told.append(f"Open: {', '.join(dict.fromkeys(kind_of(e.kind).title for e in troubles))}.")
    if not active:
        headline = "No node is known to be in use here"
    elif unseen and not out:
        headline = "Its nodes count as fit, but are not fully seen"
    if out or any(each.severity == "critical" for each in troubles):
        return Account("critical", headline, " ".join(told))
    if troubles or unseen:
        return Account("warning", headline, " ".join(told))
    return Account("ok" if active else "info", headline, "No fault is open.")


def _gpus_kw(grids: Grids) -> Floats:
    return grids["power_w"].total(grids["power_w"].mean, _ENOUGH_GPUS) / 1000


def _power_kw(grid: Grid, owner: str, statistic: str) -> Floats:
    """Its own meter's, or else the sum of its shelves, whose peaks may not have come together."""
    meters = grid.only(lambda each: owner_of(each) == owner)
    meters = meters.only(owner.__eq__) if owner in meters.devices else meters
    return meters.total(figures.values_of(meters, statistic))


def _heat_kw(grids: Grids, owner: str) -> Floats:
    """Its loop's own figure, or else the flow times the rise in temperature."""
    loops = {each for m in (_FLOW, "heat_removed_kw") for each in grids[m].devices}
    own = [each for each in loops if owner_of(each) == owner]
    loop = own[0] if len(own) == 1 else owner  # Several may be in series, so are never added.

    def read(metric: str) -> Floats:
        grid = grids[metric].only(loop.__eq__)
        return grid.total(grid.mean)

    told, worked_out = read("heat_removed_kw"), read(_FLOW) * (read(_RETURN) - read(_SUPPLY))
    return np.where(np.isnan(told), KW_PER_LPM_K * worked_out, told)


def _balance(heat_kw: Floats, power_kw: Floats) -> dict[str, float | None]:
    """Means over the steps that have both, or else over those that have either."""
    if (both := ~np.isnan(heat_kw + power_kw)).any():
        heat_kw, power_kw = heat_kw[both], power_kw[both]
    heat, power = overall(heat_kw, "mean"), overall(power_kw, "mean")
    ratio = short(heat / power) if both.any() and heat is not None and power else None
    return {"heat_kw": heat, "power_kw": power, "carried_ratio": ratio}


def _lacking(grids: Grids, heat_kw: Floats, power_kw: Floats) -> Iterator[str]:
    if not grids["temperature_c"].devices:
        yield "No GPU has given its temperature in this range."
    if np.isnan(heat_kw).all():
        yield "The heat that coolant carries is not known: that takes flow and two temperatures."
    if np.isnan(power_kw).all():
        yield "No meter or power shelf has given the power that is drawn."
