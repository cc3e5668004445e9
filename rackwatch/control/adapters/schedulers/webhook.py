"""Any other scheduler, or a repair system, behind a signed webhook."""

import uuid
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from pydantic import TypeAdapter, ValidationError

from rackwatch.control.adapters.http import SignedSender
from rackwatch.control.adapters.protocols import NodeState, Order, TryLater
from rackwatch.control.adapters.schedulers.orders import free_to_take, having, plain_names
from rackwatch.core.findings import stable_id
from rackwatch.core.settings.scheduler import WebhookSchedulerSettings

NAME = "the scheduler's webhook"

_SENT = ("id", "target", "nodes", "reason", "kind", "incident", "rack")


@dataclass
class _Listing:
    nodes: dict[str, NodeState]


class WebhookScheduler:
    """The scheduler adapter for a site's own receiver.

    Unless the receiver reports its nodes' states, an order that it accepts counts as done.
    """

    def __init__(self, settings: WebhookSchedulerSettings) -> None:
        self._sender = SignedSender(NAME, settings)
        self._reads_state = settings.reads_state
        self._listing = TypeAdapter(_Listing)

    def nodes(self) -> Mapping[str, NodeState] | None:
        if not self._reads_state:
            return None
        reply = self._sender.post("state", uuid.uuid4().hex, {})
        try:
            return self._listing.validate_json(reply).nodes
        except ValidationError as error:
            first = error.errors()[0]
            place = ".".join(map(str, first["loc"])) or "the reply"
            raise TryLater(f"{NAME} sent a bad state: {place}: {first['msg']}") from None

    def drain(self, order: Order) -> Mapping[str, NodeState]:
        states = self._read(order, assumed=NodeState("in_service"))
        if fresh := free_to_take(order, states):
            self._send("drain", order, fresh)
            states = self._read(order, assumed=NodeState("ours", order.reason))
            if late := having("in_service", states):
                raise TryLater(f"{NAME} took the drain, but still has {late[0]} in service")
        occupied = (n for n in having("ours", states) if states[n].why_not_idle("reboot"))
        if order.ends_jobs and (names := list(occupied)):
            self._send("end_jobs", order, names)
        return states

    def release(self, order: Order) -> None:
        if ours := having("ours", self._read(order, assumed=NodeState("ours"))):
            self._send("release", order, ours)

    def _read(self, order: Order, assumed: NodeState) -> dict[str, NodeState]:
        """`assumed` stands for each node, if the receiver has no state to read."""
        names, states = plain_names(order), self.nodes()
        if states is None:
            return dict.fromkeys(names, assumed)
        return {name: states[name] for name in names if name in states}

    def _send(self, verb: str, order: Order, names: Sequence[str]) -> None:
        # A retry for other nodes of the rack is a new request, which must not pass for a repeat.
        message_id = stable_id(verb, order.id, *names)
        fields = {name: getattr(order, name) for name in _SENT} | {"nodes": names}
        self._sender.post(verb, message_id, fields)
