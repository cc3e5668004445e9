"""Error rates on NVLink, PCIe and network ports, and ports that have gone down."""

from collections.abc import Iterator

import numpy as np
from pydantic import Field

from rackwatch.core.findings import split_advice
from rackwatch.models.engine.window import Window
from rackwatch.models.rule import Condition, HoldSettings, SampleRule, hold, seconds

_AVERAGE_S = 30
_FLICKER_S = 30

# For each counter: what it counts, and the setting that limits it.
_COUNTERS = {
    "gpu": {
        "nvlink_errors_total": ("NVLink errors", "nvlink_per_min"),
        "nvlink_replays_total": ("NVLink replays", "nvlink_per_min"),
        "nvlink_recoveries_total": ("NVLink recoveries", "recoveries_per_min"),
        "nvlink_crc_flit_errors_total": ("NVLink CRC errors", "nvlink_crc_per_min"),
        "nvlink_crc_data_errors_total": ("NVLink CRC errors", "nvlink_crc_per_min"),
        "nvlink_symbol_errors_total": ("NVLink symbol errors", "nvlink_per_min"),
        "pcie_replays_total": ("PCIe replays", "pcie_replays_per_min"),
    },
    "link": {
        "symbol_errors_total": ("symbol errors", "port_per_min"),
        "rx_errors_total": ("receive errors", "port_per_min"),
        "integrity_errors_total": ("link integrity errors", "recoveries_per_min"),
        "buffer_overruns_total": ("buffer overruns", "recoveries_per_min"),
        "recoveries_total": ("link recoveries", "recoveries_per_min"),
        "fec_uncorrectable_total": ("uncorrectable FEC codewords", "port_per_min"),
    },
}


class ErrorSettings(HoldSettings):
    """The limits on error rates of NVLink, PCIe and network ports."""

    for_s: float = hold(20)
    clear_s: float = seconds(120, "How long it must be gone to clear")
    nvlink_per_min: float | None = Field(10, gt=0, description="NVLink errors and replays")
    nvlink_crc_per_min: float | None = Field(6000, gt=0, description="Corrected NVLink CRC errors")
    pcie_replays_per_min: float | None = Field(31, gt=0, description="DCGM's limit for Gen5 x16")
    port_per_min: float | None = Field(10, gt=0, description="Errors on a network port")
    recoveries_per_min: float | None = Field(5, gt=0, description="Retraining of any link")


def _errors(window: Window) -> Iterator[Condition]:
    counters = _COUNTERS[window.kind]
    for metric in window.awake(counters):
        noun, setting = counters[metric]
        rate, limit = window.rate_per_min(metric, _AVERAGE_S), window.setting(setting)
        yield Condition(
            signal=metric,
            kind="link.errors",
            severity="warning",
            # Errors must keep coming: one burst, as when a link trains, is no fault.
            bad=(rate > limit) & (window.increase(metric) > 0),
            known=~np.isnan(rate),
            recovered=~(rate > limit / 2),
            flicker_s=_FLICKER_S,
            summary="{device} has {per_min:.0f} " + noun + " a minute, against a limit of {limit}",
            advice="reseat or replace the link.",
            evidence={"per_min": rate, "limit": limit, "total": window.peak(metric)},
        )


_DOWN = {
    "link": ("up", "{device} has gone down; check its cable and its switch port."),
    "gpu": ("nvlink_links_up", "{device} has {up} of {expected} NVLinks up; reset the GPU."),
}
_DOWN_WATCHES = {"link": ("up",), "gpu": ("nvlink_links_up", "nvlink_links", "mig_enabled")}


class DownSettings(HoldSettings):
    """The timing of the rule for links that have gone down."""

    for_s: float = hold(240)  # Longer than links take to train after a boot.


def _down(window: Window) -> Iterator[Condition]:
    """Many ports are never cabled, so a link counts only if it has been up, or its peers' are."""
    metric, summary = _DOWN[window.kind]
    seen, advice = split_advice(summary)
    up = window.peak(metric)
    most = window.highest(f"{metric} most", up)
    if window.kind == "gpu" and (up < (fitted := window.peak("nvlink_links"))).any():
        # Cards are bridged in pairs or not at all, and MIG turns a GPU's links off.
        usual = window.nodes.median(up, at_least=4)
        most = np.where((usual == fitted) & ~(window.peak("mig_enabled") > 0), fitted, most)
    yield Condition(
        signal=metric,
        kind="link.down",
        severity="warning",
        bad=up < most,
        known=~np.isnan(up),
        summary=seen,
        advice=advice,
        evidence={"up": up, "expected": most},
    )


RULES = (
    SampleRule("link.errors", ErrorSettings, {k: tuple(v) for k, v in _COUNTERS.items()}, _errors),
    SampleRule("link.down", DownSettings, _DOWN_WATCHES, _down),
)
