"""A power cycle through the node's BMC, by Redfish."""

import threading
from collections.abc import Sequence
from contextlib import closing

from rackwatch.control.adapters.protocols import Result, Task
from rackwatch.control.adapters.schedulers.orders import is_plain
from rackwatch.core.connections.redfish import Client, LoginError
from rackwatch.core.connections.redfish_documents import (
    ROOT,
    Document,
    entries,
    link,
    members,
    section,
    text,
)
from rackwatch.core.connections.web import NoReplyError
from rackwatch.core.errors import UnavailableError
from rackwatch.core.settings.node_access import Bmc

# A graceful restart needs a host that works, and a full cycle may leave the host off.
_WHEN_ON, _WHEN_OFF = ("PowerCycle", "ForceRestart"), ("On", "ForceOn")
_ASSUMED = ("ForceRestart", "On")  # Of a BMC that does not say what it allows.
_PARTS_OF_A_HOST = ("DPU", "Virtual", "OS")  # Values of `SystemType`.


class NoWayError(Exception):
    """The error for a BMC that answers, but has no one power cycle that is surely this node's."""


def power_cycle(bmcs: tuple[Bmc, ...], task: Task, stop: threading.Event) -> Result:
    """It posts once, whatever comes of that."""
    listing = (bmc for bmc in bmcs if task.node in bmc.nodes)
    entry = next(listing, None) or next((bmc for bmc in bmcs if not bmc.nodes), None)
    if not (entry and is_plain(task.node)):
        return Result("no_way", f"`actions.repair.bmcs` has no BMC for {task.node!r}")
    bmc = entry.of(task.node)
    with closing(Client(bmc, closes=1)) as client:
        try:
            target, reset_type = _plan(client, bmc)
        except (NoWayError, LoginError) as error:  # More tries would lock the account.
            return Result("no_way", str(error))
        except UnavailableError as error:
            return Result("not_run", str(error))
        return _post(client, target, reset_type)


def _plan(client: Client, bmc: Bmc) -> tuple[str, str]:
    """Where to post, and which type of reset."""
    path, system = _host(client, bmc)
    action = section(section(system, "Actions"), "#ComputerSystem.Reset")
    if not client.owns(target := text(action, "target")):
        raise NoWayError(f"{client.url} offers no reset of its own for {path}")
    allowed = _allowed(client, action)
    wanted = _WHEN_OFF if text(system, "PowerState") == "Off" else _WHEN_ON
    for reset_type in (each for each in wanted if each in allowed):
        return target, reset_type
    raise NoWayError(f"{client.url} allows neither {' nor '.join(wanted)} for {path}")


def _id_of(path: str) -> str:
    return path.rpartition("/")[2]


def _host(client: Client, bmc: Bmc) -> tuple[str, Document]:
    if not (root := client.get(ROOT)):
        raise UnavailableError(f"{client.url} has no Redfish service at {ROOT}")
    listed = members(client.get, link(root, "Systems") or f"{ROOT}/Systems")
    if not listed:  # As while a BMC starts.
        raise UnavailableError(f"{client.url} lists no systems")
    if bmc.system:
        systems = {path: client.get(path) for path in listed if _id_of(path) == bmc.system}
    else:
        # One that cannot be read still counts, or its neighbour would pass for the only host.
        read = ((p, client.get(p)) for p in listed if not _id_of(p).upper().startswith("HGX"))
        systems = {p: each for p, each in read if text(each, "SystemType") not in _PARTS_OF_A_HOST}
    if len(systems) != 1:
        ids = ", ".join(map(_id_of, listed))[:200]
        raise NoWayError(f"{client.url} has the systems {ids}; set `system` to the host's")
    path, system = systems.popitem()
    if not system:
        raise UnavailableError(f"{client.url} lists {path}, but does not give it")
    return path, system


def _allowed(client: Client, action: Document) -> Sequence[object]:
    values = action.get("ResetType@Redfish.AllowableValues")
    if not values:
        parameters = entries(client.get(text(action, "@Redfish.ActionInfo")), "Parameters")
        named = (each for each in parameters if text(each, "Name") == "ResetType")
        values = next(named, {}).get("AllowableValues")
    return values if values and isinstance(values, list) else _ASSUMED


def _post(client: Client, target: str, reset_type: str) -> Result:
    try:
        reply = client.post(target, {"ResetType": reset_type})
    except NoReplyError as error:
        return Result("unknown", str(error))
    except UnavailableError as error:  # No connection was made.
        return Result("not_run", str(error))
    if 200 <= reply.status < 300:
        return Result("done", f"{client.url} has accepted a {reset_type}")
    said = " ".join(reply.body.decode(errors="replace").split())[:200]
    detail = f"{client.url} answered {reply.status} to a {reset_type}: {said}".rstrip(": ")
    # A BMC may time out within, or behind a proxy, and still cut the power.
    return Result("unknown" if reply.status >= 500 else "failed", detail)
