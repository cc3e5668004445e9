"""The queue before a pager."""

import threading
from contextlib import closing

from rackwatch.core.decisions import Delivery
from rackwatch.core.incidents import Action
from rackwatch.pipeline.workers.controller import page_queue
from tests.control.adapters.making import page, pager
from tests.support.receiver import Reply
from tests.support.serving import eventually


def queue_to(receiver):
    alertmanager = pager({"type": "alertmanager", "urls": [receiver.url]})
    return closing(page_queue.PageQueue("alerts", alertmanager, [], lambda _: None))


def delivery(of):
    action = Action(f"{of.key} {of.event}", of.at_ms, "page", of.target, "", "pending", "")
    return Delivery(of, action, ("alerts",))


def test_a_resolve_is_repeated_though_nothing_else_fires(receiver, monkeypatch):
    monkeypatch.setattr(page_queue, "REFRESH_S", 0.05)
    with queue_to(receiver) as queue:
        queue.add(delivery(page(event="resolve")))
        eventually(lambda: len(receiver.messages) > 1)
    assert receiver.messages[0] == receiver.messages[1]


def test_a_page_that_wakes_someone_passes_updates_and_resolves(receiver):
    queued = threading.Event()
    receiver.answer = lambda _: queued.wait(60) and Reply()
    with queue_to(receiver) as queue:
        queue.add(delivery(page(key="first")))
        eventually(lambda: receiver.messages)
        for event in ("update", "resolve", "trigger"):
            queue.add(delivery(page(key=event, event=event)))
        queued.set()
        eventually(lambda: len(receiver.messages) == 4)
    keys = [alert["labels"]["key"] for (alert,) in receiver.messages]
    assert keys == ["first", "trigger", "update", "resolve"]
