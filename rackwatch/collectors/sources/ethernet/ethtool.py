"""What `ethtool -I --show-fec`, `-I --show-pause` and `-S` print, with no process and no root.

The numbers are those of linux/ethtool_netlink.h and linux/ethtool.h.
"""

import array
import errno
import fcntl
import math
import os
import re
import socket
import struct
from typing import NamedTuple

from rackwatch.core.errors import UnavailableError

_NETLINK_GENERIC, _REQUEST, _ERROR, _NESTED = 16, 1, 2, 0x8000
_CONTROLLER, _GET_FAMILY, _FAMILY_ID, _FAMILY_NAME = 16, 3, 1, 2
_HEADER, _DEVICE_NAME, _FLAGS, _COMPACT_WITH_STATS = 1, 2, 3, 0b101
_PAUSE_GET, _PAUSE_STATS, _PAUSE_TX, _PAUSE_RX = 21, 5, 2, 3
_FEC_GET, _FEC_ACTIVE, _FEC_STATS, _FEC_CORRECTED, _FEC_UNCORRECTABLE = 29, 4, 5, 2, 3
_SIOCETHTOOL, _GET_SET_SIZES, _GET_STRINGS, _GET_STATS, _STATS_SET = 0x8946, 0x37, 0x1B, 0x1D, 1
_NAME_BYTES = 32

# The kernel or the driver lacks the request, or the port has just gone.
_UNSUPPORTED = {errno.EOPNOTSUPP, errno.ENOENT, errno.ENODEV, errno.EINVAL, errno.EPROTONOSUPPORT}
# Priority flow control, which RoCE uses, has no standard counter: mlx5's, bnxt's and ice's names.
_PRIORITY_PAUSE = re.compile(
    rb"([rt]x)_(?:prio[0-7]_pause|pfc_ena_frames_pri[0-7]|priority_[0-7]_xoff\.nic)\0"
)


class PhyCounters(NamedTuple):
    """One port's FEC mode, and its counts of FEC errors and pause frames."""

    fec_mode: int = 0
    corrected: float = math.nan
    uncorrectable: float = math.nan
    rx_pauses: float = math.nan
    tx_pauses: float = math.nan


def attribute(number: int, payload: bytes) -> bytes:
    return struct.pack("HH", 4 + len(payload), number) + payload + bytes(-len(payload) % 4)


def _attributes(packed: bytes) -> dict[int, bytes]:
    found, at = {}, 0
    while at + 4 <= len(packed):
        length, number = struct.unpack_from("HH", packed, at)
        found[number & 0x3FFF] = packed[at + 4 : at + length]
        at += max(4, length + -length % 4)
    return found


def _count(stats: dict[int, bytes], number: int) -> float:
    """The port's total, which any counts by lane follow. A driver that has none sends nothing."""
    return float(struct.unpack_from("Q", stats[number])[0]) if stats.get(number) else math.nan


def _plus(count: float, more: list[int]) -> float:
    return (0 if math.isnan(count) else count) + sum(more) if more else count


def decode(fec: bytes, pause: bytes, priority: dict[bytes, list[int]]) -> PhyCounters:
    """From the attributes of the kernel's two replies, and each direction's priority pauses."""
    said = _attributes(fec)
    blocks = _attributes(said.get(_FEC_STATS, b""))
    frames = _attributes(_attributes(pause).get(_PAUSE_STATS, b""))
    return PhyCounters(
        struct.unpack("I", said.get(_FEC_ACTIVE, bytes(4)))[0],
        _count(blocks, _FEC_CORRECTED),
        _count(blocks, _FEC_UNCORRECTABLE),
        _plus(_count(frames, _PAUSE_RX), priority.get(b"rx", [])),
        _plus(_count(frames, _PAUSE_TX), priority.get(b"tx", [])),
    )


class Ethtool:
    """A reader of ports' FEC and pause counters from the kernel, with no process and no root."""

    def __init__(self) -> None:
        self._netlink: socket.socket | None = None
        self._family = 0
        # By port: how many statistics its driver has, and the direction and place of each pause.
        self._places: dict[str, tuple[int, list[tuple[bytes, int]]]] = {}

    def counters(self, port: str) -> PhyCounters:
        """NaN for whatever the driver does not count."""
        try:
            fec, pause = self._get(_FEC_GET, port), self._get(_PAUSE_GET, port)
            return decode(fec, pause, self.statistics(port, _PRIORITY_PAUSE))
        except OSError as error:
            self.close()
            if error.errno in _UNSUPPORTED:
                return PhyCounters()
            raise UnavailableError(
                f"cannot ask the driver of {port} for its counters ({error}); the agent needs"
                " AF_NETLINK sockets and the host's network"
            ) from None

    def _socket(self) -> socket.socket:
        if self._netlink is None:
            self._netlink = socket.socket(socket.AF_NETLINK, socket.SOCK_RAW, _NETLINK_GENERIC)
            self._netlink.settimeout(5)
            reply = self._ask(_CONTROLLER, _GET_FAMILY, attribute(_FAMILY_NAME, b"ethtool\0"))
            self._family = struct.unpack("H", _attributes(reply).get(_FAMILY_ID, bytes(2)))[0]
        return self._netlink

    def _get(self, command: int, port: str) -> bytes:
        self._socket()
        header = attribute(_DEVICE_NAME, os.fsencode(port) + b"\0")
        header += attribute(_FLAGS, struct.pack("I", _COMPACT_WITH_STATS))
        request = attribute(_HEADER | _NESTED, header)
        return self._ask(self._family, command, request) if self._family else b""

    def _ask(self, family: int, command: int, attributes: bytes) -> bytes:
        head = struct.pack("IHHIIBBH", 20 + len(attributes), family, _REQUEST, 0, 0, command, 1, 0)
        self._socket().send(head + attributes)
        reply = self._socket().recv(32_768)
        length, kind = struct.unpack_from("IH", reply)
        if kind != _ERROR:
            return reply[20:length]
        number = -struct.unpack_from("i", reply, 16)[0]
        if number in _UNSUPPORTED:
            return b""
        raise OSError(number, os.strerror(number))

    def statistics(self, port: str, pattern: re.Pattern[bytes]) -> dict[bytes, list[int]]:
        """The driver's own counters whose names match, by the pattern's first group."""
        sizes = self._control(port, struct.pack("IIQ", _GET_SET_SIZES, 0, 1 << _STATS_SET), 4)
        count = struct.unpack_from("I", sizes, 16)[0]
        if not count:
            return {}
        # The kernel does not know a buffer's size, and the set grows when queues are added.
        room = 4 * count + 16_384
        if self._places.get(port, (0,))[0] != count:
            request = struct.pack("III", _GET_STRINGS, _STATS_SET, count)
            names = self._control(port, request, room * _NAME_BYTES)
            matches = (pattern.match(names, 12 + i * _NAME_BYTES) for i in range(count))
            self._places[port] = count, [(m[1], i) for i, m in enumerate(matches) if m]
        found: dict[bytes, list[int]] = {}
        if places := self._places[port][1]:
            values = self._control(port, struct.pack("II", _GET_STATS, count), room * 8)
            if struct.unpack_from("I", values, 4)[0] == count:
                for group, place in places:
                    found.setdefault(group, []).extend(
                        struct.unpack_from("Q", values, 8 + 8 * place)
                    )
        return found

    def _control(self, port: str, request: bytes, room: int) -> bytes:
        buffer = array.array("B", request + bytes(room))
        interface = struct.pack("16sP16x", os.fsencode(port), buffer.buffer_info()[0])
        fcntl.ioctl(self._socket(), _SIOCETHTOOL, interface)
        return buffer.tobytes()

    def close(self) -> None:
        if self._netlink:
            self._netlink.close()
        self._netlink = None
