import random
from dataclasses import replace

import pytest

from rackwatch.core.findings import Place
from rackwatch.core.job_history import job_in, stints_in
from rackwatch.core.jobs import EVERY_GPU
from rackwatch.core.records import Allocation, Gpu, Inventory
from rackwatch.core.settings.site import Site
from rackwatch.core.times import to_iso
from rackwatch.pipeline.store import place_history
from rackwatch.pipeline.workers.trends import run_trends
from tests.support.histories import fault
from tests.support.stores import DAY, HOUR, MINUTE, T0

A = ("slurm:7",)
RUN = Allocation("slurm:7", T0, (0,), user="ada")


def at(minute):
    return to_iso(T0 + minute * MINUTE)


def told(minute, node, jobs, **more):
    return Inventory(T0 + minute * MINUTE, node, jobs=jobs, **more)


def listed(minute, node, *runs):
    return Inventory(T0 + minute * MINUTE, node, allocations=runs)


def stays(job):
    return [(each["gpu"], each["started_at"], each["ended_at"]) for each in job["gpus"]]


def test_a_job_is_where_its_nodes_said_for_as_long_as_they_said_so(store):
    said = [told(minute, "n2", {0: A, 1: A}, gpus=(Gpu(0),)) for minute in (1, 2, 3)]
    said += [told(4, "n2", {0: A}), told(2, "n10", {5: A}), told(9, "n10", {5: ("slurm:8",)})]
    store.write(said + said)

    job = store.job("7").to_dict()

    assert (job["id"], job["nodes"], job["state"]) == ("slurm:7", ["n10", "n2"], "running")
    assert stays(job) == [
        ("n10/gpu5", at(2), at(9)),
        ("n2/gpu0", at(1), None),
        ("n2/gpu1", at(1), at(4)),
    ]
    store.write([told(30, "n2", {})])
    job = store.job("slurm:7").to_dict()
    assert (job["state"], job["started_at"], job["ended_at"]) == ("ended", at(1), at(30))
    assert store.job("slurm:70") is None


def test_a_job_ends_however_long_after_its_last_mention(store):
    start, end = T0 - 120 * DAY, T0 - 10 * DAY
    told = ((start, {0: ("pod:long",)}), (end, {}))
    store.write([Inventory(at, "n1", jobs=jobs, jobs_cover=(0,)) for at, jobs in told])
    assert store.job("pod:long").span_ms == (start, end)
    [stint] = place_history.stints(store.database, ["n1"], end - HOUR, end + HOUR, 10)
    assert (stint.job, stint.start_ms, stint.end_ms) == ("pod:long", start, end)


def test_passing_over_repeats_changes_nothing_when_a_nodes_sources_mix(store):
    chance, reports = random.Random(5), {}
    for node in (f"n{number}" for number in range(12)):
        at_ms, reports[node] = T0, []
        for _ in range(25):
            at_ms += chance.choice((MINUTE, 3 * MINUTE, 2 * HOUR))
            cover = chance.choice(((), (), (0,), (1,)))
            jobs = dict.fromkeys(cover or (0, 1), (f"job:{node}",)) if chance.random() < 0.3 else {}
            reports[node].append(Inventory(at_ms, node, jobs=jobs, jobs_cover=cover))
    store.write([each for own in reports.values() for each in own])
    for node, own in reports.items():
        assert store.job(f"job:{node}") == job_in(f"job:{node}", own)
        assert place_history.stints(store.database, [node], T0, T0 + 3 * DAY, 99) == stints_in(own)


@pytest.mark.parametrize("gaps_ms", [(0, MINUTE, 7 * MINUTE), (MINUTE, 5 * DAY, 40 * DAY)])
def test_the_store_gives_what_all_the_reports_would(store, gaps_ms):
    """A node may go back to an earlier word within an hour, or say nothing for months."""
    chance, reports = random.Random(7), {}
    for node in (f"n{number}" for number in range(8)):
        at_ms, reports[node], job = T0 - 200 * DAY, [], f"job:{node}"
        for _ in range(25 if 0 in gaps_ms else 6):
            at_ms += chance.choice(gaps_ms) + 1
            names = chance.choice(((), (job,), (job,), ("job:other",)))
            if node < "n2":
                runs = tuple(Allocation(each, T0 - 200 * DAY, (0,)) for each in names)
                reports[node].append(Inventory(at_ms, node, allocations=runs))
            else:
                reports[node].append(Inventory(at_ms, node, jobs={0: names} if names else {}))
    store.write([each for own in reports.values() for each in own])
    for node, own in reports.items():
        assert store.job(f"job:{node}") == job_in(f"job:{node}", own)
        start_ms = own[-1].time_ms - MINUTE // 2
        due = [each for each in stints_in(own) if (each.end_ms or start_ms) >= start_ms]
        assert place_history.stints(store.database, [node], start_ms, T0 + 99 * DAY, 99) == due


def count_rows_read(store, monkeypatch):
    """Gives a list, which gains an entry for each query from now on."""
    rows, read = store.database.rows, []

    def counted(sql, **given):
        read.extend(count for _, _, _, count, _ in rows(f"EXPLAIN ESTIMATE {sql}", **given))
        return rows(sql, **given)

    monkeypatch.setattr(store.database, "rows", counted)
    return read


def test_a_job_is_found_without_reading_its_repeats(store, monkeypatch):
    store.write([Inventory(T0 + 1000 * second, "n1", jobs={0: A}) for second in range(9000)])
    read = count_rows_read(store, monkeypatch)
    assert store.job("slurm:7").span_ms == (T0, None)
    assert 0 < sum(read[1:]) < 100  # The first query only looks for the name in listings.


def test_a_nodes_jobs_are_read_no_further_back_than_they_began(store, monkeypatch):
    days = range(-30, 1)
    store.write([Inventory(T0 + day * DAY, "n1", jobs={0: A} if day > -3 else {}) for day in days])
    read = count_rows_read(store, monkeypatch)
    [stint] = place_history.stints(store.database, ["n1"], T0 + HOUR, T0 + 2 * HOUR, 10)
    assert (stint.start_ms, stint.end_ms) == (T0 - 2 * DAY, None)
    assert 0 < sum(read) < 12


def test_a_requeued_job_has_the_state_of_its_last_run(store):
    crashed = replace(RUN, state="node_failed", end_ms=T0 + 2 * MINUTE)
    again = replace(RUN, start_ms=T0 + 5 * MINUTE)
    done = replace(again, state="completed", end_ms=T0 + 8 * MINUTE)
    store.write([listed(1, "n1", RUN), listed(2, "n1", crashed), listed(6, "n2", again)])
    store.write([listed(9, "n2", done), listed(60, "n2")])

    job = store.job("slurm:7").to_dict()

    assert (job["state"], job["started_at"], job["ended_at"]) == ("completed", at(0), at(8))
    assert [(run["node"], run["state"]) for run in job["runs"]] == [
        ("n1", "node_failed"),
        ("n2", "completed"),
    ]


def test_history_gives_each_report_once_and_those_that_stood_at_its_start(store):
    old = [told(0, "n1", {0: A}, driver="570"), listed(1, "n1", RUN)]
    old.append(told(2, "n1", {1: A}, jobs_cover=(1,)))
    new = [told(11, "n1", {}, driver="570"), listed(12, "n1")]
    store.write(old + new)
    assert list(store.history(T0 + 10 * MINUTE, T0 + HOUR)) == old + new


def test_jobs_expire_with_the_rollups(store):
    store.write([listed(9, "n1", replace(RUN, state="failed", end_ms=T0 + MINUTE))])
    store.expire(T0 + 3 * DAY, T0)
    assert store.job("slurm:7").state == "failed"
    store.expire(T0 + 3 * DAY, T0 + 2 * DAY)
    assert store.job("slurm:7") is None
    assert store.database.rows("SELECT count() FROM job_ends") == [(0,)]


def test_incidents_by_node_and_by_job(store):
    store.write([listed(0, "n1", Allocation("job:ml/t", T0, (EVERY_GPU,), ("pod:ml/w0",)))])
    of_a_rack = fault(T0, "r1", place=Place(rack="r1"), members=("n1/gpu2", "n2/gpu0"), jobs=A)
    early = fault(T0 + 1, "n1/gpu0", jobs=("pod:ml/w0",))
    hung = fault(T0 + 2, "job:ml/t", "job.hung", place=Place())
    store.write_decisions([of_a_rack, early, hung, fault(T0 + 3, "n10/gpu0")], [])

    assert store.incidents(node="n1").items == [early, of_a_rack]
    assert store.incidents(job="job:ml/t").items == [hung, early]
    assert store.incidents(job="7").items == store.incidents(node="n2").items == [of_a_rack]
    assert store.incidents(node="n2", job="job:ml/t").items == []
    assert store.incidents(node="n'1", job="' OR 1").items == []


def test_stored_ends_make_a_repeat_offender(store):
    def end(number, node, state):
        start_ms = T0 + number * HOUR
        run = Allocation(f"slurm:{node}{number}", start_ms, (0,), (), f"user{number % 4}", state)
        return Inventory(start_ms + 9, node, allocations=(replace(run, end_ms=start_ms + 5),))

    states = {"n1": "failed", "n2": "cancelled", "n3": "timed_out", "n4": "completed"}
    store.write([end(number, *each) for number in range(8) for each in states.items()])

    [finding] = run_trends(store, Site(), T0 + DAY).findings()

    assert (finding.kind, finding.target) == ("node.repeat_offender", "n1")
    assert finding.summary.startswith("Jobs of 4 users keep failing on n1: 100% of the time")
