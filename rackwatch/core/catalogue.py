"""The metrics that Rackwatch knows. Other tools' names for them are in `mappings/`.

Bounds are physical: a value outside them is a broken reading, not an alarming one.
"""

import math
from dataclasses import dataclass
from typing import Literal

from rackwatch.core.devices import DeviceKind

Behaviour = Literal["gauge", "counter", "flag", "mask"]

# DCGM marks "no value" with numbers from 0x7ffffffffffffff0 up.
_COUNTER_MAX = 2.0**62


@dataclass(frozen=True, slots=True)
class Metric:
    """One entry of the catalogue: a quantity's name, unit, behaviour and physical bounds."""

    name: str
    unit: str
    behaviour: Behaviour
    low: float
    high: float
    meaning: str


def _gauge(name: str, unit: str, low: float, high: float, meaning: str) -> Metric:
    return Metric(name, unit, "gauge", low, high, meaning)


def _percent(name: str, meaning: str) -> Metric:
    return _gauge(name, "%", 0, 100, meaning)


def _celsius(name: str, meaning: str) -> Metric:
    return _gauge(name, "°C", -40, 150, meaning)


def _counter(name: str, meaning: str, unit: str = "") -> Metric:
    return Metric(name, unit, "counter", 0, _COUNTER_MAX, meaning)


def _errors(name: str, meaning: str) -> Metric:
    # Stops short of DCGM's 32-bit "no value" markers, which would look like a huge increase.
    return Metric(name, "", "counter", 0, 0x7FFFFFEF, meaning)


def _flag(name: str, meaning: str) -> Metric:
    return Metric(name, "", "flag", 0, 1, meaning)


_GPU = (
    _celsius("temperature_c", "Core temperature"),
    _celsius("memory_temperature_c", "Memory temperature"),
    _gauge("temperature_margin_c", "°C", -60, 150, "Degrees left before the GPU slows itself"),
    _percent("fan_speed_pct", "Fan speed"),
    _gauge("power_w", "W", 0, 5000, "Board power"),
    _gauge("power_limit_w", "W", 0, 5000, "Enforced power limit"),
    _counter("energy_j_total", "Energy since the driver loaded", "J"),
    _gauge("sm_clock_mhz", "MHz", 0, 10_000, "SM clock"),
    _gauge("sm_clock_max_mhz", "MHz", 0, 10_000, "Highest SM clock"),
    _gauge("memory_clock_mhz", "MHz", 0, 30_000, "Memory clock"),
    _gauge("performance_state", "", 0, 15, "P-state; 0 is the fastest"),
    Metric("clock_event_reasons", "", "mask", 0, 0xFFFF, "NVML's clock event reasons"),
    _counter("power_cap_s_total", "Time under the software power cap", "s"),
    _counter("sw_thermal_s_total", "Time in software thermal slowdown", "s"),
    _counter("hw_thermal_s_total", "Time in hardware thermal slowdown", "s"),
    _counter("power_brake_s_total", "Time under the external power brake", "s"),
    _percent("utilization_pct", "Time during which any kernel ran"),
    _percent("memory_utilization_pct", "Time during which memory was read or written"),
    _percent("encoder_utilization_pct", "Video encoder use"),
    _percent("decoder_utilization_pct", "Video decoder use"),
    _gauge("engine_active_ratio", "", 0, 1.1, "Graphics engine activity"),
    _gauge("sm_active_ratio", "", 0, 1.1, "SM activity"),
    _gauge("sm_occupancy_ratio", "", 0, 1.1, "Resident warps over the most possible"),
    _gauge("tensor_active_ratio", "", 0, 1.1, "Tensor pipe activity"),
    _gauge("dram_active_ratio", "", 0, 1.1, "Memory interface activity"),
    _gauge("memory_used_mib", "MiB", 0, 2**24, "Memory in use"),
    _gauge("memory_free_mib", "MiB", 0, 2**24, "Free memory"),
    _gauge("memory_total_mib", "MiB", 0, 2**24, "Installed memory"),
    _errors("ecc_corrected_total", "Corrected ECC errors since the driver loaded"),
    _errors("ecc_uncorrected_total", "Uncorrected ECC errors since the driver loaded"),
    _errors("ecc_corrected_lifetime_total", "Corrected ECC errors in the card's life"),
    _errors("ecc_uncorrected_lifetime_total", "Uncorrected ECC errors in the card's life"),
    _flag("sram_threshold_exceeded", "SRAM errors have passed the replacement threshold"),
    _errors("row_remaps_corrected_total", "Rows remapped after corrected errors"),
    _errors("row_remaps_uncorrected_total", "Rows remapped after uncorrected errors"),
    _flag("row_remap_pending", "A remap or a page's retirement waits for the next reset"),
    _flag("row_remap_failed", "A row could not be remapped"),
    _errors("retired_pages_corrected_total", "Pages retired after single-bit errors"),
    _errors("retired_pages_uncorrected_total", "Pages retired after double-bit errors"),
    _errors("nvlink_errors_total", "NVLink errors that the link could not hide, all links"),
    _errors("nvlink_replays_total", "NVLink replays"),
    _errors("nvlink_recoveries_total", "NVLink recoveries"),
    _errors("nvlink_crc_flit_errors_total", "NVLink flow-control CRC errors"),
    _errors("nvlink_crc_data_errors_total", "NVLink data CRC errors"),
    _errors("nvlink_symbol_errors_total", "NVLink 5 symbol errors"),
    _gauge("nvlink_links", "", 0, 256, "NVLinks that the GPU has"),
    _gauge("nvlink_links_up", "", 0, 256, "NVLinks that are active"),
    _gauge("nvlink_tx_bytes_per_s", "B/s", 0, 1e14, "NVLink transmit rate"),
    _gauge("nvlink_rx_bytes_per_s", "B/s", 0, 1e14, "NVLink receive rate"),
    _counter("nvlink_tx_bytes_total", "NVLink data sent", "B"),
    _counter("nvlink_rx_bytes_total", "NVLink data received", "B"),
    _gauge("fabric_state", "", 0, 4, "Fabric registration; 3 is complete, and DCGM's 4 is failed"),
    _gauge("fabric_status", "", 0, 999, "The error code of a complete registration; 0 is success"),
    Metric("fabric_health_mask", "", "mask", 0, 0xFFFFFF, "NVML's fabric health fields"),
    _gauge("fabric_health_summary", "", 0, 3, "1 is healthy, 2 unhealthy, 3 of limited capacity"),
    _errors("pcie_replays_total", "PCIe replays"),
    _gauge("pcie_link_width", "lanes", 0, 32, "PCIe width now"),
    _gauge("pcie_link_width_max", "lanes", 0, 32, "Widest PCIe link possible"),
    _gauge("pcie_link_generation", "", 0, 10, "PCIe generation now"),
    _gauge("pcie_link_generation_max", "", 0, 10, "Newest PCIe generation possible"),
    _gauge("pcie_tx_bytes_per_s", "B/s", 0, 1e13, "PCIe transmit rate"),
    _gauge("pcie_rx_bytes_per_s", "B/s", 0, 1e13, "PCIe receive rate"),
    _flag("mig_enabled", "The GPU is partitioned"),
    _gauge("mig_instances", "", 0, 64, "Partitions in use"),
    _gauge("job_gpus", "", 0, 1024, "Its job's GPUs on the node, if a query shows only jobs' GPUs"),
    _gauge("recovery_action", "", 0, 15, "What the driver asks for; 0 is nothing"),
    _gauge("healthy", "", -1, 1, "The maker's verdict: 1 is healthy, 0 is not, -1 is unreadable"),
)

_LOOP = (
    _gauge("flow_lpm", "L/min", 0, 50_000, "Coolant flow"),
    _celsius("supply_temperature_c", "Coolant going to the load"),
    _celsius("return_temperature_c", "Coolant coming back"),
    _gauge("supply_pressure_kpa", "kPa", -101, 5000, "Supply pressure"),
    _gauge("return_pressure_kpa", "kPa", -101, 5000, "Return pressure"),
    _gauge("pressure_drop_kpa", "kPa", -2000, 2000, "Supply less return pressure"),
    _gauge("heat_removed_kw", "kW", -1000, 50_000, "Heat that the loop carries away"),
    _percent("valve_position_pct", "Control valve opening"),
    _percent("fluid_level_pct", "Reservoir or tank level"),
    _gauge("conductivity_us_cm", "µS/cm", 0, 100_000, "Coolant conductivity"),
    _gauge("ph", "", 0, 14, "Coolant pH"),
    _gauge("particles_per_ml", "1/mL", 0, 1e9, "Particle count"),
    _flag("leak", "A leak detector has tripped"),
    _flag("leak_detector_failed", "A leak detector is broken, unplugged or switched off"),
)

_PUMP = (
    _gauge("speed_pct", "%", 0, 150, "Pump speed"),
    _flag("failed", "The pump reports a fault"),
)

_POWER = (
    _gauge("power_kw", "kW", 0, 1e7, "Power drawn by a rack, shelf or facility"),
    _gauge("load_pct", "%", 0, 300, "Share of rated power"),
    _counter("energy_kwh_total", "Energy", "kWh"),
    _gauge("supplies", "", 0, 1024, "Power supplies fitted"),
    _gauge("supplies_failed", "", 0, 1024, "Power supplies that report a fault"),
    _celsius("temperature_c", "Shelf temperature"),
)

_LINK = (
    _flag("up", "The port is active"),
    _gauge("rate_gbps", "Gb/s", 0, 100_000, "Negotiated rate"),
    _counter("tx_bytes_total", "Data sent", "B"),
    _counter("rx_bytes_total", "Data received", "B"),
    _counter("tx_packets_total", "Packets sent"),
    _counter("rx_packets_total", "Packets received"),
    _counter("symbol_errors_total", "Symbol errors"),
    _counter("rx_errors_total", "Packets received with errors"),
    _counter("tx_discards_total", "Packets discarded before sending"),
    _counter("downs_total", "Times that the link went down"),
    _counter("recoveries_total", "Times that the link retrained"),
    _counter("integrity_errors_total", "Local link integrity errors"),
    _counter("buffer_overruns_total", "Excessive buffer overruns"),
    _counter("retries_total", "Link-level or transport retries"),
    _counter("tx_wait_total", "Ticks spent waiting for credit"),
    _counter("rx_pauses_total", "Pause frames received"),
    _counter("tx_pauses_total", "Pause frames sent"),
    _counter("fec_corrected_total", "Corrected FEC codewords"),
    _counter("fec_uncorrectable_total", "Uncorrectable FEC codewords"),
    _gauge("ucr", "", 0, 1, "Uncorrectable codeword ratio"),
    _gauge("mtbpe_s", "s", 0, math.inf, "Mean time between packet errors"),
    _gauge("counters_saturated", "", 0, 1024, "Error counters stuck at their largest value"),
)

_HOST = (
    _percent("cpu_utilization_pct", "Use of all CPUs"),
    _gauge("memory_used_mib", "MiB", 0, 2**30, "Memory in use"),
    _gauge("memory_total_mib", "MiB", 0, 2**30, "Installed memory"),
    _celsius("temperature_c", "Hottest CPU sensor"),
    _gauge("uptime_s", "s", 0, 1e10, "Time since boot"),
    _gauge("boot_time_s", "s", 0, 1e11, "When it booted, by its own clock"),
    _gauge("clock_s", "s", 0, 1e11, "The time by its own clock"),
    _counter("cpu_s_total", "Time of all CPUs, busy or idle", "s"),
    _counter("cpu_idle_s_total", "Time that CPUs were idle or waited for I/O", "s"),
    _gauge("memory_available_mib", "MiB", 0, 2**30, "Memory that programs could still have"),
    _gauge("memory_corrupted_mib", "MiB", 0, 2**30, "Memory that the kernel retired as damaged"),
    _counter("dimm_corrected_total", "Corrected errors in the host's memory"),
    _counter("dimm_uncorrected_total", "Uncorrected errors in the host's memory"),
    _counter("pcie_fatal_total", "Fatal PCIe errors"),
    _counter("pcie_nonfatal_total", "Uncorrected PCIe errors that left the link working"),
    Metric("nvme_warnings", "", "mask", 0, 0xFF, "The critical warning bits of all NVMe drives"),
    _gauge("nvme_dead", "", 0, 1024, "NVMe controllers that the kernel has given up on"),
    _gauge("filesystems_writable", "", 0, 1e6, "Local filesystems that can be written"),
    _gauge("filesystems_read_only", "", 0, 1e6, "Local filesystems that are read-only"),
    _gauge("filesystems_failed", "", 0, 1e6, "Filesystems that give errors or do not answer"),
    _gauge("smi_exit_code", "", -1, 255, "The exit status of an exporter's last nvidia-smi"),
    _gauge("raid_disks", "", 0, 1e4, "Disks that the software RAID arrays should have"),
    _gauge("raid_disks_active", "", 0, 1e4, "Disks at work in the software RAID arrays"),
    _gauge("raid_disks_failed", "", 0, 1e4, "Disks that a software RAID array has failed"),
)

_CHIP = (
    _celsius("temperature_c", "Temperature"),
    _gauge("power_w", "W", 0, 20_000, "Power"),
    _percent("utilization_pct", "Use"),
)

_SOURCE = (
    _flag("up", "The source's last reading worked"),
    _gauge("duration_s", "s", 0, 86_400, "Time that the last reading took"),
)

_BY_KIND: dict[DeviceKind, tuple[Metric, ...]] = {
    "gpu": _GPU,
    "loop": _LOOP,
    "pump": _PUMP,
    "power": _POWER,
    "link": _LINK,
    "host": _HOST,
    "cpu": _CHIP,
    "switch": _CHIP,
    "source": _SOURCE,
}

CATALOGUE: dict[DeviceKind, dict[str, Metric]] = {
    kind: {metric.name: metric for metric in metrics} for kind, metrics in _BY_KIND.items()
}
