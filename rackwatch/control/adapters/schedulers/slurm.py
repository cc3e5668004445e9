"""Slurm, through its own commands. A drain lets running jobs finish.

A node has one reason, which the next writer replaces, so the reason is the mark of ownership. Ours
has a prefix and ends in a checksum: an operator who edits it, or adds a note, has taken the hold.
"""

import logging
import os
import re
import subprocess
from collections.abc import Container, Mapping, Sequence

from rackwatch.control.adapters.protocols import NodeState, Order, Refused, Standing, TryLater
from rackwatch.control.adapters.schedulers.orders import having, plain_names
from rackwatch.control.adapters.schedulers.slurm_jobs import parse_jobs
from rackwatch.core.findings import stable_id
from rackwatch.core.records import Allocation
from rackwatch.core.settings.scheduler import SlurmSettings

logger = logging.getLogger(__name__)

PREFIX = "rackwatch: "
MAX_REASON = 200
LIST_JOBS_TIMEOUT_S = 45  # At least. A long queue is slow to list, and nothing waits for it.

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
_HELD = {"DRAIN", "FAIL"}
_DOWN = {"DOWN", "UNKNOWN", "FUTURE", "ERROR", "NOT_RESPONDING", "INVALID_REG", "REBOOT_ISSUED"}
# A check must not start on a node that is about to reboot.
_BUSY = {"ALLOCATED", "MIXED", "COMPLETING", "REBOOT_REQUESTED", "REBOOT_ISSUED"}
_NOT_FOUND = re.compile(r"^Node \S+ not found$", re.M)  # It exits with 1, and lists the others.
_FINAL = re.compile(r"Invalid user id|Access/permission denied")
_SIGNAL_FLAGS = {"steps": [], "batch": ["--batch"], "all": ["--full"]}


def sign_reason(reason: str) -> str:
    # scontrol strips quotes, and prints other characters by the locale's rules.
    words = re.sub(r"[^ -~]", " ", reason.replace('"', "'"))[:MAX_REASON].split()
    text = " ".join(words) or "drained"
    return f"{PREFIX}{text} #{stable_id(text)[:4]}"


def _standing(flags: set[str], reason: str, was_ours: bool) -> Standing:
    marked = _OURS.fullmatch(reason)
    signed = marked and stable_id(marked[1]).startswith(marked[2])
    ours = signed or (was_ours and _TOO_FEW_GPUS.fullmatch(reason))
    if held := flags & _HELD:
        return "ours" if ours and held == {"DRAIN"} else "theirs"
    # A resume marks a node as not responding until its next ping, which must not hide the resume.
    down = flags & _DOWN - ({"NOT_RESPONDING"} if was_ours else set())
    if not down:  # Whatever its reason: one that awaits a plain reboot still takes jobs.
        return "in_service"
    return "down" if ours or _NOBODYS.fullmatch(reason) else "theirs"


def parse_nodes(listing: str, were_ours: Container[str] = ()) -> dict[str, NodeState]:
    """Reads `scontrol show node`, which has the same form in releases that have no JSON."""
    states = {}
    for record in f"\n{listing}".split("\nNodeName=")[1:]:
        name = record.split(maxsplit=1)[0]
        state = re.search(r"\n   State=(\S+)", record)
        if not state:
            raise TryLater(f"scontrol printed no state for {name}")
        flags = set(state[1].replace("*", "+NOT_RESPONDING").split("+"))
        # Further lines of a reason are indented more deeply than the next field is.
        found = re.search(r"\n   Reason=(.*(?:\n    .*)*)", record)
        stamped = found[1] if found else ""
        reason = " ".join(re.sub(r" \[[^\[\]]*@[^\[\]]*\]$", "", stamped, flags=re.M).split())
        standing = _standing(flags, reason, name in were_ours)
        boot_s = re.search(r"\n   BootTime=(\d+)\s", record)  # It is `None` until one registers.
        states[name] = NodeState(
            standing,
            "" if standing == "in_service" else reason or state[1],
            busy=bool(flags & _BUSY),
            has_gpus=bool(re.search(r"\n   Gres=(?:.*,)?gpu\b", record)),
            boot_ms=int(boot_s[1]) * 1000 if boot_s else None,
        )
    return states


class Slurm:
    """The scheduler adapter for a Slurm cluster.

    It lifts only a drain whose reason it signed, and signals jobs only once their node is drained.
    """

    def __init__(self, settings: SlurmSettings) -> None:
        self._settings = settings
        self._ours: set[str] = set()  # As last read: a node's state does not tell what it was.
        self._with_gres: set[str] = set()
        self.list_jobs_s = settings.list_jobs_s

    def nodes(self) -> Mapping[str, NodeState]:
        if states := self._parse(self._run("scontrol", "--all", "show", "node")):
            self._with_gres = {name for name, state in states.items() if state.has_gpus}
            return states
        raise TryLater("scontrol listed no nodes; check PrivateData, and the user's rights")

    def jobs(self) -> Mapping[str, Sequence[Allocation]]:
        command = "scontrol", "--all", "--details", "show", "job"
        return parse_jobs(self._run(*command, least_s=LIST_JOBS_TIMEOUT_S), self._with_gres)

    def drain(self, order: Order) -> Mapping[str, NodeState]:
        names = plain_names(order)
        states = self._read(names)
        if not (fresh := having("in_service", states)):
            return states
        self._update(fresh, "State=DRAIN", f"Reason={sign_reason(order.reason)}")
        # The drain comes first, or a job that requeues on the signal could start here again.
        self._signal(fresh)
        return self._read(names)

    def release(self, order: Order) -> None:
        if ours := having("ours", self._read(plain_names(order))):
            self._update(ours, "State=UNDRAIN")  # RESUME would also clear DOWN, and a reboot.

    def _read(self, names: Sequence[str]) -> dict[str, NodeState]:
        """Only a node's exact name counts: Slurm would also take a host's, or a node set's."""
        if not names:
            return {}
        listing = self._run("scontrol", "--all", "show", "node", ",".join(names))
        states = self._parse(listing)
        if len(states) + len(_NOT_FOUND.findall(listing)) < len(names):
            raise TryLater("scontrol left some nodes out of its answer")
        return {name: states[name] for name in names if name in states}

    def _parse(self, listing: str) -> dict[str, NodeState]:
        states = parse_nodes(listing, self._ours)
        ours = having("ours", states)
        self._ours -= states.keys() - ours
        self._ours.update(ours)
        return states

    def _update(self, names: Sequence[str], *changes: str) -> None:
        self._run("scontrol", "update", f"NodeName={','.join(names)}", *changes)

    def _signal(self, names: Sequence[str]) -> None:
        if not (signal := self._settings.signal):
            return
        nodes, flags = ",".join(names), _SIGNAL_FLAGS[self._settings.signal_to]
        try:
            self._run("scancel", f"--signal={signal}", *flags, "--state=RUNNING", "-w", nodes)
        except (TryLater, Refused) as error:  # The drain stands, and no job is signalled twice.
            logger.warning("%s drained, but jobs may have missed the signal: %s", nodes, error)

    def _run(self, program: str, *arguments: str, least_s: float = 0) -> str:
        settings, timeout_s = self._settings, max(self._settings.timeout_s, least_s)
        path = settings.bin_dir / program if settings.bin_dir else program
        # These would change what a command prints, or which jobs or cluster it acts on.
        unwanted = ("SCONTROL_", "SCANCEL_", "SLURM_CLUSTERS")
        environment = {k: v for k, v in os.environ.items() if not k.startswith(unwanted)}
        environment["SLURM_TIME_FORMAT"] = "%s"  # By default times are local, and name no zone.
        if settings.conf_file:
            environment["SLURM_CONF"] = str(settings.conf_file)
        try:
            done = subprocess.run(
                [path, *arguments],
                stdin=subprocess.DEVNULL,
                capture_output=True,
                encoding="utf-8",
                errors="replace",
                env=environment,
                timeout=timeout_s,
            )
        except subprocess.TimeoutExpired:
            raise TryLater(f"{program} did not finish within {timeout_s:g} s") from None
        except OSError as error:
            raise TryLater(f"{path}: {error.strerror}; check `scheduler.bin_dir`") from None
        if done.returncode == 0 or ("node" in arguments and _NOT_FOUND.search(done.stdout)):
            return done.stdout
        said = " ".join((done.stderr or done.stdout).split())[-300:]
        if _FINAL.search(said):
            raise Refused(f"{program}: {said}; run as root, as SlurmUser or as a Slurm admin")
        raise TryLater(f"{program} exited with {done.returncode}: {said}")
