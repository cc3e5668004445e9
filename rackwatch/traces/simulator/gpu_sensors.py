"""What the GPUs report of their state, with the noise and rounding of H100 recordings."""

from dataclasses import dataclass

import numpy as np

from rackwatch.core.arrays import Floats
from rackwatch.traces.simulator.cluster import Cluster
from rackwatch.traces.simulator.conditions import NVLINKS, PCIE_LANES, Conditions
from rackwatch.traces.simulator.gpus import Counters, Gpus
from rackwatch.traces.simulator.jobs import Jobs

Readings = dict[str, Floats | float]

_IDLE_CLOCK_MHZ = 345
_CLOCK_STEP_MHZ = 15
_PCIE_GENERATION = 5
_LINK_TRAINING_S = 40
_NVLINK_BYTES_PER_S = 9e10  # At full activity.
_SPINNING_SMS = 0.12  # The share of SMs that a waiting collective occupies.


@dataclass
class GpuSensors:
    """The simulated GPUs' sensors, with the noise and rounding of H100 recordings."""

    cluster: Cluster
    gpus: Gpus
    counters: Counters
    jobs: Jobs
    rng: np.random.Generator

    def __post_init__(self) -> None:
        count = len(self.cluster.gpus)
        self._narrows_when_idle = self.rng.random(count) < 0.1
        self._last_power_w = self.gpus.power_w.round(1)

    def _noise(self, rows: int) -> Floats:
        return self.rng.standard_normal((rows, len(self.cluster.gpus))).clip(-3, 3)

    def health(self, now: Conditions) -> Readings:
        gpus, counters, platform = self.gpus, self.counters, self.cluster.platform
        work, idle = self.jobs.work, gpus.activity == 0
        core, memory, power, use = self._noise(4)
        # Kernels come and go within a step, so a busy GPU's readings scatter and an idle one's not.
        scatter = np.minimum(2 * work.computing + 0.25 * work.copying, 1)
        temperature_c = np.round(gpus.temperature_c + (0.1 + 1.1 * scatter) * core)
        power_w = (gpus.power_w * (1 + (0.0006 + 0.015 * scatter) * power)).round(1)
        self._last_power_w = np.where(now.power_sensor_stuck, self._last_power_w, power_w)
        steps_down = np.round((1 - gpus.speed) * platform.clock_mhz / _CLOCK_STEP_MHZ)
        clock_mhz = platform.clock_mhz - _CLOCK_STEP_MHZ * steps_down
        trained = np.floor(NVLINKS * counters.uptime_s / _LINK_TRAINING_S)
        lanes = np.where(idle & self._narrows_when_idle, PCIE_LANES // 2, PCIE_LANES)
        # A rank that only spins reads exactly 100, and one that computes drops a point at times.
        utilization_pct = np.round(100 * work.busy + 5 * use * work.copying)
        utilization_pct -= (use > 0.8) & (work.computing > 0)
        return {
            "temperature_c": temperature_c,
            "memory_temperature_c": np.round(0.85 * gpus.temperature_c + 7 + 0.4 * memory),
            "power_w": self._last_power_w,
            "power_limit_w": gpus.limit_w.round(),
            "sm_clock_mhz": np.where(idle, _IDLE_CLOCK_MHZ, clock_mhz),
            "utilization_pct": utilization_pct,
            "clock_event_reasons": gpus.reasons.astype(float),
            "ecc_corrected_total": counters.errors[0],
            "ecc_uncorrected_total": counters.uncorrected,
            "row_remaps_corrected_total": counters.corrected_remaps,
            "row_remaps_uncorrected_total": counters.uncorrected_lifetime,
            "row_remap_pending": np.minimum(counters.uncorrected, 1),
            "row_remap_failed": now.remap_failed.astype(float),
            "nvlink_errors_total": counters.errors[1],
            "nvlink_links": NVLINKS,
            "nvlink_links_up": np.minimum(now.nvlinks_up, trained),
            "pcie_replays_total": counters.errors[2],
            "pcie_link_width": np.minimum(now.pcie_lanes, lanes),
            "pcie_link_width_max": PCIE_LANES,
        }

    def everything(self, now: Conditions) -> Readings:
        health = self.health(now)
        counters, platform, work = self.counters, self.cluster.platform, self.jobs.work
        computing, held = work.computing, self.gpus.activity > 0
        sm, tensor, dram, nvlink, pcie, skew = 1 + 0.15 * self._noise(6)
        used_mib = np.round(self.jobs.memory_share * held * platform.memory_mib) + 3
        dram_active = (0.45 * computing + 0.02 * work.copying) * dram
        nvlink_rate = _NVLINK_BYTES_PER_S * computing * nvlink
        pcie_rate = (6e5 + 3e9 * computing + 2e9 * work.copying) * pcie
        spinning_sms = _SPINNING_SMS * work.spinning
        nvlink_bytes = 1024 * np.round(counters.busy_s * _NVLINK_BYTES_PER_S / 1024)
        link_errors = counters.errors[1]
        return health | {
            "temperature_margin_c": platform.slowdown_c - health["temperature_c"],
            "fan_speed_pct": 0,
            "energy_j_total": counters.energy_j.round(3),
            "sm_clock_max_mhz": platform.clock_mhz,
            "memory_clock_mhz": platform.memory_clock_mhz,
            "performance_state": 0,
            "power_cap_s_total": counters.slowed_s[0],
            "sw_thermal_s_total": counters.slowed_s[1],
            "hw_thermal_s_total": counters.slowed_s[2],
            "power_brake_s_total": counters.slowed_s[3],
            "memory_utilization_pct": np.round(130 * dram_active).clip(0, 100),
            "encoder_utilization_pct": 0,
            "decoder_utilization_pct": 0,
            "engine_active_ratio": (0.97 * work.busy * sm**0.05).round(6),
            "sm_active_ratio": (np.tanh(1.2 * computing * sm) + spinning_sms).round(6),
            "sm_occupancy_ratio": (0.3 * (computing * sm + spinning_sms)).round(6),
            "tensor_active_ratio": (0.6 * computing * tensor).round(6),
            "dram_active_ratio": dram_active.round(6),
            "memory_used_mib": used_mib,
            "memory_free_mib": platform.memory_mib - used_mib,
            "memory_total_mib": platform.memory_mib,
            "ecc_corrected_lifetime_total": counters.corrected_lifetime,
            "ecc_uncorrected_lifetime_total": counters.uncorrected_lifetime,
            "sram_threshold_exceeded": 0,
            "retired_pages_corrected_total": 0,
            "retired_pages_uncorrected_total": 0,
            "nvlink_replays_total": link_errors,
            "nvlink_recoveries_total": 0,
            "nvlink_crc_flit_errors_total": 3 * link_errors,
            "nvlink_crc_data_errors_total": link_errors,
            "nvlink_symbol_errors_total": 2 * link_errors,
            "nvlink_tx_bytes_per_s": nvlink_rate.round(),
            "nvlink_rx_bytes_per_s": (nvlink_rate * skew**0.05).round(),
            "nvlink_tx_bytes_total": nvlink_bytes,
            "nvlink_rx_bytes_total": 1024 * np.round(nvlink_bytes * 0.996 / 1024),
            "fabric_state": np.where(counters.uptime_s < _LINK_TRAINING_S, 2.0, 3.0),
            "fabric_status": 0,
            "fabric_health_summary": 1,
            "job_gpus": 0,
            "fabric_health_mask": 0x1AA,  # Four faults marked false, and no misconfiguration.
            "pcie_link_generation": np.where(held, _PCIE_GENERATION, 1.0),
            "pcie_link_generation_max": _PCIE_GENERATION,
            "pcie_tx_bytes_per_s": (0.2 * pcie_rate * skew).round(),
            "pcie_rx_bytes_per_s": pcie_rate.round(),
            "mig_enabled": 0,
            "mig_instances": 0,
            "recovery_action": 0,
            "healthy": 1,
        }
