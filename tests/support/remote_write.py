"""Requests of Prometheus remote write, encoded by hand so that they owe nothing to their reader."""

import struct

from rackwatch.core.protobuf import snappy

STALE = struct.unpack("<d", struct.pack("<Q", 0x7FF0000000000002))[0]
V2 = "application/x-protobuf;proto=io.prometheus.write.v2.Request"


def varint(number):
    number, out = number % 2**64, b""
    while number > 127:
        number, out = number >> 7, out + bytes([number & 127 | 128])
    return out + bytes([number])


def field(number, content):
    return varint(number << 3 | 2) + varint(len(content)) + content


def _sample(time_ms, value):
    """A value of zero is left off the wire."""
    return field(
        2, (b"\x09" + struct.pack("<d", value) if value else b"") + b"\x10" + varint(time_ms)
    )


def message(samples, version=1):
    """Each sample is its labels, its time and its value."""
    symbols, series = {"": 0}, []
    for labels, time_ms, value in samples:
        pairs = sorted(labels.items())
        if version == 1:
            named = b"".join(
                field(1, field(1, k.encode()) + field(2, v.encode())) for k, v in pairs
            )
        else:
            places = (symbols.setdefault(word, len(symbols)) for pair in pairs for word in pair)
            named = field(1, b"".join(map(varint, places)))
        series.append(field(1 if version == 1 else 5, named + _sample(time_ms, value)))
    words = [field(4, each.encode()) for each in symbols] * (version == 2)
    return b"".join([*words, *series])


def body(samples, version=1):
    return snappy(message(samples, version))


def dcgm(metric, node="n1", gpu=0, **more):
    """The labels that dcgm-exporter and Prometheus give one series."""
    return {
        "__name__": f"DCGM_FI_DEV_{metric}",
        "Hostname": node,
        "UUID": f"GPU-{node}-{gpu}",
        "device": f"nvidia{gpu}",
        "gpu": str(gpu),
        "instance": f"{node}:9400",
        "job": "dcgm",
        "modelName": "NVIDIA H100 80GB HBM3",
        **more,
    }


def scrape(time_ms, node="n1", gpus=4, **more):
    readings = {"GPU_TEMP": 60, "POWER_USAGE": 500, "GPU_UTIL": 0}
    return [
        (dcgm(metric, node, gpu, **more), time_ms, value and value + gpu + time_ms // 1000 % 3)
        for metric, value in readings.items()
        for gpu in range(gpus)
    ]
