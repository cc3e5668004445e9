"""Nodes that lack what their profile gives them, or whose versions are unlike their rack's."""

from collections.abc import Iterator

import numpy as np
from pydantic import Field

from rackwatch.core.arrays import Bools, Floats
from rackwatch.core.findings import Severity
from rackwatch.models.engine.table import OWNERS
from rackwatch.models.engine.window import Window
from rackwatch.models.rule import Condition, HoldSettings, SampleRule, hold, seconds

_ONE_READING_S = 2
_STRAGGLE_S = 120  # How long the next GPU may take, where they have come one by one.
_TRAINING_S = 240  # Longer than ports take to come up after a boot.
_CROWD = 3


class InventorySettings(HoldSettings):
    """How many GPUs and ports a node should have."""

    for_s: float = hold(4)
    clear_s: float = seconds(10, "How long it must be gone to clear")
    gpus: int | None = Field(None, ge=1, description="GPUs in each node")
    ports: int | None = Field(None, ge=1, description="Network ports that should be up in each")


def _inventory(window: Window) -> Iterator[Condition]:
    for name, judge in (("gpus", _gpus), ("ports", _ports)):
        # Once a node has had a number, it is judged for good, so that taking it away clears.
        expected = window.setting(name)
        most = window.highest(f"{name} expected", expected + 0 * window.time_s)
        if np.count_nonzero(judged := most > 0):
            yield from judge(window, expected, judged & window.heard)


def _ports(window: Window, expected: Floats, judged: Bools) -> Iterator[Condition]:
    ports, _, last_s, _ = window.census.count("link", window.slots, window.steps_s)
    yield Condition(
        signal="ports",
        kind="node.misconfigured",
        severity="warning",
        bad=(ports > 0) & (ports < expected) & (window.time_s - last_s >= _TRAINING_S),
        known=judged & (ports > 0),
        summary="{device} has had {ports} of its {expected} network ports up",
        advice="check its adapters and their cables.",
        evidence={"ports": ports, "expected": expected},
    )


def _gpus(window: Window, expected: Floats, judged: Bools) -> Iterator[Condition]:
    """Too few GPUs may also mean a wrong profile, or telemetry that has been filtered."""
    gpus, first_s, last_s, ever = window.census.count("gpu", window.slots, window.steps_s)
    most = gpus > expected / 2
    settled = (most & (last_s - first_s <= _ONE_READING_S)) | (
        window.time_s - last_s >= _STRAGGLE_S
    )
    short = (gpus > 0) & (gpus < expected) & settled
    certain = short & _stands_out(window, gpus, expected, short, most) if short.any() else short
    cases: tuple[tuple[str, Severity, Bools, str], ...] = (
        ("gpus", "critical", certain, "find the missing GPU with lspci, and reseat or replace it."),
        ("few gpus", "warning", short & ~certain, "check its profile, and then its GPUs."),
    )
    for signal, severity, bad, advice in cases:
        yield Condition(
            signal=signal,
            kind="node.misconfigured",
            severity=severity,
            bad=bad,
            known=judged & (gpus > 0),
            summary="{device} has {gpus} of the {expected} GPUs in its profile",
            advice=advice,
            plain=None if window.live else gpus == ever,
            evidence={"gpus": gpus, "expected": expected},
        )


def _stands_out(window: Window, gpus: Floats, expected: Floats, short: Bools, most: Bools) -> Bools:
    """Where the node is at fault: its rack shows that the profile is right, or cannot tell."""
    racks = np.array([window.table.places[slot].rack for slot in window.slots.tolist()])
    stands_out = np.zeros(window.shape, bool)
    for column in np.flatnonzero(short.any(axis=0)).tolist():
        peers = (racks == racks[column]) & (expected == expected[column]) & bool(racks[column])
        complete = (gpus[:, peers] >= expected[column]).any(axis=1)
        alike = (gpus[:, peers] == gpus[:, [column]]).sum(axis=1) >= _CROWD
        stands_out[:, column] = complete | (most[:, column] & ~alike)
    return stands_out


class VersionSettings(HoldSettings):
    """The time that a rolling upgrade is given."""

    for_s: float = hold(86_400)


def _versions(window: Window) -> Iterator[Condition]:
    census, owners = window.census, window.table
    if not (census.identities.drivers or census.identities.firmware):
        return
    for what, odd in census.odd_versions.items():
        number = np.zeros(len(owners.names), np.int64)
        for place, node in enumerate(odd, 1):
            number[owners.slot_of[node]] = place
        numbers = number[None, window.at].repeat(window.shape[0], axis=0)
        yield Condition(
            signal=what,
            kind="node.misconfigured",
            severity="warning",
            bad=numbers > 0,
            known=window.heard,
            summary=f"{{device}} has {what} {{versions}}",
            advice="bring it into line.",
            words={"versions": (numbers, ("", *odd.values()))},
        )


RULES = (
    SampleRule("node.inventory", InventorySettings, {OWNERS: ()}, _inventory),
    SampleRule("node.versions", VersionSettings, {OWNERS: ()}, _versions),
)
