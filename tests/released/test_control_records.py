"""The first release's control log, and its controller's snapshot."""

from collections import Counter

from rackwatch.control.state import State
from rackwatch.core.decisions import Decision, decode_control
from tests.released.frozen import as_json, body_of_control_record, cut_to, unzipped

RECORDS = unzipped("control/records.gz").splitlines()
MIDWAY, AT_THE_END = unzipped("control/snapshots.gz").splitlines()


def test_every_field_of_every_type_of_record_is_read():
    types = Counter(type(decode_control(line)).__name__ for line in RECORDS)
    assert types == {"Command": 9, "Decision": 27, "Finding": 8, "Pulse": 20, "Renewal": 2}
    for line in (*RECORDS, MIDWAY, AT_THE_END):
        written = body_of_control_record(line)
        assert cut_to(written, as_json(decode_control(line))) == written


def test_a_snapshot_and_the_later_decisions_rebuild_the_state_that_the_release_had():
    state, snapshot = State(), decode_control(MIDWAY)
    state.recover(snapshot)
    assert sorted(state.holds) == ["n1", "n2", "n3", "n9"]
    for record in map(decode_control, RECORDS[snapshot.next_offset :]):
        if isinstance(record, Decision):
            state.recover(record)
    holds = {target: hold.state for target, hold in state.holds.items()}
    assert holds == {"n1": "held", "n2": "waiting", "n5": "waiting", "n9": "held"}
    rebuilt, expected = as_json(state.snapshot()), as_json(decode_control(AT_THE_END))
    # These two follow the log and the clock, whether or not anything is decided.
    unrecorded = {"at_ms": 0, "next_offset": 0}
    assert rebuilt | unrecorded == expected | unrecorded
