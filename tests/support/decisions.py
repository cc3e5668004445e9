"""Stores what the real controller decides in a replay, as the service's history writer would."""

from unittest import mock

from rackwatch.control.state import State
from rackwatch.pipeline.store import operations
from rackwatch.traces.replay import replay_items


def store_replay(store, items, site):
    decisions, take_changes = [], State.take_changes

    def keep(state):
        if decision := take_changes(state):
            decisions.append(decision)
        return decision

    with mock.patch.object(State, "take_changes", keep):
        report = replay_items(items, site)
    store.write_decisions(
        [each for decision in decisions for each in decision.incidents.values()],
        [each for decision in decisions for each in decision.actions.values()],
    )
    operations.write(store.database, decisions)
    return report
