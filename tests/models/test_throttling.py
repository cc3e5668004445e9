"""A thermal flag that a slow source catches only now and then."""

import pytest

from tests.support.scenes import Scene, found, second

GPU = "n1/gpu0"


def flagged(every_s, temperature_c, end_s=1500):
    rules = {name: {"mode": "off"} for name in ("gpu.overheating", "gpu.cooling_degraded")}
    scene = Scene(nodes=1, seconds=1500, interval_s=30, rules=rules)
    scene.set(GPU, 300, temperature_c=lambda s: temperature_c + s % 60 / 30)
    return scene.set(GPU, 300, end_s, clock_event_reasons=lambda s: 0x20 * (s % every_s == 0))


def test_a_hot_gpu_that_is_flagged_in_one_reading_of_four_is_one_incident():
    [incident] = flagged(120, 86).replay().incidents
    assert (incident.kind, incident.resolved_ms) == ("gpu.thermal_throttle", None)


@pytest.mark.parametrize(("every_s", "temperature_c"), [(120, 70), (450, 86)])
def test_blips_are_no_throttling_if_the_gpu_is_cool_or_they_are_rare(every_s, temperature_c):
    assert found(flagged(every_s, temperature_c).replay()) == []


def test_it_ends_when_the_flag_stays_away_though_the_gpu_is_still_warm():
    [incident] = flagged(120, 84, end_s=800).replay().incidents
    assert 1080 < second(incident.resolved_ms) < 1200
