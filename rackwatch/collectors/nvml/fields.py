"""The metrics that come from NVML's field values, of which one call reads many."""

from collections.abc import Callable
from typing import Any, NamedTuple

import pynvml as nv

# These say "this GPU, driver or user has no such value", and not that anything is wrong.
UNSUPPORTED = frozenset(
    {
        nv.NVML_ERROR_INVALID_ARGUMENT,
        nv.NVML_ERROR_NOT_SUPPORTED,
        nv.NVML_ERROR_NO_PERMISSION,
        nv.NVML_ERROR_NOT_FOUND,
        nv.NVML_ERROR_FUNCTION_NOT_FOUND,
        nv.NVML_ERROR_ARGUMENT_VERSION_MISMATCH,
    }
)
FAULTS = {
    nv.NVML_ERROR_GPU_IS_LOST: "gpu.lost",
    nv.NVML_ERROR_GPU_NOT_FOUND: "gpu.lost",
    nv.NVML_ERROR_RESET_REQUIRED: "gpu.reset_required",
}

_UNION_MEMBERS = ("dVal", "uiVal", "ulVal", "ullVal", "sllVal", "siVal", "usVal")  # By value type.
_ALL_LINKS = 0xFFFFFFFF
_RENUMBERED = (580, 82)  # Before this driver, ids 251 to 273 meant other things.


class Field(NamedTuple):
    """One way to get a metric from NVML's field values.

    A metric is the sum of `ids`. Of several for one metric, the first that works is used.
    """

    metric: str
    ids: tuple[int, ...]
    convert: Callable[[float], float] = float
    scope: int | None = 0  # None is each NVLink in turn.
    since_driver: tuple[int, ...] = ()


def _seconds(nanoseconds: float) -> float:
    return nanoseconds / 1e9


def _kib(count: float) -> float:
    return count * 1024


def _is_up(state: float) -> bool:
    return state in (nv.NVML_NVLINK_STATE_ACTIVE, nv.NVML_NVLINK_STATE_SLEEP)  # Idle links sleep.


def _field(metric: str, *names: str, **more: Any) -> Field:
    return Field(metric, tuple(getattr(nv, f"NVML_FI_DEV_{name}") for name in names), **more)


def _links(metric: str, *names: str, **more: Any) -> Field:
    return _field(metric, *(f"NVLINK_{name}" for name in names), scope=None, **more)


def _slowdown(metric: str, reason: str) -> Field:
    name = f"CLOCKS_EVENT_REASON_{reason}_SLOWDOWN"
    return _field(metric, name, convert=_seconds, since_driver=_RENUMBERED)


FAST = (
    # GPUs that lack the sensor may answer 0.
    _field("memory_temperature_c", "MEMORY_TEMP", convert=lambda c: c or float("nan")),
    _field("ecc_corrected_total", "ECC_SBE_VOL_TOTAL"),
    _field("ecc_uncorrected_total", "ECC_DBE_VOL_TOTAL"),
    _field("recovery_action", "GET_GPU_RECOVERY_ACTION"),
)

SLOW = (
    _field("energy_j_total", "TOTAL_ENERGY_CONSUMPTION", convert=lambda mj: mj / 1000),
    _field("power_cap_s_total", "PERF_POLICY_POWER", convert=_seconds),
    _slowdown("sw_thermal_s_total", "SW_THERM"),
    _slowdown("hw_thermal_s_total", "HW_THERM"),
    _slowdown("power_brake_s_total", "HW_POWER_BRAKE"),
    _field("ecc_corrected_lifetime_total", "ECC_SBE_AGG_TOTAL"),
    _field("ecc_uncorrected_lifetime_total", "ECC_DBE_AGG_TOTAL"),
    _field("row_remaps_corrected_total", "REMAPPED_COR"),
    _field("row_remaps_uncorrected_total", "REMAPPED_UNC"),
    _field("row_remap_pending", "REMAPPED_PENDING"),
    _field("row_remap_pending", "RETIRED_PENDING"),  # Before Ampere.
    _field("row_remap_failed", "REMAPPED_FAILURE"),
    _field("retired_pages_corrected_total", "RETIRED_SBE"),
    _field("retired_pages_uncorrected_total", "RETIRED_DBE"),
    _field("pcie_replays_total", "PCIE_REPLAY_COUNTER"),
    _field("nvlink_links", "NVLINK_LINK_COUNT"),
    _links("nvlink_links_up", "GET_STATE", convert=_is_up),
    _field("nvlink_tx_bytes_total", "NVLINK_THROUGHPUT_DATA_TX", convert=_kib, scope=_ALL_LINKS),
    _field("nvlink_rx_bytes_total", "NVLINK_THROUGHPUT_DATA_RX", convert=_kib, scope=_ALL_LINKS),
    # Blackwell. The errors are packets lost after FEC. Left out are "remote" errors, which are
    # another link's, and "effective" errors, which count the same packets again.
    _links("nvlink_tx_bytes_total", "COUNT_XMIT_BYTES"),
    _links("nvlink_rx_bytes_total", "COUNT_RCV_BYTES"),
    _links(
        "nvlink_errors_total",
        "COUNT_RCV_ERRORS",
        "COUNT_RCV_GENERAL_ERRORS",
        "COUNT_MALFORMED_PACKET_ERRORS",
        "COUNT_BUFFER_OVERRUN_ERRORS",
        "COUNT_LOCAL_LINK_INTEGRITY_ERRORS",
    ),
    _links("nvlink_recoveries_total", "COUNT_LINK_RECOVERY_EVENTS"),
    _links("nvlink_symbol_errors_total", "COUNT_SYMBOL_ERRORS"),
    # Hopper. A replay hides a CRC error, so only those that forced a recovery count as errors.
    _links("nvlink_errors_total", "ERROR_DL_RECOVERY"),
    _links("nvlink_recoveries_total", "ERROR_DL_RECOVERY"),
    _links("nvlink_replays_total", "ERROR_DL_REPLAY"),
    _links("nvlink_crc_flit_errors_total", "ERROR_DL_CRC"),
    # Earlier GPUs.
    _field("nvlink_errors_total", "NVLINK_RECOVERY_ERROR_COUNT_TOTAL"),
    _field("nvlink_recoveries_total", "NVLINK_RECOVERY_ERROR_COUNT_TOTAL"),
    _field("nvlink_replays_total", "NVLINK_REPLAY_ERROR_COUNT_TOTAL"),
    _field("nvlink_crc_flit_errors_total", "NVLINK_CRC_FLIT_ERROR_COUNT_TOTAL"),
    _field("nvlink_crc_data_errors_total", "NVLINK_CRC_DATA_ERROR_COUNT_TOTAL"),
)

_Key = tuple[int, int]  # A field's id and scope.


def _fetch(handle: Any, keys: list[_Key]) -> tuple[dict[_Key, float], set[_Key]]:
    """The values that were read, and the keys that are not supported."""
    values, unsupported = {}, set()
    for key, entry in zip(keys, nv.nvmlDeviceGetFieldValues(handle, keys), strict=True):
        status = entry.nvmlReturn
        if status == nv.NVML_SUCCESS and (kind := entry.valueType) < len(_UNION_MEMBERS):
            values[key] = getattr(entry.value, _UNION_MEMBERS[kind])
        elif status in UNSUPPORTED:
            unsupported.add(key)
        elif FAULTS.get(status) == "gpu.lost":
            raise nv.NVMLError(status)
    return values, unsupported


class FieldReader:
    """A reader of some fields of one GPU.

    After the first time it asks only for those that the GPU has.
    """

    def __init__(self, fields: tuple[Field, ...], driver: tuple[int, ...]) -> None:
        self._fields = [field for field in fields if driver >= field.since_driver]
        self._plan: list[tuple[Field, list[_Key]]] | None = None
        self._keys: list[_Key] = []
        self._last: dict[_Key, float] = {}

    def forget_support(self) -> None:
        self._plan = None

    def __call__(self, handle: Any) -> dict[str, float]:
        if self._plan is None:
            self._plan = self._make_plan(handle)
            self._keys = list(dict.fromkeys(key for _, keys in self._plan for key in keys))
        values = _fetch(handle, self._keys)[0] if self._keys else {}
        self._last |= values
        metrics = {}
        for field, keys in self._plan:
            if any(key in values for key in keys):
                # A link that stops answering keeps its count, or its return would look like a rise.
                known = self._last if field.metric.endswith("_total") else values
                metrics[field.metric] = sum(field.convert(known[k]) for k in keys if k in known)
        return metrics

    def _make_plan(self, handle: Any) -> list[tuple[Field, list[_Key]]]:
        count = nv.NVML_FI_DEV_NVLINK_LINK_COUNT, 0
        links = range(min(int(_fetch(handle, [count])[0].get(count, 0)), nv.NVML_NVLINK_MAX_LINKS))
        wanted = [
            (f, [(i, s) for i in f.ids for s in (links if f.scope is None else [f.scope])])
            for f in self._fields
        ]
        _, unsupported = _fetch(handle, [key for _, keys in wanted for key in keys])
        plan: dict[str, tuple[Field, list[_Key]]] = {}
        for field, keys in wanted:
            if not unsupported.issuperset(keys):
                plan.setdefault(field.metric, (field, keys))
        return list(plan.values())
