"""Resets GPUs with nvidia-smi while the agent stands aside, and proves that it has mended them."""

import shutil
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from rackwatch.collectors.boot import this_boot
from rackwatch.collectors.gpu_slots import GpuSlots
from rackwatch.collectors.handover import driver_to_ourselves
from rackwatch.collectors.nvml.journal import JOURNAL_FILE, add_attempts
from rackwatch.collectors.setup import Setup
from rackwatch.collectors.state import as_owner, recall, remember, try_lock
from rackwatch.collectors.upkeep.health import FABRIC, INVENTORY, PENDING_REMAP, RECOVERY, judge
from rackwatch.collectors.upkeep.holders import described, holders, resets_together, spans_nodes
from rackwatch.collectors.upkeep.outcome import EXIT_FAILED, Outcome, some
from rackwatch.collectors.upkeep.programs import Ran, run
from rackwatch.collectors.upkeep.survey import Seen, Survey, survey
from rackwatch.core.devices import pci_address
from rackwatch.core.errors import InputError
from rackwatch.core.repairs import EXIT_NO_WAY, EXIT_NOT_RUN
from rackwatch.core.times import now_ms

_SMI = "nvidia-smi"
_SMI_UNSUPPORTED, _SMI_FORBIDDEN = 3, 4
_PROOF = (INVENTORY, RECOVERY, PENDING_REMAP, FABRIC)
_LET_GO_S, _MODE_S, _RESET_S, _SETTLE_S, _LOOK_EVERY_S = 30.0, 60.0, 300.0, 120.0, 2.0


class _StoppedError(Exception):
    """Why a reset goes no further."""

    def __init__(self, status: int, cause: str) -> None:
        super().__init__(cause)
        self.status = status


@dataclass(frozen=True)
class _TurnedOff:
    """The GPUs whose persistence mode is ours to restore, in case a reset is killed."""

    boot_id: str
    gpus: tuple[str, ...]
    version: Literal[1] = 1


def reset(setup: Setup, directory: Path, devices: Sequence[str], *, force: bool) -> Outcome:
    attempt = _Reset(setup, directory)
    try:
        attempt.run(devices, force)
    except (_StoppedError, OSError) as error:
        status = error.status if isinstance(error, _StoppedError) else EXIT_FAILED
        how = {EXIT_NO_WAY: "cannot be made", EXIT_NOT_RUN: "was not tried"}.get(status, "failed")
        return Outcome(status, f"The reset of {attempt.subject} {how}{attempt.aside}: {error}")
    proof = "answered well afterwards, with no recovery action or remap pending"
    return Outcome(0, f"The reset of {attempt.subject} is proved{attempt.aside}: each {proof}")


class _Reset:
    """One attempt, from the choice of GPUs to the proof."""

    def __init__(self, setup: Setup, directory: Path) -> None:
        self._setup, self._directory = setup, directory
        self._slots, self._boot_id = GpuSlots(directory, read_only=True), this_boot(setup).id
        self._targets: list[Seen] = []
        self.aside = ""  # What is wrong besides the outcome.

    @property
    def subject(self) -> str:
        names = some((seen.name for seen in self._targets), 8)
        return f"{names or 'GPUs'} on {self._setup.node}"

    def run(self, devices: Sequence[str], force: bool) -> None:
        if not shutil.which(_SMI):
            raise _StoppedError(EXIT_NO_WAY, f"{_SMI} is not installed")
        with as_owner(self._directory):
            self._directory.mkdir(parents=True, exist_ok=True)
            lock = try_lock(self._directory / "reset.lock")
        if not lock:
            raise _StoppedError(EXIT_NOT_RUN, "another reset is under way")
        with lock:
            found = survey(self._setup, self._slots)
            self._choose(found, devices, force)
            agent = self._setup.site.agent
            wait_s = _LET_GO_S + max(agent.interval_s, agent.dcgmi.interval_s)
            with driver_to_ourselves(self._directory, wait_s) as is_ours:
                if not is_ours:
                    cause = f"the agent or a check has not let go of the driver in {wait_s:g} s"
                    raise _StoppedError(EXIT_NOT_RUN, cause)
                self._tell_agent(None)
                with self._without_persistence(found.gpus):
                    ran = run([_SMI, "-r", "-i", ",".join(map(_id, self._targets))], _RESET_S)
                    reset_ms = now_ms()
                    if ran.status != 0:
                        raise self._refusal(ran)
                self._prove()
                self._tell_agent(reset_ms)

    def _choose(self, found: Survey, devices: Sequence[str], force: bool) -> None:
        if found.driver == "absent":
            raise _StoppedError(EXIT_NO_WAY, f"no NVIDIA GPU was found ({found.cause})")
        if found.driver != "working":
            raise _StoppedError(EXIT_FAILED, f"the NVIDIA driver cannot be used ({found.cause})")
        names = {
            _find(device.removeprefix(f"{self._setup.node}/"), found.gpus).name
            for device in devices
        }
        is_all = not names or resets_together(self._setup, found.gpus)
        self._targets = [seen for seen in found.gpus if is_all or seen.name in names]
        if spans_nodes(found.gpus) and not force:
            cause = "its NVLink domain spans nodes, whose jobs could suffer; reboot, or add --force"
            raise _StoppedError(EXIT_NO_WAY, cause)
        for seen in self._targets:
            if pids := seen.values.get("pids"):
                users = some(described(self._setup.proc, pids), 3)
                raise _StoppedError(EXIT_NOT_RUN, f"{seen.name} is in use by {users}")
        for seen in self._targets:
            if hang := seen.troubles.get("source.hung"):  # It would only leave one more stuck.
                raise _StoppedError(EXIT_FAILED, f"on {seen.name} {hang}; reboot the node")

    def _tell_agent(self, proved_ms: int | None) -> None:
        attempts = {seen.gpu.pci: proved_ms for seen in self._targets if seen.gpu.pci}
        with as_owner(self._directory):
            is_safe = add_attempts(self._directory / JOURNAL_FILE, self._boot_id, attempts)
        if proved_ms and not is_safe:
            self.aside += ", and the agent could not be told"

    @contextmanager
    def _without_persistence(self, gpus: list[Seen]) -> Iterator[None]:
        path = self._directory / "persistence.json"
        usual = any(seen.values.get("persistent") for seen in gpus)  # For one that cannot say.
        ids = [_id(seen) for seen in self._targets if seen.values.get("persistent", usual)]
        with as_owner(self._directory):
            left = recall(_TurnedOff, path)
            owed = left.gpus if left and left.boot_id == self._boot_id else ()
            owed = tuple(each for each in map(_id, gpus) if each in (*owed, *ids))
            remember(_TurnedOff(self._boot_id, owed), path)
        try:
            if ids:  # If this fails and it matters, the reset says why.
                run([_SMI, "-i", ",".join(ids), "-pm", "0"], _MODE_S)
            yield
        finally:
            if off := _turn_persistence_on(owed):
                self.aside += ", and persistence mode could not be restored"
            with as_owner(self._directory):
                remember(_TurnedOff(self._boot_id, off), path)

    def _refusal(self, ran: Ran) -> _StoppedError:
        said = f"{ran.stdout} {ran.stderr}".lower()
        if ran.status == _SMI_FORBIDDEN:
            return _StoppedError(EXIT_FAILED, f"{_SMI} has no permission; run this as root")
        is_held = "in use" in said or "being used" in said
        if not is_held and (ran.status == _SMI_UNSUPPORTED or "not supported" in said):
            return _StoppedError(EXIT_NO_WAY, f"{_SMI} {ran.account}")
        if is_held and (pids := holders(self._setup.proc)):
            users = some(described(self._setup.proc, pids), 3)
            return _StoppedError(EXIT_FAILED, f"GPUs are held open by {users}")
        return _StoppedError(EXIT_FAILED, f"{_SMI} {ran.account}")

    def _prove(self) -> None:
        """A GPU takes a while to join its fabric again."""
        deadline = time.monotonic() + _SETTLE_S
        while doubt := self._doubt():
            if time.monotonic() >= deadline:
                raise _StoppedError(EXIT_FAILED, f"{_SETTLE_S:g} s after it, {doubt}")
            time.sleep(_LOOK_EVERY_S)

    def _doubt(self) -> str:
        """What is still to be waited for. Raises for what waiting will not mend."""
        found = survey(self._setup, self._slots)
        if found.driver != "working":
            raise _StoppedError(EXIT_FAILED, f"the driver does not work after it ({found.cause})")
        after, doubts = {seen.name: seen for seen in found.gpus}, []
        for place, before in enumerate(self._targets):
            seen = after.get(before.name)
            if seen is None or before.gpu.uuid not in ("", seen.gpu.uuid):
                raise _StoppedError(EXIT_FAILED, f"after it, {before.name} is not the same card")
            self._targets[place] = seen  # One that could not be opened has its address now.
            for item in (each for each in judge(seen) if each.name in _PROOF):
                if item.verdict == "failed":
                    raise _StoppedError(EXIT_FAILED, f"after it, on {item.cause}")
                if item.verdict == "not_run":
                    doubts.append(f"on {item.cause}")
        return doubts[0] if doubts else ""


def _turn_persistence_on(ids: tuple[str, ...]) -> tuple[str, ...]:
    """Gives those for which it failed. Each has a call, as one lost GPU fails a call for all."""
    deadline = time.monotonic() + 2 * _MODE_S

    def turn_on(gpu: str) -> bool:
        limit_s = max(_LOOK_EVERY_S, min(_MODE_S, deadline - time.monotonic()))
        return run([_SMI, "-i", gpu, "-pm", "1"], limit_s).status == 0

    return tuple(gpu for gpu in ids if not turn_on(gpu))


def _id(seen: Seen) -> str:
    """What nvidia-smi knows it by."""
    return seen.gpu.uuid or (f"{seen.gpu.pci}.0" if seen.gpu.pci else str(seen.nvml_index))


def _find(device: str, gpus: list[Seen]) -> Seen:
    name = device.strip().lower()
    for seen in gpus:
        uuid = seen.gpu.uuid.lower()
        is_named = name and name in (seen.name, uuid, uuid.removeprefix("gpu-"))
        if is_named or pci_address(name) == seen.gpu.pci:
            return seen
    known = some((seen.name for seen in gpus), 16)
    raise InputError(f"{device[:60]!r} is no GPU of this node; give a UUID, an address or {known}")
