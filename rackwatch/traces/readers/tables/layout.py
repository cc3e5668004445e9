"""What a table's header row says, taken as a whole."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from rackwatch.collectors.formats.clock_reasons import flag_bit
from rackwatch.collectors.formats.xid_gauge import is_xid_gauge
from rackwatch.core.aliases import normalised
from rackwatch.core.devices import DeviceKind
from rackwatch.core.errors import LimitError
from rackwatch.core.frames import MAX_METRICS
from rackwatch.core.records import MAX_NAME_LENGTH
from rackwatch.traces.readers.tables.cells import NumberReader
from rackwatch.traces.readers.tables.headers import Header, Meaning, parse_header

_GPU_ROLES = {"node", "gpu", "uuid", "pci", "device"}
# A pump rig has a temperature too, so that word alone does not make a table one of GPUs.
_VAGUE = re.compile(r"(?!temperature_c$)temp(erature)?(_(deg_?)?[cf]|_celsius|_fahrenheit)?")
_METRIC_COLUMNS = "metric metric_name field measurement sensor series variable tag key name"
_VALUE_COLUMNS = "value metric_value reading val"

# A row about the first kind may carry metrics of the others.
_CARRIED: dict[DeviceKind, tuple[DeviceKind, ...]] = {
    "gpu": ("gpu", "loop", "power"),
    "loop": ("loop", "power"),
}
_DMON_FLAGS = {
    "pviol": "clocks_event_reasons.sw_power_cap",
    "tviol": "clocks_event_reasons.sw_thermal_slowdown",
}


@dataclass(frozen=True)
class Source:
    """A column, read as one thing."""

    column: int
    reader: NumberReader


@dataclass
class Plan:
    """Where the columns go for rows about one kind of device."""

    # Several columns may give one metric: the first that has a value wins.
    metrics: dict[DeviceKind, dict[str, list[Source]]] = field(default_factory=dict)
    reason_flags: list[tuple[Source, int]] = field(default_factory=list)
    xid: Source | None = None

    def add(self, kind: DeviceKind, metric: str, source: Source) -> None:
        self.metrics.setdefault(kind, {}).setdefault(metric, []).append(source)


class Layout:
    """What a table's header row says: which columns identify a row, and which hold metrics."""

    def __init__(self, names: Sequence[str], renames: Mapping[str, str]) -> None:
        if len(names) > MAX_METRICS:
            raise LimitError(f"{len(names)} columns; the limit is {MAX_METRICS}")
        plain = [parse_header(name, renames, legends=False) for name in names]
        self.long = _long_columns(names) or _long_columns([header.name for header in plain])
        found = [(rank, at) for at, header in enumerate(plain) if (rank := header.role())]
        self.roles: dict[str, int] = {}
        for (role, _), at in sorted(found):
            if at not in self.long and role != "job":
                self.roles.setdefault(role, at)
        self.jobs = [at for (role, _), at in sorted(found) if role == "job"]  # The best first.
        if "device" not in self.roles:
            self.roles.pop("kind", None)
        elif "kind" in self.roles:  # As in our own export, where `index` can only be a metric.
            self.roles.pop("gpu", None)
        self.date = next((at for _, at in found if normalised(plain[at].name) == "date"), None)
        rows_name_devices = self.roles.keys() & {"gpu", "uuid", "pci", "device"}
        self.headers = plain if rows_name_devices else [parse_header(n, renames) for n in names]
        self.keys = {*self.roles.values(), *self.jobs, *([] if self.date is None else [self.date])}
        self.groups: dict[tuple[tuple[str, str], ...], list[int]] = {}  # By the header's device.
        for at, header in enumerate(self.headers):
            if header.name and at not in self.keys:
                self.groups.setdefault(header.device, []).append(at)
        self.about_gpus = {device: self._is_about_gpus(device) for device in self.groups}
        self._plans: dict[tuple[int, DeviceKind, bool], Plan] = {}

    def _is_about_gpus(self, device: tuple[tuple[str, str], ...]) -> bool:
        headers = [self.headers[at] for at in self.groups[device]]
        names = [normalised(header.name) for header in headers if _is_of_a_gpu(header)]
        if not _GPU_ROLES & (self.roles.keys() | dict(device).keys()):
            return not all(map(_VAGUE.fullmatch, names))
        return bool(names) or not any(h.meaning("loop") or h.meaning("power") for h in headers)

    def plan(self, columns: list[int], kind: DeviceKind, *, alone: bool) -> Plan:
        """`alone` says that the row names its kind, and so carries no other kind's metrics."""
        key = columns[0], kind, alone
        if key not in self._plans:
            self._plans[key] = self._plan(columns, (kind,) if alone else _CARRIED[kind])
        return self._plans[key]

    def _plan(self, columns: list[int], kinds: tuple[DeviceKind, ...]) -> Plan:
        plan = Plan()
        meant: list[tuple[Meaning, int]] = []
        for at in columns:
            header = self.headers[at]
            meaning = _meaning(header, kinds)
            if meaning:
                meant.append((meaning, at))
            elif kinds[0] == "gpu" and is_xid_gauge(header.name):
                plan.xid = Source(at, NumberReader("xid", None, None))
            elif bit := _reason_bit(header):
                source = Source(at, NumberReader("flag", None, None))
                plan.reason_flags.append((source, bit))
            else:
                self._keep(plan, kinds[0], at)
        winners: dict[tuple[str, str], str] = {}
        for meaning, at in sorted(meant, key=lambda pair: pair[0].alias.rank):
            alias, name = meaning.alias, self.headers[at].name
            reader = NumberReader(alias.metric, meaning.stated, meaning.wanted, alias.scale)
            plan.add(alias.kind, alias.metric, Source(at, reader))
            if winners.setdefault((alias.kind, alias.metric), name) != name != alias.metric:
                self._keep(plan, alias.kind, at)
        return plan

    def _keep(self, plan: Plan, kind: DeviceKind, at: int) -> None:
        header = self.headers[at]
        name = re.sub(r"[\x00-\x1f]+", " ", header.name)[:MAX_NAME_LENGTH]
        plan.add(kind, name, Source(at, NumberReader(None, header.stated, header.stated)))


def _reason_bit(header: Header) -> int | None:
    return flag_bit(_DMON_FLAGS.get(normalised(header.name), header.name))


def _is_of_a_gpu(header: Header) -> bool:
    return bool(_reason_bit(header) or header.meaning("gpu") or is_xid_gauge(header.name))


def _meaning(header: Header, kinds: tuple[DeviceKind, ...]) -> Meaning | None:
    meaning = next(filter(None, map(header.meaning, kinds)), None)
    # A temperature beside a flow is not a power shelf's.
    if meaning and meaning.alias.kind != kinds[0] and meaning.alias.metric == "temperature_c":
        return None
    return meaning


def _long_columns(headers: Sequence[str]) -> tuple[int, ...]:
    """In a table with a row for each sample: the metric's column, the value's and any unit's."""
    places = {normalised(header): at for at, header in enumerate(headers)}
    metric, value, unit = (
        [places[name] for name in names.split() if name in places][:1]
        for names in (_METRIC_COLUMNS, _VALUE_COLUMNS, "unit units")
    )
    return (*metric, *value, *unit) if metric and value else ()
