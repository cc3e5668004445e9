"""The metrics that each need a call of their own. Every reader takes a GPU's handle."""

from collections.abc import Callable
from contextlib import suppress
from ctypes import byref
from typing import Any

import pynvml as nv

Reader = Callable[[Any], dict[str, Any]]

_MIB = 2**20


def _one(metric: str, function: Callable[..., float], *arguments: int, per: int = 1) -> Reader:
    return lambda handle: {metric: function(handle, *arguments) / per}


def _temperature(handle: Any) -> dict[str, float]:
    try:
        return {"temperature_c": nv.nvmlDeviceGetTemperatureV(handle, nv.NVML_TEMPERATURE_GPU)}
    except nv.NVMLError_FunctionNotFound:  # An older driver.
        return {"temperature_c": nv.nvmlDeviceGetTemperature(handle, nv.NVML_TEMPERATURE_GPU)}


def _clock_event_reasons(handle: Any) -> dict[str, float]:
    try:
        return {"clock_event_reasons": nv.nvmlDeviceGetCurrentClocksEventReasons(handle)}
    except nv.NVMLError_FunctionNotFound:
        return {"clock_event_reasons": nv.nvmlDeviceGetCurrentClocksThrottleReasons(handle)}


def _utilization(handle: Any) -> dict[str, float]:
    rates = nv.nvmlDeviceGetUtilizationRates(handle)
    return {"utilization_pct": rates.gpu, "memory_utilization_pct": rates.memory}


def _memory(handle: Any) -> dict[str, float]:
    # The first version counts what the driver reserves as used.
    memory = nv.nvmlDeviceGetMemoryInfo(handle, nv.nvmlMemory_v2)
    return {
        f"memory_{part}_mib": getattr(memory, part) / _MIB for part in ("used", "free", "total")
    }


def _performance_state(handle: Any) -> dict[str, float]:
    state = nv.nvmlDeviceGetPerformanceState(handle)
    return {} if state == nv.NVML_PSTATE_UNKNOWN else {"performance_state": state}


def _sram(handle: Any) -> dict[str, float]:
    status = nv.c_nvmlEccSramErrorStatus_v1_t()
    nv.nvmlDeviceGetSramEccErrorStatus(handle, byref(status))
    return {"sram_threshold_exceeded": status.bThresholdExceeded}


def _fabric_info(handle: Any) -> Any:
    """The newest form of it that the driver has."""
    info = nv.c_nvmlGpuFabricInfo_v3_t()
    try:
        nv.nvmlDeviceGetGpuFabricInfoV(handle, byref(info))
    except nv.NVMLError_ArgumentVersionMismatch:
        info = nv.c_nvmlGpuFabricInfo_v2_t()
        nv.nvmlDeviceGetGpuFabricInfoV(handle, byref(info))
    except nv.NVMLError_FunctionNotFound:
        info = nv.c_nvmlGpuFabricInfo_t()
        nv.nvmlDeviceGetGpuFabricInfo(handle, byref(info))
    return info


def _fabric(handle: Any) -> dict[str, float]:
    info = _fabric_info(handle)
    if info.state == nv.NVML_GPU_FABRIC_STATE_NOT_SUPPORTED:
        return {}
    values = {"fabric_state": info.state, "in_cluster": any(info.clusterUuid)}
    if info.state == nv.NVML_GPU_FABRIC_STATE_COMPLETED:  # Until then the status is undefined.
        values["fabric_status"] = info.status
    if hasattr(info, "healthMask"):
        values["fabric_health_mask"] = info.healthMask
    if getattr(info, "healthSummary", 0):
        values["fabric_health_summary"] = info.healthSummary
    return values


def _mig(handle: Any) -> dict[str, float]:
    if not nv.nvmlDeviceGetMigMode(handle)[0]:
        return {"mig_enabled": 0}
    instances = 0
    for place in range(nv.nvmlDeviceGetMaxMigDeviceCount(handle)):
        try:
            with suppress(nv.NVMLError_NotFound):  # Places may be empty.
                nv.nvmlDeviceGetMigDeviceHandleByIndex(handle, place)
                instances += 1
        except nv.NVMLError_NoPermission:
            return {"mig_enabled": 1}
    return {"mig_enabled": 1, "mig_instances": instances}


def _processes(handle: Any) -> dict[str, list[int]]:
    return {"pids": [process.pid for process in nv.nvmlDeviceGetComputeRunningProcesses(handle)]}


_ACTIVITY = {
    "engine_active_ratio": (nv.NVML_GPM_METRIC_GRAPHICS_UTIL, 0.01),
    "sm_active_ratio": (nv.NVML_GPM_METRIC_SM_UTIL, 0.01),
    "sm_occupancy_ratio": (nv.NVML_GPM_METRIC_SM_OCCUPANCY, 0.01),
    "tensor_active_ratio": (nv.NVML_GPM_METRIC_ANY_TENSOR_UTIL, 0.01),
    "dram_active_ratio": (nv.NVML_GPM_METRIC_DRAM_BW_UTIL, 0.01),
    "pcie_tx_bytes_per_s": (nv.NVML_GPM_METRIC_PCIE_TX_PER_SEC, _MIB),
    "pcie_rx_bytes_per_s": (nv.NVML_GPM_METRIC_PCIE_RX_PER_SEC, _MIB),
    "nvlink_tx_bytes_per_s": (nv.NVML_GPM_METRIC_NVLINK_TOTAL_TX_PER_SEC, _MIB),
    "nvlink_rx_bytes_per_s": (nv.NVML_GPM_METRIC_NVLINK_TOTAL_RX_PER_SEC, _MIB),
}


class Activity:
    """A reader of one GPU's activity, as means since the last call, on Hopper and later.

    It avoids `GetPcieThroughput`, which would block for 20 ms.
    """

    def __init__(self) -> None:
        self._samples: list[Any] = []
        self._has_earlier = False

    def __call__(self, handle: Any) -> dict[str, float]:
        if not self._samples:
            if not nv.nvmlGpmQueryDeviceSupport(handle).isSupportedDevice:
                raise nv.NVMLError(nv.NVML_ERROR_NOT_SUPPORTED)
            self._samples = [nv.nvmlGpmSampleAlloc(), nv.nvmlGpmSampleAlloc()]
        has_earlier, self._has_earlier = self._has_earlier, False
        self._samples.reverse()
        nv.nvmlGpmSampleGet(handle, self._samples[1])
        self._has_earlier = True
        if not has_earlier:
            return {}
        query = nv.c_nvmlGpmMetricsGet_t()
        query.version, query.numMetrics = nv.NVML_GPM_METRICS_GET_VERSION, len(_ACTIVITY)
        query.sample1, query.sample2 = self._samples
        asked = list(zip(_ACTIVITY.items(), query.metrics, strict=False))
        for (_, (metric_id, _)), slot in asked:
            slot.metricId = metric_id
        nv.nvmlGpmMetricsGet(query)
        return {
            metric: slot.value * scale
            for (metric, (_, scale)), slot in asked
            if slot.nvmlReturn == nv.NVML_SUCCESS
        }


FAST: dict[str, Reader] = {
    "temperature": _temperature,
    "temperature margin": _one("temperature_margin_c", nv.nvmlDeviceGetMarginTemperature),
    "power": _one("power_w", nv.nvmlDeviceGetPowerUsage, per=1000),
    "power limit": _one("power_limit_w", nv.nvmlDeviceGetEnforcedPowerLimit, per=1000),
    "SM clock": _one("sm_clock_mhz", nv.nvmlDeviceGetClockInfo, nv.NVML_CLOCK_SM),
    "clock event reasons": _clock_event_reasons,
    "utilisation": _utilization,
}

SLOW: dict[str, Reader] = {
    "memory": _memory,
    "memory clock": _one("memory_clock_mhz", nv.nvmlDeviceGetClockInfo, nv.NVML_CLOCK_MEM),
    "top SM clock": _one("sm_clock_max_mhz", nv.nvmlDeviceGetMaxClockInfo, nv.NVML_CLOCK_SM),
    "P-state": _performance_state,
    "fan": _one("fan_speed_pct", nv.nvmlDeviceGetFanSpeed),
    "encoder": lambda h: {"encoder_utilization_pct": nv.nvmlDeviceGetEncoderUtilization(h)[0]},
    "decoder": lambda h: {"decoder_utilization_pct": nv.nvmlDeviceGetDecoderUtilization(h)[0]},
    "PCIe width": _one("pcie_link_width", nv.nvmlDeviceGetCurrPcieLinkWidth),
    "top PCIe width": _one("pcie_link_width_max", nv.nvmlDeviceGetMaxPcieLinkWidth),
    "PCIe generation": _one("pcie_link_generation", nv.nvmlDeviceGetCurrPcieLinkGeneration),
    "top PCIe generation": _one("pcie_link_generation_max", nv.nvmlDeviceGetMaxPcieLinkGeneration),
    "SRAM errors": _sram,
    "fabric": _fabric,
    "MIG": _mig,
    "processes": _processes,
    "architecture": _one("architecture", nv.nvmlDeviceGetArchitecture),
    "persistence mode": lambda h: {"persistent": bool(nv.nvmlDeviceGetPersistenceMode(h))},
}
