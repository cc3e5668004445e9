"""Prometheus's messages: Protocol Buffers that are described in Python, and Snappy around them."""

from collections.abc import Mapping, Sequence
from itertools import accumulate, pairwise
from typing import Any

import cramjam
import numpy as np
from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

from rackwatch.core.errors import InputError, LimitError

_Field = descriptor_pb2.FieldDescriptorProto


def messages(package: str, fields_by_message: Mapping[str, str]) -> dict[str, Any]:
    """Their classes, by name. Fields are as in a .proto file: `repeated Label labels = 1; ...`."""
    file = descriptor_pb2.FileDescriptorProto(name=package, package=package, syntax="proto3")
    for name, fields in fields_by_message.items():
        message = file.message_type.add(name=name)
        for text in fields.split(";"):
            *repeated, kind, field_name, _, number = text.split()
            field = message.field.add(name=field_name, number=int(number))
            field.label = _Field.LABEL_REPEATED if repeated else _Field.LABEL_OPTIONAL
            if kind in fields_by_message:
                field.type, field.type_name = _Field.TYPE_MESSAGE, f".{package}.{kind}"
            else:
                field.type = _Field.Type.Value(f"TYPE_{kind.upper()}")
    described = descriptor_pool.DescriptorPool().Add(file).message_types_by_name
    return {name: message_factory.GetMessageClass(described[name]) for name in fields_by_message}


def snappy(message: bytes) -> bytes:
    return bytes(cramjam.snappy.compress_raw(message))


def unsnappy(body: bytes, max_bytes: int) -> memoryview:
    return unsnappy_together([body], max_bytes)[0]


def unsnappy_together(bodies: Sequence[bytes], max_bytes: int) -> tuple[memoryview, list[int]]:
    """Their messages end to end, and the edges of those. The limit is on each."""
    edges = [0, *accumulate(snappy_size(body, max_bytes) for body in bodies)]
    joined = np.empty(edges[-1], np.uint8).data
    try:
        for body, (start, end) in zip(bodies, pairwise(edges), strict=True):
            cramjam.snappy.decompress_raw_into(body, joined[start:end])
    except cramjam.DecompressionError:
        raise InputError("the body is not in Snappy's block format") from None
    return joined, edges


def snappy_size(body: bytes, max_bytes: int) -> int:
    """Snappy's block format starts with the size of what it holds."""
    size = 0
    for place, byte in enumerate(body[:5]):
        size |= (byte & 127) << 7 * place
        if byte < 128:
            break
    if size > max_bytes:
        raise LimitError(
            f"decompressed, the body is larger than {max_bytes} bytes; send less at once"
        )
    return size
