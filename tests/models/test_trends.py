from dataclasses import replace

import numpy as np
import pytest

from rackwatch.core.errors import InputError
from rackwatch.core.findings import Place
from rackwatch.core.records import Event, Gpu, Inventory, from_json, to_json
from rackwatch.core.settings.history import HistorySettings
from rackwatch.core.settings.site import Site
from rackwatch.core.topology import Topology
from rackwatch.models.trends.cards import Cards
from rackwatch.models.trends.days import DAY_MS
from rackwatch.models.trends.drift import DriftSettings, drifting
from rackwatch.models.trends.faults import hardware_faults
from rackwatch.models.trends.features import FEATURES
from rackwatch.models.trends.history import FleetHistory
from rackwatch.models.trends.offenders import OffenderSettings, repeat_offenders
from rackwatch.models.trends.training import train
from rackwatch.models.trends.watch import RULE_OF_THUMB, Model, rank
from tests.support.histories import History, card, fault

NOW_MS = 100 * DAY_MS
GPU = "n1/gpu0"


def ago(days):
    return NOW_MS - round(days * DAY_MS)


def offenders(incidents, inventories=()):
    cards = Cards(inventories)
    faults = hardware_faults(incidents, cards)
    found = repeat_offenders(
        FleetHistory(NOW_MS, cards, None, faults), lambda _: OffenderSettings()
    )
    return {remark.target: remark for remark in found}


def test_three_faults_name_the_card_or_else_the_node():
    [remark] = offenders([fault(ago(day), GPU) for day in (1, 5, 9)]).values()
    assert remark.summary == (
        "The card in n1/gpu0 has had 3 separate hardware incidents in 30 days (3 gpu.lost), "
        "against a limit of 2; replace the card."
    )
    mixed = [fault(ago(1), GPU), fault(ago(5), "n1/gpu1"), fault(ago(9), "n1/mlx5_0", "link.down")]
    assert list(offenders(mixed)) == ["n1"]


@pytest.mark.parametrize(
    "third",
    [
        fault(ago(31), GPU),
        fault(ago(1.02), GPU),
        fault(ago(9), GPU, resolved_ms=ago(5.01)),
        fault(ago(9), GPU, shadow=True),
        fault(ago(9), GPU, merged_into="pump"),
        fault(ago(9), GPU, place=Place(rack="r1")),
        fault(ago(9), GPU, "gpu.application_error"),
        fault(ago(9), GPU, "gpu.thermal_throttle", "warning"),
        fault(ago(9), GPU, "node.repeat_offender"),
    ],
    ids=["old", "burst", "relapse", "shadow", "merged", "rack", "job", "warm", "itself"],
)
def test_what_is_not_a_separate_hardware_incident(third):
    assert offenders([fault(ago(1), GPU), fault(ago(5), GPU), third]) == {}


def test_history_follows_a_card_and_leaves_its_old_slot():
    by_address = Inventory(0, "n1", (Gpu(0, "0000:19:00"),))
    moves = [by_address, card(1, GPU, "a"), card(ago(4), GPU, "b"), card(ago(3), "n2/gpu3", "a")]
    early = [fault(ago(9), "n1/0000:19:00"), fault(ago(5), GPU)]
    found = offenders([*early, fault(ago(1), "n2/gpu3")], moves)
    assert {target: each.evidence["serial"] for target, each in found.items()} == {"n2/gpu3": "Sa"}
    assert offenders([*early, fault(ago(7), GPU)], moves[:3]) == {}  # It has left the site.
    assert list(offenders([*early, fault(ago(1), GPU)], moves)) == ["n1"]  # Two cards, one slot.


def drifted(history):
    days = history.days()
    past = FleetHistory(NOW_MS, days.cards, days, [])
    return {each.target: each for each in drifting(past, lambda _: DriftSettings())}


def test_jobs_coolant_flow_and_repairs_of_neighbours_are_not_drift():
    history = History(nodes=250, days=40)
    history.resistance[20:] *= 1.3  # Weaker flow.
    history.power_w[10:, 0:400:4] *= 0.6  # An uneven job.
    history.power_w[30:, 401::4] = np.nan
    history.resistance[:15, 2::4] *= 1.3
    assert drifted(history) == {}


def test_slow_drift_is_named_with_the_days_left():
    history = History(days=30)
    history.power_w[-3:] = 650
    history.inlet_c[-3:] = 27
    history.resistance[10:, 5] *= 1 + 0.015 * np.arange(1, 21)
    [remark] = drifted(history).values()
    assert (remark.target, remark.kind) == ("n2/gpu1", "gpu.cooling_degraded")
    assert remark.evidence["loss_pct"] == pytest.approx(30, abs=3)
    c_per_day = 0.015 * history.resistance[0, 5] * 650
    true_days = (87 - history.temperature_c[-1, 5]) / c_per_day
    assert remark.evidence["days_left"] == pytest.approx(true_days, rel=0.25)


def test_a_step_has_no_forecast_and_a_repair_or_a_new_card_ends_it():
    history = History()
    history.resistance[-1:, 0] *= 1.25
    assert drifted(history) == {}  # One day is not enough.
    history.resistance[-4:-1, 0] *= 1.25
    assert "days_left" not in drifted(history)[GPU].evidence
    history.inventories = [card(0, GPU, "a"), card(history.ms(16), GPU, "b")]
    assert drifted(history) == {}
    history.inventories = []
    history.resistance[-1, 0] /= 1.25
    assert drifted(history) == {}


def test_features_never_see_the_future():
    past, future = History(days=30), History(days=30)
    future.resistance[20:, 0] *= 2
    for column in future.columns.values():
        column[20:] += 5
    future.inventories = [card(0, GPU, "a"), card(future.ms(22), GPU, "b")]
    # It opened as a note on day 18, and was found to be grave on day 20.
    future.incidents = [replace(fault(future.ms(20.1), GPU), opened_ms=future.ms(18))]
    fleet = future.fleet([Event(future.ms(20), GPU, "xid.79")])
    assert (fleet.features(19) == past.fleet().features(19)).all()
    assert fleet.in_service(19).all()
    assert [fleet.failures(day, 7)[0] >= 0 for day in (12, 13, 19, 20)] == [0, 1, 1, 0]


def test_counts_follow_the_card_and_ignore_application_errors():
    history = History()
    history.inventories = [card(0, GPU, "a"), card(0, "n2/gpu0", "b")]
    history.inventories += [card(history.ms(15), GPU, "c"), card(history.ms(16), "n2/gpu0", "a")]
    history.columns["remaps"][12, 0] = 3
    xids = [Event(history.ms(12), GPU, code) for code in ("xid.63", "xid.13")]
    ranked = rank(history.fleet(xids), RULE_OF_THUMB, 20, Topology(Site()), 0)
    first = ranked.items[0]
    assert (first.device, first.serial, first.risk) == ("n2/gpu0", "Sa", None)
    assert first.reasons[:2] == ("remapped rows in 14 days: 3", "hardware Xids in 14 days: 1")
    assert GPU not in [item.device for item in ranked.items if "remap" in str(item.reasons)]


def test_a_model_learns_the_sites_own_warning_sign_and_explains_it():
    history = History(nodes=100, days=80).with_faults(120, warned=0.7)
    result = train(history.fleet(), HistorySettings(), 0)
    ours, theirs = (result.scores[name].average_precision for name in ("model", "rule_of_thumb"))
    assert ours > 5 * max(theirs, result.chance)
    model = from_json(Model, to_json(result.model))
    assert model == result.model
    assert set(model.weights) == {feature.name for feature in FEATURES}
    history.columns["nvlink_errors"][-2:, 7] = 5000
    first = rank(history.fleet(), model, 20, Topology(Site()), 0).items[0]
    assert (first.device, first.reasons[0]) == ("n2/gpu3", "NVLink errors in 2 days: 10,000")
    assert first.risk > 0.5
    with pytest.raises(InputError, match="version"):
        from_json(Model, to_json(model).replace(b'"version":1', b'"version":2'))


@pytest.mark.parametrize(
    ("days", "faults", "verdict"),
    [(80, 120, "did not beat"), (80, 12, "Too few faults"), (6, 0, "Too few faults")],
)
def test_nothing_is_saved_when_there_is_nothing_to_learn(days, faults, verdict):
    history = History(nodes=100, days=days).with_faults(faults, warned=0)
    result = train(history.fleet(), HistorySettings(), 0)
    assert (result.model, verdict in result.verdict) == (None, True)
