"""Why no rule reads each of these metrics. A test holds that every other one is read."""

from rackwatch.core.devices import DeviceKind

_WORKLOAD = "It tells of the workload, and not of health"
_ACCOUNTING = "It is for accounting"

_REASONS: dict[DeviceKind, dict[str, str]] = {
    "gpu": {
        "Zero is normal when idle or cooled by liquid; a failed fan shows as heat": "fan_speed_pct",
        "Power capping is normal": "power_cap_s_total",
        "It follows the P-state": "memory_clock_mhz",
        _ACCOUNTING: "energy_j_total",
        _WORKLOAD: """memory_utilization_pct encoder_utilization_pct decoder_utilization_pct
            engine_active_ratio sm_occupancy_ratio dram_active_ratio memory_used_mib memory_free_mib
            memory_total_mib nvlink_tx_bytes_per_s nvlink_rx_bytes_per_s nvlink_tx_bytes_total
            nvlink_rx_bytes_total pcie_tx_bytes_per_s pcie_rx_bytes_per_s""",
    },
    "loop": {
        "It follows the load, so only `coolant.anomaly` looks": "heat_removed_kw valve_position_pct"
    },
    "pump": {"A standby pump rests; a weak one shows in flow and pressure": "speed_pct"},
    "power": {
        _ACCOUNTING: "energy_kwh_total supplies",
        "Shelves have no common limit; one that trips shows as a failed supply": "temperature_c",
    },
    "link": {
        _WORKLOAD: "tx_bytes_total rx_bytes_total tx_packets_total rx_packets_total",
        "It tells of congestion, which is the fabric's or the peer's": """tx_discards_total
            tx_wait_total rx_pauses_total tx_pauses_total retries_total""",
        "It comes from the same counters as `ucr`": "mtbpe_s",
    },
    "host": {
        _WORKLOAD: """cpu_utilization_pct memory_used_mib memory_available_mib cpu_s_total
            cpu_idle_s_total""",
        "Its source turns a change into a `node.boot` event": "uptime_s boot_time_s clock_s",
    },
    "cpu": {
        _WORKLOAD: "power_w utilization_pct",
        "The host's `temperature_c` is that of its hottest CPU": "temperature_c",
    },
    "switch": {
        _WORKLOAD: "power_w utilization_pct",
        "Switches have no common limit; an NVSwitch that overheats logs an SXid": "temperature_c",
    },
    "source": {"A source that takes too long is reported as hung": "duration_s"},
}

UNREAD: dict[tuple[DeviceKind, str], str] = {
    (kind, metric): reason
    for kind, reasons in _REASONS.items()
    for reason, metrics in reasons.items()
    for metric in metrics.split()
}
