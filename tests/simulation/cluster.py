"""The simulated site as it really is: its hardware and senders, its scheduler and its pager."""

from dataclasses import dataclass, field

import numpy as np

from rackwatch.control.adapters.protocols import NodeState, Refused, TryLater
from rackwatch.core.blocks import Block, Schema
from rackwatch.core.records import Event

RACKS = {"r1": ("n1", "n2", "n3", "n4"), "r2": ("n5", "n6", "n7", "n8")}
RACK_OF = {node: rack for rack, nodes in RACKS.items() for node in nodes}
GPU = Schema("agent", "gpu", ("clock_event_reasons",))
LOOP = Schema("poller", "loop", ("leak",))
HW_SLOWDOWN = 0x8
XIDS = {"gpu.lost": "xid.79", "gpu.memory_failing": "xid.48"}


@dataclass
class Fault:
    """A critical fault. Its times are the simulation's own, in seconds."""

    kind: str
    owner: str
    began_s: int
    ended_s: int | None = None
    shown_s: int = 0  # For how long a working service has been shown it without a break.
    told: bool = False  # Evidence of it reached the service while it lasted.
    over_s: int = 0  # For how long a working service has been shown that it is over.
    accepted: bool = False
    unknowable: bool = False
    returns: bool = False  # After each reset or reboot, until a person mends it.
    spared: set = field(default_factory=set)  # The nodes of a rack that a person has resumed.

    @property
    def nodes(self):
        return RACKS.get(self.owner, (self.owner,))


@dataclass
class Sender:
    """A node's agent or a rack's poller, with its own clock and spool."""

    name: str
    skew_ms: int = 0
    cut_off: bool = False
    boots_s: int | None = None  # While its node is down, when that comes back.
    booted_s: int = -(10**6)
    events: list = field(default_factory=list)
    blocks: list = field(default_factory=list)

    def note(self, true_ms, device, code):
        self.events.append(Event(true_ms + self.skew_ms, device, code))

    def read(self, true_ms, kinds):
        """Takes one reading of hardware that has faults of these kinds."""
        if self.name in RACKS:
            schema, values = LOOP, {self.name: "coolant.leak" in kinds}
        else:
            reasons = HW_SLOWDOWN * ("gpu.hw_slowdown" in kinds)
            schema, values = GPU, {f"{self.name}/gpu0": 0, f"{self.name}/gpu1": reasons}
            if "gpu.lost" in kinds:
                del values[f"{self.name}/gpu0"]
        column = np.array(list(values.values()), float)[:, None]
        self.blocks.append(Block.at(true_ms + self.skew_ms, schema, list(values), column))

    def take(self, most_blocks):
        """As an agent does, it sends its events first, and then its oldest samples."""
        taken = [*self.events, *self.blocks[:most_blocks]]
        self.events, self.blocks = [], self.blocks[most_blocks:]
        return taken


class Scheduler:
    """It does as it is told. Only a node that changed since it was last read is spared."""

    def __init__(self, on_drain, on_release):
        self.holder = dict.fromkeys(RACK_OF, "")  # "ours", "theirs" or nobody.
        self.down, self.busy = set(), set()
        self.boot_ms = {}
        self.working = True
        self.last_read = {}
        self._on_drain, self._on_release = on_drain, on_release

    def in_service(self, node):
        return not self.holder[node] and node not in self.down

    def _state(self, node):
        standing = self.holder[node] or ("down" if node in self.down else "in_service")
        return NodeState(standing, busy=node in self.busy, boot_ms=self.boot_ms.get(node))

    def _answer(self):
        if not self.working:
            raise TryLater("no answer")

    def nodes(self):
        self._answer()
        self.last_read = {node: self._state(node) for node in RACK_OF}
        return dict(self.last_read)

    def drain(self, order):
        self._answer()
        free = [node for node in order.nodes if not self.holder[node]]
        taken = [node for node in free if order.rebooted or node not in self.down]
        self._on_drain(order, taken)
        self.holder |= dict.fromkeys(taken, "ours")
        return {node: self._state(node) for node in order.nodes}

    def release(self, order):
        self._answer()
        self._on_release(order)
        freed = [node for node in order.nodes if self.holder[node] == "ours"]
        self.holder |= dict.fromkeys(freed, "")
        self.last_read |= dict.fromkeys(freed, NodeState("in_service"))  # As the service now knows.


class Pager:
    def __init__(self):
        self.open = {}  # The latest page under each key that is not resolved.
        self.trouble = None

    def deliver(self, page):
        if self.trouble:
            raise Refused("bad key") if self.trouble == "refuses" else TryLater("busy")
        if page.event == "resolve":
            self.open.pop(page.key, None)
        elif page.event != "update" or page.key in self.open:
            self.open[page.key] = page
