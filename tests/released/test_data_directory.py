"""Today's service on a backup of the first release's data directory.

tests/fixtures/v1/README.md tells what happened in it. Nothing here depends on how long ago.
"""

import base64
import json
import shutil
import tarfile
from collections import Counter
from contextlib import contextmanager

import numpy as np
import pytest

from rackwatch.core.blocks import Block, Schema
from rackwatch.core.records import Event
from rackwatch.core.times import now_ms
from tests.released.frozen import START_MS, V1, as_json, cut_to, decoded
from tests.support.operated import Operated, bearer, secret
from tests.support.receiver import Receiver, Reply
from tests.support.serving import eventually, power, run_rackwatch

ANSWERS = json.loads((V1 / "data/answers.json").read_text())
INCIDENTS = {each["target"]: each["id"] for each in ANSWERS["incidents"]["items"]}
SENT = decoded((V1 / "data/sent.rwt").read_bytes())
CLEARED = Event(
    START_MS + 245_000, "n3", "operator.cleared", "tray replaced", {"who": "on-call (token)"}
)
HOUR_MS = 3_600_000


class Scheduler(Receiver):
    """Starts as the release left it."""

    def __init__(self):
        super().__init__()
        self.nodes = {f"n{i}": {"standing": "in_service"} for i in range(1, 10)}
        self.nodes |= {"n1": {"standing": "ours"}, "n9": {"standing": "ours"}}
        self.nodes["n6"] = {"standing": "theirs", "reason": "firmware"}
        self.answer = self._obey

    def _obey(self, request):
        standing = "ours" if request.json["type"] == "drain" else "in_service"
        for node in request.json.get("nodes", ()):
            self.nodes[node] = {"standing": standing}
        return Reply(200, json.dumps({"nodes": self.nodes}))

    @property
    def orders(self):
        return [(each["type"], *each["nodes"]) for each in self.messages if "nodes" in each]


@contextmanager
def restored(directory):
    with tarfile.open(V1 / "data/data.tar.gz") as backup:
        backup.extraction_filter = getattr(tarfile, "data_filter", None)  # From Python 3.11.4.
        backup.extractall(directory)
    site = shutil.copy(V1 / "data/site.yaml", directory)
    with Scheduler() as scheduler, Receiver() as pager:
        (directory / "scheduler.url").write_text(scheduler.url)
        (directory / "pager.url").write_text(pager.url)
        (directory / "hook.key").write_text(f"whsec_{base64.b64encode(bytes(32)).decode()}")
        (directory / "on-call.token").write_text(secret("on-call"))
        with Operated(directory, "--config", site) as service:
            service.site, service.scheduler, service.pager = site, scheduler, pager
            service.http.headers.update(bearer("on-call"))
            eventually(lambda: scheduler.messages and not service.get("status")["troubles"])
            yield service


@pytest.fixture(scope="module")
def untouched(tmp_path_factory):
    """For the tests that only read."""
    with restored(tmp_path_factory.mktemp("released")) as service:
        eventually(lambda: not service.get("status")["workers"]["detector"]["lag"])
        eventually(lambda: service.get("status")["counters"]["stored_samples"])
        service.settle()
        eventually(lambda: "pending" not in [a["status"] for a in service.get("actions")["items"]])
        yield service


def guards(service, node):
    return [each["guard"] for each in service.get("drains", target=node)["items"]]


def answer(service, route):
    return service.http.get(f"/api/v1/{route}").raise_for_status()


def samples(blocks):
    return Counter(
        (block.schema.source, block.schema.kind, block.devices[place], time_ms, metric, value)
        for block in blocks
        for place, time_ms, row in zip(block.device_index, block.time_ms, block.values, strict=True)
        for metric, value in zip(block.schema.metrics, row, strict=True)
        if not np.isnan(value)
    )


def in_order(records):
    return sorted(json.dumps(as_json(record), sort_keys=True) for record in records)


@pytest.mark.parametrize(
    "route", ["incidents", "incidents?shadow=true", "silences", "mode", "capacity"]
)
def test_the_api_answers_as_the_release_did(untouched, route):
    assert cut_to(ANSWERS[route], answer(untouched, route).json()) == ANSWERS[route]


def test_held_nodes_stay_held_and_waiting_drains_still_wait(untouched):
    drains = untouched.get("drains")["items"]
    assert [(each["target"], each["state"]) for each in drains] == [
        ("n5", "waiting"),
        ("n9", "held"),
        ("n3", "ended"),
        ("n2", "waiting"),
        ("n1", "held"),
    ]
    for old, new in zip(ANSWERS["drains"]["items"], drains, strict=True):
        assert cut_to(old, new) == old
    assert untouched.scheduler.orders == []


def test_the_undelivered_page_is_sent_and_no_other_action_is_repeated(untouched):
    [page] = untouched.pager.messages
    assert (page["event"], page["key"]) == ("trigger", INCIDENTS["n5/gpu0"])
    assert (page["at"], page["jobs"]) == ("2026-01-01T00:04:20.000+00:00", ["job-5"])
    actions = {each["id"]: each for each in untouched.get("actions")["items"]}
    assert len(actions) == len(ANSWERS["actions"]["items"]) == 11
    for old in ANSWERS["actions"]["items"]:
        new = actions[old["id"]]
        assert new["status"] == {"pending": "done"}.get(old["status"], old["status"])
        assert old["status"] != "done" or cut_to(old, new) == old


def test_the_audit_trail_gains_only_the_command_that_had_no_answer(untouched):
    newest, *older = untouched.get("audit")["items"]
    assert cut_to(ANSWERS["audit"]["items"], older) == ANSWERS["audit"]["items"]
    assert (newest["id"], newest["outcome"]) == ("verdict-299-command", "done")
    assert (newest["target"], newest["real"]) == (INCIDENTS["n3/gpu0"], True)


def test_all_the_telemetry_is_there_once_whether_or_not_the_release_had_stored_it(untouched):
    stored = decoded(answer(untouched, "history").content)
    assert samples(stored.blocks) == samples(SENT.blocks)
    assert samples(stored.blocks).total() == 6660
    assert in_order(stored.records) == in_order([*SENT.records, CLEARED])
    watts = [round(600.01 + second / 4, 2) for second in range(0, 300, 5)]
    assert untouched.values("n1/gpu0", "power_w") == watts  # A column under the ALP codec.


def test_old_and_new_rollups_make_one_series(untouched):
    def means():
        return untouched.values("n1/gpu0", "power_w", end="2026-01-01T00:04:59Z", step=60)

    eventually(lambda: len(means()) == 5)
    assert means() == pytest.approx([606.885 + 15 * minute for minute in range(5)])


def test_evidence_that_the_release_copied_is_read_from_its_copy(untouched):
    evidence = decoded(answer(untouched, f"incidents/{INCIDENTS['n1/gpu0']}/evidence").content)
    assert samples(evidence.blocks) == {
        (source, kind, device, time_ms, metric, value): 1
        for source, kind, device, time_ms, metric, value in samples(SENT.blocks)
        if device.split("/")[0] in ("n1", "r1", "cdu1") and time_ms < START_MS + 240_000
    }


def test_nothing_is_set_aside_but_the_frame_that_the_release_refused(untouched):
    refused = {"at": "2026-01-01T00:01:40.000+00:00", "reason": "the frame is cut short"}
    assert untouched.get("status")["set_aside"] == [refused]


def test_the_controller_carries_on_under_the_old_pause_and_silence(tmp_path):
    with restored(tmp_path) as service:
        service.send(*(Event(now_ms(), f"{node}/0000:1a:00", "xid.79") for node in ("n4", "n7")))
        eventually(lambda: guards(service, "n4") + guards(service, "n7") == ["pause", "silence"])
        [found] = service.get("incidents", target="n4/gpu1")["items"]
        # The GPU's name and its job come from the detectors' checkpoint.
        assert (found["kind"], found["jobs"]) == ("gpu.lost", ["job-4"])
        assert service.scheduler.orders == []

        assert service.command("clear", "n1", why="tray replaced").is_success
        service.wait_for_drain("n1", "ended")
        assert service.command("reject", "n5", why="a test card").is_success
        assert service.command("resume").is_success
        service.wait_for_drain("n4", "held")
        service.command("approve", "n2")  # Or it waits a minute for the agents' backlogs.
        service.wait_for_drain("n2", "held")
        assert sorted(service.scheduler.orders) == [
            ("drain", "n2"),
            ("drain", "n4"),
            ("release", "n1"),
        ]

        def pages():
            return [page for page in service.pager.messages if page["event"] != "update"]

        eventually(lambda: len(pages()) >= 3)
        assert sorted((page["event"], page["key"]) for page in pages()) == sorted(
            [
                ("trigger", INCIDENTS["n5/gpu0"]),
                ("trigger", found["id"]),
                ("resolve", INCIDENTS["n1/gpu0"]),
            ]
        )


def test_the_store_takes_new_telemetry_which_the_saved_model_ranks(tmp_path):
    # The last whole hour, which is recent enough even if midnight passes.
    hour_ms = now_ms() // HOUR_MS * HOUR_MS - HOUR_MS
    gpus = [f"n8/gpu{i}" for i in range(2)] + [f"n7/gpu{i}" for i in range(2)]
    errors = Schema("nvml", "gpu", ("nvlink_errors_total",))
    with restored(tmp_path) as service:
        service.send(
            power("n1", [700.5, 701.25], hour_ms + 1000),
            Block.at(hour_ms, errors, gpus, np.zeros((4, 1))),
            Block.at(hour_ms + 600_000, errors, gpus, np.array([[0.0], [500], [0], [0]])),
        )
        eventually(lambda: service.values("n1/gpu0", "power_w")[-3:] == [673.76, 700.5, 701.25])
        assert service.stop() == 0
    result = run_rackwatch(
        "watchlist",
        "--json",
        "--url",
        service.url,
        "--config",
        service.site,
        "--data-dir",
        service.data_dir,
    )
    assert result.returncode == 0, result.stderr
    ranked, model = json.loads(result.stdout), json.loads((V1 / "model.json").read_text())
    assert (ranked["ranked_by"], ranked["horizon_days"]) == ("model of 2026-01-01", 7)
    [item] = ranked["items"]
    assert (item["device"], item["serial"]) == ("n8/gpu1", "1650081")
    weight = model["weights"]["nvlink_errors_2d"] + model["weights"]["nvlink_errors_14d"]
    log_odds = model["intercept"] + weight * np.log1p(500)
    assert item["risk"] == pytest.approx(1 / (1 + np.exp(-log_odds)), abs=1e-4)
