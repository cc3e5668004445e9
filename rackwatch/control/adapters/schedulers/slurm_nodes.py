"""Reads `scontrol show node`, and tells whose hold is on each node.

A node has one reason, which the next writer replaces, so the reason is the mark of ownership. Ours
has a prefix and ends in a checksum: an operator who edits it, or adds a note, has taken the hold.
"""

import re
from collections.abc import Container
from typing import NamedTuple

from rackwatch.control.adapters.protocols import NodeState, Standing, TryLater
from rackwatch.core.findings import stable_id

PREFIX = "rackwatch: "
MAX_REASON = 200

# What slurmctld itself writes, or appends after " : ", about a node that is away.
_AWAY = (
    r"(?i:not responding|node unexpectedly rebooted|ResumeTimeout reached"
    r"|reboot (?:asap|requested|issued|complete|timed out))"
)
_NOBODYS = re.compile(rf"(?:{_AWAY}(?: : {_AWAY})*)?")
_OURS = re.compile(rf"{PREFIX}(.*) #([0-9a-f]{{4}})(?: : {_AWAY})*")
# From 23.02 this replaces any reason when a node registers with too few GPUs, and stays when they
# are back.
_TOO_FEW_GPUS = re.compile(rf"gres/gpu\S* count [a-z ]+ \(\d+ < \d+\)(?: : {_AWAY})*")
# In 22.05 these words replace the whole of a reason that has them from an earlier reboot.
_WIPED = re.compile(rf"reboot (?:issued|complete|timed out)(?: : {_AWAY})*")
_HELD = {"DRAIN", "FAIL"}
_DOWN = {"DOWN", "UNKNOWN", "FUTURE", "ERROR", "NOT_RESPONDING", "INVALID_REG", "REBOOT_ISSUED"}
_BUSY = {"ALLOCATED", "MIXED", "COMPLETING"}
_REBOOTING = {"REBOOT_REQUESTED", "REBOOT_ISSUED"}


class SlurmNode(NamedTuple):
    """One node's state, with what only Slurm's adapter needs to know of it."""

    state: NodeState
    flags: set[str]
    is_signed: bool  # Its reason is ours, even if Slurm has dropped the drain.


def sign_reason(reason: str) -> str:
    # scontrol strips quotes, and prints other characters by the locale's rules.
    words = re.sub(r"[^ -~]", " ", reason.replace('"', "'"))[:MAX_REASON].split()
    text = " ".join(words) or "drained"
    return f"{PREFIX}{text} #{stable_id(text)[:4]}"


def _is_signed(reason: str) -> bool:
    marked = _OURS.fullmatch(reason)
    return bool(marked and stable_id(marked[1]).startswith(marked[2]))


def _standing(flags: set[str], reason: str, was_ours: bool) -> Standing:
    wiped = _WIPED.fullmatch(reason)
    ours = _is_signed(reason) or (was_ours and (wiped or _TOO_FEW_GPUS.fullmatch(reason)))
    if flags & _HELD:
        return "ours" if ours else "down" if wiped else "theirs"
    # A resume marks a node as not responding until its next ping, which must not hide the resume.
    down = flags & _DOWN - ({"NOT_RESPONDING"} if was_ours else set())
    if not down:  # Whatever its reason: one that awaits a plain reboot still takes jobs.
        return "in_service"
    return "down" if ours or _NOBODYS.fullmatch(reason) else "theirs"


def parse_nodes(listing: str, were_ours: Container[str] = ()) -> dict[str, SlurmNode]:
    """The listing has the same form in releases that have no JSON."""
    nodes = {}
    for record in f"\n{listing}".split("\nNodeName=")[1:]:
        name = record.split(maxsplit=1)[0]
        said = re.search(r"\n   State=(\S+)", record)
        if not said:
            raise TryLater(f"scontrol printed no state for {name}")
        flags = set(said[1].replace("*", "+NOT_RESPONDING").split("+"))
        # Further lines of a reason are indented more deeply than the next field is.
        found = re.search(r"\n   Reason=(.*(?:\n    .*)*)", record)
        stamped = found[1] if found else ""
        reason = " ".join(re.sub(r" \[[^\[\]]*@[^\[\]]*\]$", "", stamped, flags=re.M).split())
        standing = _standing(flags, reason, name in were_ours)
        boot_s = re.search(r"\n   BootTime=(\d+)\s", record)  # It is `None` until one registers.
        state = NodeState(
            standing,
            "" if standing == "in_service" else reason or said[1],
            busy=bool(flags & _BUSY),
            has_gpus=bool(re.search(r"\n   Gres=(?:.*,)?gpu\b", record)),
            boot_ms=int(boot_s[1]) * 1000 if boot_s else None,
            rebooting=bool(flags & _REBOOTING),
        )
        nodes[name] = SlurmNode(state, flags, _is_signed(reason))
    return nodes
