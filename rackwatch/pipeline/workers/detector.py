"""Feeds the telemetry log to the detectors, and their findings to the control log."""

import logging
import time
from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from rackwatch.core import frames
from rackwatch.core.clock import service_ms
from rackwatch.core.decisions import Pulse, encode_control
from rackwatch.core.errors import UnavailableError
from rackwatch.core.findings import DetectorOutput, Renewal
from rackwatch.core.frames.wire import SAMPLES
from rackwatch.core.names import renamed
from rackwatch.core.records import Tick
from rackwatch.core.settings.site import Site
from rackwatch.core.topology import Topology
from rackwatch.models.engine import checkpoint, sight
from rackwatch.models.engine.live import SETTLE_MS, LiveRuntime
from rackwatch.models.engine.state import MAX_AHEAD_MS, State
from rackwatch.models.engine.table import OWNERS
from rackwatch.pipeline.log.protocol import Log, Record

logger = logging.getLogger(__name__)

CHECKPOINT_EVERY_S = 60.0
PULSE_EVERY_S = 15
MAX_UNTIMED_ROWS = 200_000  # Agents go on sending while no detector runs to write ticks.

_MAX_UNDECODED_BYTES = 8 * 2**20
_SAMPLES = bytes([SAMPLES])  # The sixth byte of such a frame.
_MOVE_S = 86_400  # How long agents may take to follow a change of the site file.
_AT_HOME_S = "at_home_s"  # When the site file last placed an owner in this partition.


@dataclass(slots=True)
class _Partition:
    number: int
    runtime: LiveRuntime
    next_offset: int
    saved_offset: int = 0  # Saved and committed by this worker.
    untimed_rows: int = 0
    pulsed_s: int = 0
    # Samples are judged only at a tick, and cost far less to decode together than as they come.
    undecoded: list[bytes] = field(default_factory=list)
    undecoded_bytes: int = 0
    uncommitted: deque[tuple[int, int]] = field(default_factory=deque)  # Ticks and their offsets.

    def take_safe_offset(self) -> int | None:
        """How far the log may forget. An event that still waits must outlive a lost checkpoint."""
        state, offset = self.runtime.state, None
        self.uncommitted.append((state.tick_s * 1000, self.next_offset))
        waiting_ms = state.undated.oldest_event_ms()
        while self.uncommitted and (waiting_ms is None or self.uncommitted[0][0] < waiting_ms):
            offset = self.uncommitted.popleft()[1]
        return offset


@dataclass(slots=True)
class _Work:
    """What has been polled or found but not yet passed on. It outlives a failed step."""

    polled: dict[int, list[Record]] = field(default_factory=dict)
    outputs: list[DetectorOutput] = field(default_factory=list)


class DetectorWorker:
    """The worker that runs the detectors: one runtime for each partition that it holds.

    Findings reach the control log before the checkpoint that reflects them is saved.
    """

    def __init__(
        self,
        log: Log,
        site: Site,
        clock: Callable[[], float] = time.monotonic,
        unpack: frames.Unpack | None = None,
        clock_ms: Callable[[], int] = service_ms,
    ) -> None:
        self._log = log
        self._reader = log.reader("telemetry", "detector")
        self._topology = Topology(site)
        self._wanted_site = site
        self._clock, self._clock_ms = clock, clock_ms
        self._decoder = frames.Decoder(unpack)
        self._partitions: dict[int, _Partition] = {}
        self._work = _Work()
        self._checkpoint_due = clock() + CHECKPOINT_EVERY_S
        self.judged_rows = self.late_rows = 0

    def reconfigure(self, site: Site) -> None:
        self._wanted_site = site

    def lag(self) -> int:
        return self._reader.lag()

    def step(self) -> None:
        work = self._work
        self._publish()
        work.polled = work.polled or self._reader.poll(0.5)
        # Another member may move a lost partition on, so its state is loaded again if it returns.
        held = self._reader.partitions()
        self._partitions = {n: each for n, each in self._partitions.items() if n in held}
        work.polled = {n: records for n, records in work.polled.items() if n in held}
        if (site := self._wanted_site) is not self._topology.site:
            for partition in self._partitions.values():
                self._note_residents(partition)
                partition.runtime.reconfigure(site)
            self._topology = Topology(site)
        for number in list(work.polled):
            self._judge(self._partition(number), work.polled[number])
            del work.polled[number]
        self._publish()
        self._share_summaries()
        self._pulse()
        if self._clock() >= self._checkpoint_due:
            self._checkpoint()

    def close(self) -> None:
        try:
            self._checkpoint()
        finally:
            self._reader.close()

    def _partition(self, number: int) -> _Partition:
        if number not in self._partitions:
            state, offset = self._restore(number)
            runtime = LiveRuntime(self._topology.site, state)
            self._partitions[number] = _Partition(number, runtime, offset)
        return self._partitions[number]

    def _restore(self, number: int) -> tuple[State | None, int]:
        """A checkpoint holds only what can be learned again, so damage is no reason to stop."""
        saved = self._log.load(f"detector-{number}")
        try:
            return checkpoint.restore(saved) if saved else (None, 0)
        except checkpoint.DamagedError as error:
            logger.error("partition %d learns its baselines again, because %s", number, error)
            self._log.set_aside(saved or b"", str(error))
            return None, 0

    def _judge(self, partition: _Partition, records: list[Record]) -> None:
        """The writer sets unreadable frames aside, so here they are only passed over."""
        if not records:
            return
        if records[0].offset < partition.next_offset:
            records = self._unseen(partition, records)
        news: list[bytes] = []  # Events, inventories and summaries.
        for _, frame in records:
            if frame[5:6] == _SAMPLES:
                partition.undecoded.append(frame)
                partition.undecoded_bytes += len(frame)
            elif frames.is_tick(frame):
                self._catch_up(partition, news)
                self._take(partition, self._decoder.decode([frame]))
                news = []
            else:
                news.append(frame)
        for decoded in self._decoder.batches(news):
            if decoded.spellings <= partition.runtime.names.settled.keys():
                self._take(partition, decoded)
            else:  # The samples before it have a say in its name, as they do in the writer.
                self._catch_up(partition, decoded.frames)
        if partition.undecoded_bytes >= _MAX_UNDECODED_BYTES:
            self._catch_up(partition)
        if records:
            partition.next_offset = records[-1].offset + 1

    def _catch_up(self, partition: _Partition, news: Sequence[bytes] = ()) -> None:
        """Takes these frames, and all the samples that have been put off."""
        samples, partition.undecoded, partition.undecoded_bytes = partition.undecoded, [], 0
        for decoded in self._decoder.batches([*news, *samples]):
            self._take(partition, decoded)

    def _take(self, partition: _Partition, decoded: frames.Decoded) -> None:
        runtime, outputs = partition.runtime, self._work.outputs
        runtime.names.meet(spellings := decoded.spellings, decoded.inventories)
        renames = runtime.names.renames(spellings)
        for record in decoded.records:
            if isinstance(record, Tick):
                outputs += self._tick(partition, record.time_ms)
            else:
                outputs += runtime.add_record(renamed(record, renames), self._clock_ms())
        for summary in decoded.summaries:
            if self._is_credible(summary.time_ms):
                runtime.add_summary(summary)
        for block in decoded.blocks:
            runtime.add_samples(renamed(runtime.narrow(block), renames))
            partition.untimed_rows += len(block)
            self.judged_rows += len(block)
        if partition.untimed_rows >= MAX_UNTIMED_ROWS:
            times_ms = np.concatenate([block.time_ms for block in decoded.blocks])
            now_ms = self._clock_ms()
            reached_ms = min(int(np.median(times_ms)), now_ms)
            outputs += runtime.judge_backlog(reached_ms - SETTLE_MS, now_ms)
            partition.untimed_rows = 0
        self.late_rows += runtime.late_rows
        runtime.late_rows = 0

    def _unseen(self, partition: _Partition, records: list[Record]) -> list[Record]:
        """Skips what the checkpoint reflects, unless a new tick shows that offsets began again."""
        seen = [record for record in records if record.offset < partition.next_offset]
        ticks = self._decoder.decode(each.value for each in seen if frames.is_tick(each.value))
        newest_s = partition.runtime.state.tick_s
        if any(
            t.time_ms // 1000 > newest_s and self._is_credible(t.time_ms) for t in ticks.records
        ):
            logger.warning("partition %d has begun again; its baselines are kept", partition.number)
            partition.saved_offset = 0
            partition.uncommitted.clear()
            return records
        return records[len(seen) :]

    def _tick(self, partition: _Partition, time_ms: int) -> list[DetectorOutput]:
        """Every detector process ticks in every partition, and one tick a second counts."""
        state = partition.runtime.state
        if not self._is_credible(state.tick_s * 1000):
            logger.warning(
                "the clock has been set back, so partition %d relearns", partition.number
            )
            state.rewind(self._clock_ms() - 1000)
        if time_ms // 1000 <= state.tick_s or not self._is_credible(time_ms):
            return []
        partition.untimed_rows = 0
        outputs = (self._unless_moved(partition, each) for each in partition.runtime.tick(time_ms))
        return list(filter(None, outputs))

    def _belongs(self, owner: str, partition: _Partition) -> bool:
        return self._reader.partition_of(self._topology.log_key(owner)) == partition.number

    def _note_residents(self, partition: _Partition) -> None:
        state = partition.runtime.state
        if owners := state.tables.get(OWNERS):
            at_home = [self._belongs(name, partition) for name in owners.names]
            owners.column(_AT_HOME_S)[np.array(at_home, bool)] = state.tick_s

    def _unless_moved(self, partition: _Partition, output: DetectorOutput) -> DetectorOutput | None:
        """An owner that has moved to another partition is neither silent nor gone, only elsewhere.

        One that never belonged here has an agent with another site file, and is watched here.
        """
        if isinstance(output, Renewal):
            moved = output.change == "gone" and not self._belongs(output.target, partition)
            return None if moved else output
        if output.rule != "node.silent" or not output.firing:
            return output
        state = partition.runtime.state
        owners = state.tables[OWNERS]
        away_s = state.tick_s - owners.column(_AT_HOME_S)[owners.slot_of[output.target]]
        if away_s < _MOVE_S and not self._belongs(output.target, partition):
            partition.runtime.forget_owner(output.target)
            return replace(output, firing=False, summary="", evidence={})
        return output

    def _publish(self) -> None:
        if outputs := self._work.outputs:
            self._log.append("control", [("", encode_control(output)) for output in outputs])
            outputs.clear()

    def _share_summaries(self) -> None:
        """Sends each to the partition that judges its job.

        A full log empties only as this worker commits, so it must not wait for room there.
        """
        messages: list[tuple[str, bytes]] = []
        for number, partition in self._partitions.items():
            for summary in partition.runtime.summaries:
                messages += frames.encode(replace(summary, partition=number))
            partition.runtime.summaries.clear()
        try:
            if messages:
                self._log.append("telemetry", messages)
        except UnavailableError as error:
            logger.warning("jobs are not judged for this beat: %s", error)

    def _pulse(self) -> None:
        """Tells the controller that ticks are coming through, after the findings before them."""
        for number, partition in self._partitions.items():
            state = partition.runtime.state
            if abs(state.tick_s - partition.pulsed_s) >= PULSE_EVERY_S:
                nodes = len(np.unique(state.table("gpu").owner))
                pulse = Pulse(state.tick_s * 1000, number, nodes, sight.coverage(state))
                self._log.append("control", [("", encode_control(pulse))])
                partition.pulsed_s = state.tick_s

    def _checkpoint(self) -> None:
        """Publish, checkpoint, commit. A crash between any two only repeats findings."""
        for partition in self._partitions.values():
            self._catch_up(partition)
        self._publish()
        for number, partition in self._partitions.items():
            unsaved = partition.saved_offset < partition.next_offset
            if unsaved and number in self._reader.partitions():
                self._note_residents(partition)
                state = checkpoint.dump(partition.runtime.state, partition.next_offset)
                self._log.save(f"detector-{number}", state)
                if (offset := partition.take_safe_offset()) is not None:
                    self._reader.commit({number: offset})
                partition.saved_offset = partition.next_offset
        self._checkpoint_due = self._clock() + CHECKPOINT_EVERY_S

    def _is_credible(self, tick_ms: int) -> bool:
        """One tick from the future would hide all silence until its time came."""
        return tick_ms <= self._clock_ms() + MAX_AHEAD_MS
