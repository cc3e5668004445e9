"""Cooling and power equipment over Modbus TCP, by a register map. It only ever reads."""

import logging
import math
import struct
from collections.abc import Sequence
from typing import TYPE_CHECKING

from rackwatch.collectors.setup import PartialError, Polled, Setup
from rackwatch.collectors.sources.readings import Reading, as_blocks
from rackwatch.core.catalogue import CATALOGUE
from rackwatch.core.errors import UnavailableError
from rackwatch.core.records import Item
from rackwatch.core.settings.sources import ModbusSettings, Register

if TYPE_CHECKING:
    from pymodbus.client import ModbusTcpClient

_MAX_SPAN = 125  # The protocol's limit for one read of registers.
_FORMATS = {"uint16": ">H", "int16": ">h", "uint32": ">I", "int32": ">i", "float32": ">f"}
_BAD_ADDRESS = (2, 3)  # Exception codes: an illegal address, or an illegal count.

Batch = list[Register]  # Of one table, by address.


def decode(register: Register, words: Sequence[int]) -> float:
    ordered = words if register.word_order == "big" else words[::-1]
    packed = struct.pack(f">{len(words)}H", *ordered)
    unsigned = int.from_bytes(packed)
    (raw,) = struct.unpack(_FORMATS[register.type], packed)
    # Manuals write the marker of a signed register either way: -32768 or 0x8000.
    absent = register.absent
    if not math.isfinite(raw) or absent == unsigned:
        return math.nan
    if absent is not None and math.isclose(raw, absent, rel_tol=1e-7 * isinstance(raw, float)):
        return math.nan
    if register.bit is not None:
        raw = unsigned >> register.bit & 1
    value: float = raw * register.scale + register.offset
    metric = CATALOGUE[register.device_kind].get(register.metric)
    if register.invert or (metric and metric.behaviour == "flag"):
        return float(bool(value) != register.invert)
    return value


def _end(batch: Batch) -> int:
    return max(each.address + each.width for each in batch)


def _leaks_first(batches: list[Batch]) -> list[Batch]:
    return sorted(batches, key=lambda batch: all(each.metric != "leak" for each in batch))


def _batches(settings: ModbusSettings) -> list[Batch]:
    batches: list[Batch] = []
    for each in sorted(settings.registers, key=lambda each: (each.table, each.address)):
        last = batches[-1] if batches else None
        if (
            last
            and last[0].table == each.table
            and each.address - _end(last) <= settings.max_gap
            and each.address + each.width - last[0].address <= _MAX_SPAN
        ):
            last.append(each)
        else:
            batches.append([each])
    return _leaks_first(batches)


class Modbus:
    """The source for one piece of cooling or power equipment over Modbus TCP.

    It only ever reads.
    """

    def __init__(self, settings: ModbusSettings) -> None:
        self._settings = settings
        self._where = f"{settings.host}:{settings.port} unit {settings.unit}"
        self._client: ModbusTcpClient | None = None
        self._batches = _batches(settings)

    def read(self, now_ms: int) -> list[Item]:
        values: dict[Register, float] = {}
        troubles: list[str] = []
        try:
            self._read_all(values, troubles)
        except UnavailableError as error:
            troubles.append(str(error))  # What came before it, such as a leak, still counts.
        readings: dict[str | None, Reading] = {}
        for each in self._settings.registers:
            device = "/".join(filter(None, (self._settings.name, each.part)))
            reading = readings.setdefault(each.part, Reading(each.device_kind, device, {}))
            reading.values[each.metric] = values.get(each, math.nan)
        items = as_blocks("modbus", now_ms, readings.values())
        if troubles:
            raise PartialError(troubles[0], items)
        return items

    def _read_all(self, values: dict[Register, float], troubles: list[str]) -> None:
        waiting = list(self._batches)
        while waiting:
            batch = waiting.pop(0)
            first = batch[0]
            code, words = self._ask(batch)
            if not code:
                for each in batch:
                    at = each.address - first.address
                    values[each] = decode(each, words[at : at + each.width])
            elif code in _BAD_ADDRESS and len(batch) > 1:
                # One address that the device lacks fails the whole read: find the ones that work.
                halves = [batch[: len(batch) // 2], batch[len(batch) // 2 :]]
                self._batches.remove(batch)
                self._batches = _leaks_first(self._batches + halves)
                waiting = _leaks_first(halves + waiting)
            else:
                troubles.append(
                    f"{self._where} refused {first.table} {first.address} ({first.metric}) with"
                    f" exception {code}; check `unit`, `table` and `address`, which starts at 0"
                )

    def _ask(self, batch: Batch) -> tuple[int, Sequence[int]]:
        """The device's exception code, or 0 and the batch's words."""
        from pymodbus.exceptions import ModbusException

        client, table, start = self._connect(), batch[0].table, batch[0].address
        read = {
            "holding": client.read_holding_registers,
            "input": client.read_input_registers,
            "coil": client.read_coils,
            "discrete": client.read_discrete_inputs,
        }[table]
        count = _end(batch) - start
        try:
            reply = read(start, count=count, device_id=self._settings.unit)
        except (ModbusException, OSError) as error:
            self.close()  # A late reply must not be taken for the next request's.
            raise UnavailableError(
                f"{self._where} did not answer {table} {start}: {error}"
            ) from None
        if reply.isError():
            return reply.exception_code or -1, ()
        words = reply.registers if table in ("holding", "input") else reply.bits
        if len(words) < count:
            raise UnavailableError(f"{self._where} sent {len(words)} values of {count} asked for")
        return 0, words

    def _connect(self) -> "ModbusTcpClient":
        if self._client is None:
            from pymodbus.client import ModbusTcpClient

            # It would log every failed try. The agent reports a failure once.
            logging.getLogger("pymodbus").setLevel(logging.CRITICAL)
            settings = self._settings
            client = ModbusTcpClient(
                settings.host, port=settings.port, timeout=settings.timeout_s, retries=0
            )
            if not client.connect():  # type: ignore[no-untyped-call]
                raise UnavailableError(f"cannot reach {self._where}; check `host` and `port`")
            self._client = client
        return self._client

    def close(self) -> None:
        if self._client:
            self._client.close()  # type: ignore[no-untyped-call]
        self._client = None


def make(setup: Setup) -> list[Polled]:
    return [
        Polled(f"modbus-{number}-{each.name}", Modbus(each), each.interval_s)
        for number, each in enumerate(setup.site.agent.modbus, 1)
    ]
