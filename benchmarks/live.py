"""A workload over HTTP into a real server, whose CPU and memory are counted and no one else's.

Rackwatch is fed in real time, since its detectors and its inserts go by the clock. A peer does not
care what time it is, so it gets the same samples as fast as it will take them.
"""

import time
from contextlib import ExitStack, closing
from itertools import islice

from benchmarks.ledger import Ledger, Moment, Result
from benchmarks.peers import CONNECTIONS, Peer
from benchmarks.senders import Senders
from benchmarks.systems import AGENTS, Embedded, System, ThroughKafka, memory_mb, scratch_directory
from rackwatch.core.times import now_ms
from rackwatch.traces.simulator.workloads import Workload

WARM_UP_S = 5  # Not counted: every series and layout is new at first.
MAX_LAG_S = 10


def measure(shape: type[System], load: Workload, seconds: int, samples_per_request: int) -> Result:
    with ExitStack() as stack:
        system, ledger, result = shape(load, scratch_directory(stack), stack), Ledger(), Result()
        result.version = system.version
        cold_s = _feed(system, seconds, samples_per_request, ledger, result)
        system.finish(ledger, result)
    figures = result.figures
    late_samples = ledger.samples - figures["samples_at_half"]
    figures["late_rate"] = late_samples / (figures["cpu_s"] - figures["cpu_s_at_half"])
    figures["cpu_s"] -= cold_s
    figures["rate"] = figures["counted"] / figures["cpu_s"]
    result.conclude(ledger, seconds)
    if result.timeline:
        figures["behind_s"] = max(moment.behind_s for moment in result.timeline[WARM_UP_S:])
        result.checks[f"Never {MAX_LAG_S} s behind real time"] = figures["behind_s"] < MAX_LAG_S
    return result


def _feed(system: System, seconds: int, per_request: int, ledger: Ledger, result: Result) -> float:
    """Gives the CPU time used by the end of the warm-up."""
    in_real_time = isinstance(system, Embedded)
    start_ms = (now_ms() // 1000 + (2 if in_real_time else -seconds - 60)) * 1000
    figures, requests, wire_bytes = result.figures, 0, 0
    with closing(Senders(system, AGENTS if in_real_time else CONNECTIONS)) as senders:
        for number, second in enumerate(islice(system.workload.seconds(start_ms), seconds)):
            bodies = system.bodies(second, per_request)  # While the last second is still in flight.
            senders.wait()
            if in_real_time:
                due_ms = second.time_ms + 200  # By then every node has taken its reading.
                time.sleep(max(0, due_ms - now_ms()) / 1000)
                result.timeline.append(_moment(system, start_ms, due_ms, len(second.frames)))
            if number == WARM_UP_S:
                if isinstance(system, Peer):
                    system.settle()
                cold_s, cold_samples, cold_broker_s = (
                    system.cpu_s(),
                    ledger.samples,
                    _broker(system),
                )
                requests = 0
            if number == seconds // 2:
                figures |= {"cpu_s_at_half": system.cpu_s(), "samples_at_half": ledger.samples}
            senders.send(bodies)
            ledger.add(second.blocks)
            requests, wire_bytes = requests + len(bodies), wire_bytes + sum(map(len, bodies))
        senders.wait()
    counted = ledger.samples - cold_samples
    figures |= {"counted": counted, "per_request": counted / requests, "wire_bytes": wire_bytes}
    figures["broker_cpu_s"] = _broker(system) - cold_broker_s
    return cold_s


def _broker(system: System) -> float:
    return system.broker_cpu_s() if isinstance(system, ThroughKafka) else 0


def _moment(system: Embedded, start_ms: int, due_ms: int, frames_per_s: int) -> Moment:
    late_s = (now_ms() - due_ms) / 1000
    return Moment(
        (now_ms() - start_ms) / 1000,
        system.cpu_s(),
        memory_mb(system.process.pid, "VmRSS"),
        late_s + max(system.lag_frames()) / frames_per_s,
    )
