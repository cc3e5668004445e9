"""Whether a rule can see, from the metrics that it declares and those that arrive."""

from typing import NamedTuple

# Many rules quote these as evidence. Having them helps only the rules that are about them.
BACKGROUND = {"temperature_c", "power_w", "power_limit_w", "sm_clock_mhz", "utilization_pct", "up"}
BACKGROUND |= {"sm_clock_max_mhz", "memory_temperature_c", "temperature_margin_c", "mig_enabled"}
PLANT_CURE = "set up Redfish or Modbus; only the hosts in `agent.pollers` read them"
CURES = {
    "gpu": "get the `nvml` source working, or scrape an exporter that has these metrics",
    "link": "get the `infiniband` or `ethernet` source working",
    "host": "scrape node_exporter",
    "loop": PLANT_CURE,
    "pump": PLANT_CURE,
    "power": PLANT_CURE,
}
KERNEL_RULES = ("gpu.xid", "gpu.driver_failure", "kernel.log")


class Sight(NamedTuple):
    """A verdict on whether one rule has the readings that it needs, with the cure if not."""

    rule: str
    blind: bool
    lacks: list[str]
    cure: str


def sight_of(rule: str, watches: dict[str, tuple[str, ...]], seen: dict[str, set[str]]) -> Sight:
    lacks, sees = [], not watches
    for kind, metrics in watches.items():
        if named := [metric for metric in metrics if metric != "*"]:
            lacks += [metric for metric in named if metric not in seen[kind]]
            sees |= not seen[kind].isdisjoint({named[0], *set(named) - BACKGROUND})
        else:
            sees |= bool(seen[kind])
    cure = "" if sees else CURES[min(watches)]
    return Sight(rule, not sees, lacks, cure)
