"""Adapters as a site file would make them, and things to give them."""

import threading
import uuid
from dataclasses import replace
from pathlib import Path

from rackwatch.control.adapters.configured import Adapters
from rackwatch.control.adapters.pagers import build_pagers
from rackwatch.control.adapters.protocols import Order, Task
from rackwatch.control.adapters.schedulers import build_scheduler
from rackwatch.core.pages import Page
from rackwatch.core.settings.base import parse
from rackwatch.core.settings.site import Site
from rackwatch.core.times import now_ms

ODD_NAMES = ("ALL", "all", "n[1-99]", "n1,n2", "n1 n2", "../x", "../nodes/n1", "n1?x", "n1\n")
ODD_NAMES += ("-a", "", ".", "n1/status", "n1;n2", "n*", "n1\0")


def scheduler(settings, directory=Path()):
    return build_scheduler(parse(Site, {"scheduler": settings}, directory=directory))


def pager(settings, directory=Path()):
    assert settings["type"] != "pagerduty" or "127.0.0.1" in settings["url"]
    site = parse(Site, {"pagers": {"it": {"timeout_s": 10} | settings}}, directory=directory)
    return build_pagers(site)["it"]


def order(*nodes, reason="Xid 79 on gpu0", id="order1", **more):
    return Order(id, nodes[0], nodes, reason, "gpu.lost", "incident1", "r01", **more)


def adapters(directory=Path(), scheduler=None, **actions):
    site = parse(Site, {"scheduler": scheduler, "actions": actions}, directory=directory)
    return Adapters.build(site)


def perform(adapters, name, node="n1", stop=None, **changes):
    task = Task(uuid.uuid4().hex, node, node, timeout_s=60, reason="Xid 79 on gpu0")
    return adapters.performers["default"][name](replace(task, **changes), stop or threading.Event())


def script(path, text):
    path.write_text(f"#!/bin/sh\n{text}\n")
    path.chmod(0o755)
    return str(path)


def job_until(file, trap=""):
    """It ends by itself in the end, so that a killed test leaves nothing running."""
    return f"{trap}\necho up; until [ -e {file} ] || [ $((i+=1)) = 3000 ]; do sleep .1; done; true"


def standings(states):
    return {name: state.standing for name, state in states.items()}


def page(**changes):
    usual = Page(
        key="key1",
        event="trigger",
        at_ms=now_ms(),
        opened_ms=now_ms() - 5000,
        kind="gpu.lost",
        severity="critical",
        target="n1/gpu0",
        summary="It fell off the bus",
        incident="incident1",
        rack="r01",
        jobs=("4711",),
        drain="n1 is drained.",
        links={"Console": "http://127.0.0.1/console?a=1&b=2"},
    )
    return replace(usual, **changes)
