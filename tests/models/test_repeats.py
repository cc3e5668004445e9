from rackwatch.core.records import CLEARED, Event, Gpu, Inventory
from rackwatch.core.settings.site import Site
from rackwatch.models.engine import checkpoint, repeats
from rackwatch.models.engine.runtime import Runtime

HOUR_MS = 3_600_000


def is_suspect(runtime, hour, device="n1/gpu0"):
    details = {"unit": "GPC 1, TPC 2", "pid": str(hour)}
    findings = runtime.add_record(Event(hour * HOUR_MS, device, "xid.13", details=details))
    return any(finding.severity == "warning" for finding in findings)


def after_two():
    runtime = Runtime(Site())
    runtime.add_record(Inventory(0, "n1", (Gpu(0, uuid="GPU-a"),)))
    assert not any(is_suspect(runtime, hour) for hour in (1, 2, 2, 1))  # Each is delivered twice.
    return runtime


def test_the_count_outlives_a_checkpoint():
    state, _ = checkpoint.restore(checkpoint.dump(after_two().state, 0))
    assert is_suspect(Runtime(Site(), state), 3)


def test_a_clear_or_a_new_card_starts_the_count_again():
    new_card = Inventory(2 * HOUR_MS + 1, "n1", (Gpu(0, uuid="GPU-b"),))
    for news in (Event(2 * HOUR_MS + 1, "n1", CLEARED), new_card):
        runtime = after_two()
        runtime.add_record(news)
        assert [is_suspect(runtime, hour) for hour in (3, 4, 5)] == [False, False, True]


def test_the_processes_of_one_job_count_once():
    runtime = Runtime(Site())
    runtime.add_record(Inventory(0, "n1", jobs={0: ("slurm:1",)}))
    assert not any(is_suspect(runtime, hour) for hour in range(1, 6))


def test_memory_is_bounded(monkeypatch):
    monkeypatch.setattr(repeats, "MAX_KEYS", 3)
    runtime = Runtime(Site())
    for hour in range(100):
        is_suspect(runtime, hour)
        is_suspect(runtime, hour, f"n{hour}/gpu1")
    bursts = runtime.state.repeats.bursts
    assert (len(bursts), len(bursts["xid.13 n1/gpu0"])) == (3, repeats.MAX_BURSTS)
