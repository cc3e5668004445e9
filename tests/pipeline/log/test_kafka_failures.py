"""One cluster of real processes under load, through one failure after another.

A GPU falls off the bus before each failure and another during it. Afterwards the store must hold
exactly what Kafka acknowledged, and one incident for each of those GPUs. One node runs the real
agent, and each line of its kernel log must be stored once.
"""

import signal
import subprocess
import sys
import time
from contextlib import ExitStack, closing, contextmanager, suppress
from functools import partial

import numpy as np
import pytest
import yaml

from rackwatch.collectors.kafka_sink import KafkaSink
from rackwatch.core import frames
from rackwatch.core.decisions import Decision, decode_control
from rackwatch.core.errors import InputError, UnavailableError
from rackwatch.core.records import Event
from rackwatch.core.times import now_ms
from rackwatch.core.topology import Topology
from rackwatch.models.registry import load_site
from rackwatch.pipeline.log.kafka import KafkaLog
from rackwatch.pipeline.store import open_store
from tests.pipeline.log import kafka_load
from tests.pipeline.log.kafka_load import FAILING_GPU, FAST_NODE, MINUTE_MS, RACKS
from tests.services.kafka import Cluster
from tests.support.clickhouse_bridge import Bridge
from tests.support.serving import RACKWATCH, Serving, environment, eventually
from tests.support.stores import bridge_settings

PATIENCE_S = 240
SILENT_AFTER_S = 20


def settles(observe, expected):
    """Waits out outages until `observe` gives this, and otherwise fails with what it gave."""
    deadline, seen = time.monotonic() + PATIENCE_S, None
    while time.monotonic() < deadline:
        with suppress(UnavailableError):
            if (seen := observe()) == expected:
                return
        time.sleep(0.4)
    assert seen == expected


class Deployment:
    def __init__(self, directory, stack):
        self.directory, self._stack = directory, stack
        self.cluster = stack.enter_context(Cluster(directory / "kafka", size=3))
        self.bridge = stack.enter_context(Bridge(directory / "store"))
        sections = {
            "kafka": self.cluster.settings(partitions=4, replicas=3, timeout_s=5),
            "store": bridge_settings(self.bridge, directory),
        }
        settings = {k: v.model_dump(mode="json", exclude_unset=True) for k, v in sections.items()}
        settings["racks"] = [{"name": name, "nodes": nodes} for name, nodes in RACKS.items()]
        settings["rules"] = {"node.silent": {"for_s": SILENT_AFTER_S}}
        settings["nodes"] = [{"name": "real", "rules": {"node.silent": {"for_s": PATIENCE_S}}}]
        self.site_file = directory / "site.yaml"
        self.site_file.write_text(yaml.safe_dump(settings))
        site = load_site(self.site_file)
        self.store = stack.enter_context(closing(open_store(site.store, directory)))
        self.log = stack.enter_context(closing(KafkaLog(site.kafka)))
        self.sink = stack.enter_context(closing(KafkaSink(site.kafka, Topology(site).log_key)))
        self.writer = self.serve("writer", "api")
        self.detector = self.serve("detector")
        self.controller = self.serve("controller")
        self.lost = []
        self._spare = [f"{nodes[i]}/gpu0" for i in (0, 1) for nodes in RACKS.values()]
        self.journal = directory / "acknowledged"
        self.journal.touch()
        self.kernel_log = directory / "kmsg"
        self.kernel_log.touch()
        self.logged = 0
        self.start_ms = now_ms()
        self.start_agents()
        stack.callback(self.kill_agents)

    def serve(self, *roles):
        home = self.directory / f"{'-'.join(roles)}-{now_ms()}"
        home.mkdir()
        flags = [f"--role={role}" for role in roles]
        return self._stack.enter_context(Serving(home, "--config", self.site_file, *flags))

    def start_agents(self):
        arguments = kafka_load.__file__, self.site_file, self.journal, str(self.start_ms)
        flags = ["--config", self.site_file, "--to=kafka", "--node=real", "--kmsg", self.kernel_log]
        flags += ["--data-dir", self.directory / "agent"]
        commands = [sys.executable, *arguments], [*RACKWATCH, "collect", *flags]
        self.agents = [subprocess.Popen(command, env=environment()) for command in commands]

    def kill_agents(self):
        for agent in self.agents:
            agent.kill()
            agent.wait()

    def log_an_xid(self):
        self.logged += 1
        with self.kernel_log.open("a") as lines:
            xid = f"NVRM: Xid (PCI:0000:{self.logged:02x}:00): 13, Graphics Exception"
            lines.write(f"4,{self.logged},{self.logged}000000,-;{xid}\n")

    def send(self, *messages):
        settles(lambda: self.sink.send(messages) or "acknowledged", "acknowledged")

    def lose_a_gpu(self):
        self.log_an_xid()
        self.lost.append(self._spare.pop(0))
        self.send(*frames.encode(Event(now_ms(), self.lost[-1], "xid.79")))
        return self.lost[-1]

    def rounds(self):
        return self.journal.stat().st_size

    def carry_on(self):
        """Waits until Kafka has acknowledged what is being measured now."""
        number = (now_ms() - self.start_ms) // kafka_load.ROUND_MS
        eventually(lambda: self.rounds() > number, PATIENCE_S)

    def incidents(self, *kinds):
        found = self.store.incidents(1000).items
        return sorted(each.target for each in found if each.kind in kinds)

    def check(self):
        rounds = self.rounds()
        _, power = kafka_load.storable(self.start_ms, rounds)
        sql = f"SELECT count(), sum(power_w) FROM gpu_samples FINAL WHERE energy_j_total < {rounds}"
        settles(lambda: tuple(self.store.database.rows(sql)[0]), (len(power), power.sum()))
        xids = "SELECT sum(count) FROM events FINAL WHERE owner = 'real' AND code = 'xid.13'"
        settles(lambda: self.store.database.rows(xids)[0][0], self.logged)
        faults = "gpu.lost", "gpu.memory_failing"
        settles(lambda: self.incidents(*faults), sorted([FAILING_GPU, *self.lost]))
        assert self.incidents("node.silent") == []

    @contextmanager
    def failure(self):
        self.lose_a_gpu()
        yield
        self.carry_on()
        self.check()


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    with ExitStack() as stack:
        deployment = Deployment(tmp_path_factory.mktemp("failures"), stack)
        deployment.carry_on()
        yield deployment


def metric(serving, name):
    lines = serving.http.get("/metrics").text.splitlines()
    return next((float(line.split()[-1]) for line in lines if line.startswith(name)), None)


def test_kill_of_the_agents(site):
    with site.failure():
        site.kill_agents()
        site.lose_a_gpu()
        site.start_agents()


def test_kill_of_the_writer_and_the_detector(site):
    with site.failure():
        for serving in (site.writer, site.detector):
            serving.stop(signal.SIGKILL)
        site.lose_a_gpu()
        for serving in (site.writer, site.detector):
            serving.start()


def test_poison_messages_are_set_aside(site):
    with site.failure():
        [(owner, frame)] = frames.encode(Event(now_ms(), "r3n0/gpu0", "xid.13"))
        site.send((owner, b"junk"), (owner, frame[:-3]), (owner, b""))
        settles(lambda: site.log.append("control", [("", b"junk")]) or "sent", "sent")
        site.lose_a_gpu()
    wanted = ("cut short", "its length is not", "control record")

    def reasons():
        letters = site.log.dead_letters(1000)
        return [any(text in letter.reason for letter in letters) for text in wanted]

    settles(reasons, [True] * 3)


def test_a_rebalance_and_a_standby_taking_over(site):
    with site.failure():
        site.second = site.serve("writer", "detector", "controller")
        for group in ("writer", "detector"):
            eventually(lambda g=group: f"{g} holds partitions" in site.second.output, PATIENCE_S)
        site.controller.stop(signal.SIGKILL)
        site.lose_a_gpu()
    site.controller = site.second


def test_detection_goes_on_while_the_store_is_down(site):
    with site.failure(), closing(site.log.reader("control", "observer")) as reader:
        site.bridge.kill()
        lost, decided = site.lose_a_gpu(), set()

        def has_its_incident():
            for record in reader.poll(0.5).get(0, []):
                with suppress(InputError):  # Poison.
                    if isinstance(decision := decode_control(record.value), Decision):
                        decided.update(each.target for each in decision.incidents.values())
            return lost in decided

        settles(has_its_incident, True)
        settles(lambda: metric(site.writer, 'rackwatch_worker_up{worker="writer"}'), 0)
        lag = 'rackwatch_worker_lag_records{worker="writer"}'
        eventually(lambda: (metric(site.writer, lag) or 0) > 100, PATIENCE_S)
        site.bridge.start()


def test_loss_of_one_broker_of_three(site):
    with site.failure():
        site.cluster.kill(0)
        site.lose_a_gpu()


def test_an_outage_of_every_broker_is_reported_and_survived(site):
    with site.failure():
        site.cluster.kill(*site.cluster.processes)
        for worker in ("detector", "ticker"):
            up = f'rackwatch_worker_up{{worker="{worker}"}}'
            settles(lambda up=up: metric(site.detector, up), 0)
        status = partial(site.writer.get, "status")
        settles(lambda: "Kafka at" in (status()["workers"]["writer"]["trouble"] or ""), True)
        site.log_an_xid()  # It must wait in the agent's spool.
        site.cluster.start(0, 1, 2)
        site.lose_a_gpu()


def test_clocks_that_are_hours_off_harm_no_other_node(site):
    """Two nodes have had them all along."""
    assert FAST_NODE in site.incidents("telemetry.fault")
    assert any(f"{FAST_NODE}: samples are too far" in x.reason for x in site.log.dead_letters(50))
    sql = "SELECT DISTINCT owner FROM gpu_samples WHERE source = 'load'"
    stored = {owner for (owner,) in site.store.database.rows(sql)}
    assert stored == set(kafka_load.NODES) - {FAST_NODE}


def test_a_fleet_that_is_cut_off_is_one_incident_and_every_rollup_is_exact(site):
    site.carry_on()
    site.kill_agents()
    rounds = (now_ms() - site.start_ms) // kafka_load.ROUND_MS
    for number in range(site.rounds(), rounds):  # Any of these may have been on its way.
        blocks = kafka_load.readings(site.start_ms, number)
        site.send(*(frame for block in blocks for frame in frames.encode(block)))

    def open_outages():
        found = site.store.incidents(1000, open_only=True, kind="telemetry.fault").items
        return sum(len(each.members) >= len(kafka_load.NODES) for each in found)

    settles(open_outages, 1)
    assert site.incidents("node.silent") == []

    for serving in {site.writer, site.controller}:  # A writer that stops rolls up the last minute.
        assert serving.stop() == 0, serving.output
    time_ms, power = kafka_load.storable(site.start_ms, rounds)
    minutes, minute = np.unique(time_ms // MINUTE_MS * 60, return_inverse=True)
    expected = list(zip(minutes, np.bincount(minute), np.bincount(minute, power), strict=True))
    for sql in (
        """SELECT toUnixTimestamp(time) AS minute, sum(count), sum(sum) FROM rollups FINAL
        WHERE metric = 'power_w' GROUP BY minute ORDER BY minute""",
        """SELECT toUnixTimestamp(toStartOfMinute(time)) AS minute, count(), sum(power_w)
        FROM gpu_samples FINAL GROUP BY minute ORDER BY minute""",
    ):
        assert list(map(tuple, site.store.database.rows(sql))) == expected
