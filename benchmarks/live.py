"""A feed over HTTP into a real server, whose CPU and memory are counted and no one else's.

Rackwatch is fed in real time, since its detectors and its inserts go by the clock. The peer does
not care what time it is, so it gets the samples as fast as it will take them.
"""

import time
from contextlib import ExitStack, closing

from benchmarks.feeds import Feed, Frames, joined, request_count
from benchmarks.ledger import Moment, Result
from benchmarks.peers import VictoriaMetrics
from benchmarks.senders import Senders
from benchmarks.systems import Embedded, System, memory_mb, scratch_directory


def measure(shape: type[System], feed: Feed, samples_per_request: int | None = None) -> Result:
    """With `samples_per_request`, frames are joined into requests of about that size."""
    result, warm_up_s = Result(), feed.form.warm_up_s
    with ExitStack() as stack:
        system = _start(shape, feed, stack)
        result.version = system.version
        cpu_s = _send(system, feed, samples_per_request, result)
        system.finish(feed, result)
    figures, half = result.figures, (warm_up_s + len(feed.samples)) // 2
    figures["late_rate"] = sum(feed.samples[half:]) / (figures["cpu_s"] - cpu_s[half])
    figures["cpu_s"] -= cpu_s[warm_up_s]
    figures["counted"] = sum(feed.samples[warm_up_s:])
    figures["rate"] = figures["counted"] / figures["cpu_s"]
    figures["warm_up_cpu_s"] = cpu_s[warm_up_s] - cpu_s[0]
    figures["warm_up_samples"] = sum(feed.samples[:warm_up_s])
    figures["wire_bytes"] = feed.wire_bytes
    result.describe(feed.ledger)
    if result.timeline:
        figures["behind_s"] = max(moment.behind_s for moment in result.timeline[warm_up_s:])
        max_lag_s = feed.form.max_lag_s
        result.checks[f"Never {max_lag_s} s behind real time"] = figures["behind_s"] < max_lag_s
    return result


def _start(shape: type[System], feed: Feed, stack: ExitStack) -> System:
    if shape is VictoriaMetrics:
        return shape(feed.workload, scratch_directory(stack), stack)
    allowed_ms = shape.start_up_ms
    while True:  # Until it is ready before its clock reaches the feed.
        with ExitStack() as attempt:
            clock_ms = feed.start_ms - allowed_ms
            system = shape(feed.workload, scratch_directory(attempt), attempt, clock_ms)
            if system.now_ms() < feed.start_ms:
                stack.push(attempt.pop_all())
                return system
            allowed_ms = 2 * (system.now_ms() - clock_ms)


def _send(system: System, feed: Feed, per_request: int | None, result: Result) -> list[float]:
    """Gives the CPU time that the server had used before each round."""
    form, cpu_s, requests = feed.form, [], 0
    began_s, began_cpu_s = time.monotonic(), time.process_time()
    with closing(Senders(system, form)) as senders:
        for number, (bodies, samples) in enumerate(zip(feed, feed.samples, strict=True)):
            sent = joined(bodies, request_count(samples, per_request)) if per_request else bodies
            senders.wait()
            if isinstance(system, Embedded):
                due_ms = feed.start_ms + 1000 * number + form.due_ms
                time.sleep(max(0, due_ms - system.now_ms()) / 1000)
                result.timeline.append(_moment(system, feed, due_ms))
            elif number in (0, form.warm_up_s):
                system.settle()
            if number == form.warm_up_s:
                requests = 0
                cold_broker_s, cold_kernel_s = system.broker_cpu_s(), system.kernel_cpu_s()
            cpu_s.append(system.cpu_s())
            senders.send(sent)
            requests += len(sent)
        senders.wait()
    result.figures |= {
        "per_request": sum(feed.samples[form.warm_up_s :]) / requests,
        "broker_cpu_s": system.broker_cpu_s() - cold_broker_s,
        "kernel_cpu_s": system.kernel_cpu_s() - cold_kernel_s,
        "generator_cores": (time.process_time() - began_cpu_s) / (time.monotonic() - began_s),
    }
    return cpu_s


def _moment(system: Embedded, feed: Feed, due_ms: int) -> Moment:
    late_s, lags = (system.now_ms() - due_ms) / 1000, system.lags()
    frames_per_s = bodies_per_s = feed.bodies / len(feed.samples)
    if not isinstance(feed.form, Frames):  # The assembler makes a frame of each node's scrape.
        frames_per_s = feed.ledger.owners / feed.form.interval_s
    waiting_s = lags["assembler"] / bodies_per_s
    return Moment(
        (system.now_ms() - feed.start_ms) / 1000,
        system.cpu_s(),
        memory_mb(system.process.pid, "VmRSS"),
        late_s + waiting_s + max(lags["writer"], lags["detector"]) / frames_per_s,
    )
