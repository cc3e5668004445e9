"""Cards: from the store, through the API and the trends worker."""

import csv
import io
import json
import zipfile
from contextlib import closing
from dataclasses import replace
from types import SimpleNamespace

import pytest
from fastapi import FastAPI
from fastapi.testclient import TestClient

from rackwatch.api import cards as card_routes
from rackwatch.api import operations as operation_routes
from rackwatch.api.errors import REFUSALS, handle_refusal
from rackwatch.control.controller import Controller
from rackwatch.core.commands import Command, Receipt
from rackwatch.core.decisions import Decision, decode_control
from rackwatch.core.holds import Hold
from rackwatch.core.records import Event, Gpu, Inventory
from rackwatch.core.repairs import Mending, Repair
from rackwatch.core.settings.site import Site
from rackwatch.core.topology import Topology
from rackwatch.models.trends.card_records import FLAGS
from rackwatch.pipeline.log.sqlite import SqliteLog
from rackwatch.pipeline.store import cards, operations
from rackwatch.pipeline.workers import trends
from rackwatch.traces import bundle, card_text
from tests.support.histories import card, fault
from tests.support.stores import DAY, HOUR, MINUTE, T0, block, emptied, running_store

OLD, NEW = "n1/gpu0", "n2/gpu1"
NAN = float("nan")


@pytest.fixture(scope="module")
def opened(tmp_path_factory):
    with running_store("embedded", tmp_path_factory.mktemp("store")) as store:
        yield store


@pytest.fixture
def store(opened):
    return emptied(opened)


def record(store, command):
    revision = store.database.next_revision("audit")
    receipt = Receipt(command, command.at_ms, "done", "", revision)
    operations.write(store.database, [Decision(receipts=[receipt])])
    return receipt


def mark(store, verb, target, at_ms, why=""):
    record(store, Command(verb, "ann", target, why, at_ms=at_ms))


def read(store):
    return {each.name: each.to_dict() for each in cards.read(store.database, T0 + DAY).records}


def api(store):
    commands = SimpleNamespace(submit=lambda command: record(store, command))
    service = SimpleNamespace(store=store, commands=commands)
    app = FastAPI(exception_handlers=dict.fromkeys(REFUSALS, handle_refusal))
    app.include_router(card_routes.routes(service))
    app.include_router(operation_routes.routes(service))

    async def signed_in(scope, receive, send):
        await app(scope | {"user": "ann"}, receive, send)

    return TestClient(signed_in)


def test_the_criteria_are_met_not_met_or_not_known_and_outlive_the_samples(store):
    flags = {"a": (0, 0), "b": (1, 0), "c": (0, 1), "d": (0, NAN), "e": (NAN, NAN), "f": (0, 0)}
    store.write([card(T0 - DAY, f"{name}/gpu0", name) for name in flags])
    store.write([block(FLAGS, [(f"{name}/gpu0", T0, *own) for name, own in flags.items()])])
    store.write([Event(T0, "f/gpu0", "xid.64"), Event(T0, "a/gpu0", "xid.63")])
    expected = {
        "GPU-b": (True, "the remap-failure flag is set"),
        "GPU-c": (True, "the SRAM threshold flag is set"),
        "GPU-f": (True, "Xid 64 told of a failed row remap"),
        "GPU-a": (False, "both flags were clear when they were last read"),
        "GPU-d": (None, "no source has given the SRAM threshold flag"),
        "GPU-e": (None, "no source has given the remap-failure flag or the SRAM threshold flag"),
    }
    cards.keep_readings(store.database, cards.read(store.database, T0))
    store.write([card(T0 + HOUR, "b/gpu0", "g")])
    mark(store, "return_card", "GPU-c", T0 + HOUR)
    mark(store, "keep_card", "GPU-c", T0 + 2 * HOUR)  # It undoes a slip, and mends nothing.
    store.expire(T0 + 900 * DAY, T0 + 900 * DAY)
    found = read(store)
    assert api(store).get("/api/v1/cards/sb").json() == found["GPU-b"]
    assert found.pop("GPU-g")["meets_criteria"] is None
    assert [(n, (e["meets_criteria"], e["reason"])) for n, e in found.items()] == [
        *expected.items()
    ]
    assert (found["GPU-b"]["device"], found["GPU-c"]["returned"]) == (None, None)


def repaired(name, device, at_ms, **more):
    repair = Repair("reboot", "mended", at_ms, "gpu.lost", (device,), at_ms + HOUR, **more)
    mending = Mending(repairs=(repair, Repair("reset", "planned", at_ms)), evidence=f"/in/{name}")
    return Hold(name, device[:2], "node", (device[:2],), at_ms, "", mending=mending)


def test_faults_and_repairs_stay_with_the_card_and_go_into_its_bundle(store, tmp_path):
    moved_ms = T0 - 4 * DAY
    store.write([card(T0 - 9 * DAY, OLD, "a"), card(moved_ms, OLD, "b"), card(moved_ms, NEW, "a")])
    own = [fault(T0 - 8 * DAY, OLD, jobs=("secret",)), fault(T0 - DAY, NEW)]
    others = [fault(T0 - 2 * DAY, OLD), alarm := fault(T0, NEW)]
    store.write_decisions([*own, *others], [])
    record(store, Command("verdict", "ann", alarm.id, real=False))
    holds = [
        repaired("h1", OLD, T0 - 8 * DAY),
        repaired("h2", OLD, T0 - 2 * DAY),
        repaired("swap", OLD, moved_ms - MINUTE, by_hand=True),
    ]
    operations.write(store.database, [Decision(holds={each.id: each for each in holds})])
    mark(store, "return_card", "GPU-a", T0, "=1+1")
    found = read(store)
    assert {name: [each["hold"] for each in own["repairs"]] for name, own in found.items()} == {
        "GPU-a": ["h1"],
        "GPU-b": ["h2"],
    }
    [_, row] = csv.DictReader(io.StringIO(card_text.as_csv(found.values())))
    assert (row["serial"], row["faults"], row["slots"]) == ("Sa", "2", f"{OLD} {NEW}")
    assert (row["returned_why"], row["meets_criteria"]) == ("'=1+1", "not known")

    incidents = [(each.to_dict(), store.evidence(each.id, Topology(Site()))) for each in own]
    bundle.write_card(found["GPU-a"], incidents, tmp_path / "a.zip")
    with zipfile.ZipFile(tmp_path / "a.zip") as archive:
        files = {name: archive.read(name) for name in archive.namelist()}
    packed = [json.loads(text) for name, text in files.items() if name.endswith("/bundle.json")]
    assert [(each["gpus"][0]["device"], each["gpus"][0]["serial"]) for each in packed] == [
        (OLD, "Sa"),
        (NEW, "Sa"),
    ]
    assert b"nvidia-bug-report\n  /in/h1" in files["summary.txt"]
    assert not any(word in text for text in files.values() for word in (b"secret", b'"ann"'))


def test_the_api_settles_one_name_and_refuses_an_unknown_or_ambiguous_card(store):
    twins = (Gpu(0, uuid="GPU-c", serial="S2"), Gpu(1, uuid="GPU-d", serial="S2"))
    store.write([card(T0, OLD, "a"), Inventory(T0, "n2", twins)])
    store.write_decisions([fault(T0, "n3/gpu0")], [])
    client = api(store)

    def give(verb, target):
        answer = client.post("/api/v1/commands", json={"verb": verb, "target": target})
        return answer.status_code, answer.json().get("target") or answer.json()["error"]

    def listed(**parameters):
        page = client.get("/api/v1/cards", params=parameters).json()
        rest = listed(**parameters | {"cursor": page["next"]}) if page["next"] else []
        return [each["card"] for each in page["items"]] + rest

    assert give("keep_card", "gpu-A") == give("return_card", "sA") == (200, "GPU-a")
    assert give("return_card", "n3/gpu0")[0] == client.get("/api/v1/cards/x").status_code == 404
    assert give("return_card", "s2") == (
        400,
        "2 GPUs have the serial 's2'; give one's UUID: GPU-c in n2/gpu0, GPU-d in n2/gpu1",
    )
    assert client.get("/api/v1/cards/A").json()["returned"]["who"] == "ann"
    assert len(client.get("/api/v1/cards/n3/gpu0").json()["faults"]) == 1
    assert (listed(), listed(node="n2")) == (["n3/gpu0", "GPU-a"], ["GPU-c", "GPU-d"])
    assert listed(all=True, limit=3) == ["n3/gpu0", "GPU-a", "GPU-c", "GPU-d"]


@pytest.mark.parametrize("past", ["was marked as returned", "Xid 64 told"])
def test_a_bad_card_in_another_node_is_a_ticket_until_a_person_clears_it(
    store, tmp_path, monkeypatch, past
):
    monkeypatch.setattr(trends, "_POLL_S", 0)
    now_ms, controller = T0, Controller(Site())
    store.write([card(T0 - DAY, OLD, "a"), card(T0 - DAY, "n3/gpu0", "good")])
    if "Xid" in past:
        store.write([Event(T0 - HOUR, OLD, "xid.64")])
    else:
        mark(store, "return_card", "GPU-a", T0 - HOUR)

    def open_after_a_while():
        nonlocal now_ms
        now_ms += 20_000
        worker.step()
        records = reader.poll(0).get(0, [])
        controller.apply([decode_control(each.value) for each in records], now_ms)
        controller.apply([], now_ms + 19_000)
        return list(controller.state.open.values())

    with closing(SqliteLog(tmp_path)) as log, closing(log.reader("control", "test")) as reader:
        worker = trends.TrendsWorker(log, store, Site, lambda: now_ms)
        assert open_after_a_while() == []
        store.write([card(now_ms, NEW, "a"), card(now_ms, "n4/gpu0", "good")])
        [ticket] = open_after_a_while()
        assert (ticket.kind, ticket.target) == ("node.repeat_offender", NEW)
        assert ticket.severity == "warning"
        assert f"was in {OLD}, and " in ticket.summary
        assert past in ticket.summary
        assert [name for name, each in read(store).items() if each["turned_up"]] == ["GPU-a"]
        mark(store, "keep_card", "GPU-a", now_ms)
        assert open_after_a_while() == []
    assert read(store)["GPU-a"]["meets_criteria"] is None


def test_a_bad_card_whose_index_changes_has_not_moved(store):
    gpu = Gpu(3, "0000:19:00", "GPU-a")
    store.write([Inventory(T0, "n1", (gpu,)), Event(T0 + 1, "n1/gpu3", "xid.64")])
    store.write([Inventory(T0 + HOUR, "n1", (replace(gpu, index=2),))])
    found = read(store)["GPU-a"]
    assert (found["device"], found["meets_criteria"], found["turned_up"]) == (
        "n1/gpu2",
        True,
        False,
    )
