"""What the Kafka log itself costs: `python -m benchmarks.kafka`, after `make services`.

Another process sends the fleet workload with each frame in a batch of its own, as agents do.
"""

import asyncio
import multiprocessing
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import numpy as np
from aiokafka import AIOKafkaProducer

from rackwatch.collectors.kafka_sink import KafkaSink
from rackwatch.pipeline.log.kafka import KafkaLog
from rackwatch.traces.simulator import workloads
from tests.services.kafka import Cluster

SECONDS = 20


def send_singly(settings, frames):
    async def send():
        topic = settings.named("telemetry")
        async with AIOKafkaProducer(bootstrap_servers=settings.brokers[0], max_batch_size=1) as to:
            began = time.monotonic()
            for number, (_, frame) in enumerate(frames * SECONDS):
                if number % 64 == 0:
                    await asyncio.sleep(began + number / len(frames) - time.monotonic())
                await to.send(topic, frame, partition=number % settings.partitions)

    asyncio.run(send())


def reading(log, settings, frames):
    with closing(log.reader("telemetry", "detector")) as reader:
        while reader.lag():
            reader.poll(0.1)
        sender = multiprocessing.get_context("spawn").Process(
            target=send_singly, args=(settings, frames)
        )
        sender.start()
        left = total = SECONDS * len(frames)
        left -= sum(map(len, reader.poll(120).values()))
        cpu_s, began = time.process_time(), time.monotonic()
        while left:
            left -= sum(map(len, reader.poll(0.5).values()))
        cpu_s, rate = time.process_time() - cpu_s, total / (time.monotonic() - began)
        sender.join()
    return f"reading {rate:.0f} frames a second: {cpu_s / total * 1e6:.0f} µs of CPU a frame"


def appending(log, frames):
    log.append("telemetry", frames)
    cpu_s = time.process_time()
    for _ in range(SECONDS):
        log.append("telemetry", frames)
    each_s = (time.process_time() - cpu_s) / SECONDS / len(frames)
    return f"appending {len(frames)} frames at once: {each_s * 1e6:.1f} µs of CPU a frame"


def agent(settings, frames):
    with closing(KafkaSink(settings, str)) as sink:
        sink.send(frames[:1])
        cpu_s = time.process_time()
        for _ in range(SECONDS):
            sink.send(frames[:1] * 4)
            time.sleep(1)
        share = (time.process_time() - cpu_s) / SECONDS
    return f"an agent's sink, at 4 frames a second: {share:.2%} of a core"


def latency(log):
    took_ms = []
    with closing(log.reader("control", "controller")) as reader, ThreadPoolExecutor() as pool:
        for _ in range(210):
            polled = pool.submit(reader.poll, 60)
            time.sleep(0.02)
            began = time.monotonic()
            log.append("control", [("", bytes(500))])
            polled.result()
            took_ms.append((time.monotonic() - began) * 1000)
    median, worst = np.percentile(took_ms[10:], [50, 99])
    return (
        f"a finding to the controller: {median:.0f} ms, and {worst:.0f} ms at the 99th percentile"
    )


if __name__ == "__main__":
    second = next(workloads.fleet().seconds()).frames
    with tempfile.TemporaryDirectory() as directory, Cluster(Path(directory)) as cluster:
        chosen = cluster.settings(partitions=8, replicas=1, timeout_s=60)
        with closing(KafkaLog(chosen)) as opened:
            print(reading(opened, chosen, second))
            print(agent(chosen, second))
            print(appending(opened, second))
            print(latency(opened))
