"""Rackwatch's own commands on a node, by whichever way the site has of running one there."""

import re
import threading
from collections.abc import Callable, Sequence

from rackwatch.control.adapters.protocols import Ending, Result, Task, TaskName
from rackwatch.control.adapters.schedulers.orders import is_plain
from rackwatch.control.adapters.tasks.programs import DETAIL_LENGTH, ENDINGS, Exit, overdue
from rackwatch.core.devices import pci_address
from rackwatch.core.settings.node_access import Access

# Runs a program and its arguments on the task's node, whose name is plain, until it ends or the
# event is set. The task's name says what rights that needs.
Runner = Callable[[TaskName, Sequence[str], Task, threading.Event], Exit]

_EXIT_FAILED = 1
_EXITS_UNSTARTED = (2, 126, 127)  # A command that this release lacks, or no program to run.
_GPU = re.compile(r"gpu[0-9]+")
# What ssh, srun and sudo say when they have surely started nothing.
_UNSTARTED = re.compile(
    r"^ssh: (?:connect to host|Could not resolve)|Permission denied \(|Host key verification failed"
    r"|Task launch for .* failed on node .*: (?:Communication connection failure|Can't find)"
    r"|error: execve\(\)|^sudo: .*(?:password is required|command not found)",
    re.M,
)
_CRASH = "Traceback (most recent call last):"  # Python then exits with 1 too.


class OnNode:
    """The performers that run `rackwatch check` and `rackwatch repair` on a node."""

    def __init__(self, runner: Runner, access: Access, site_file: str | None) -> None:
        self._runner, self._access, self._site_file = runner, access, site_file

    def check(self, task: Task, stop: threading.Event) -> Result:
        level = ["--level", str(self._access.level)] if self._access.level else []
        words = ["check", "--node", task.node, *level, *["--json"] * task.as_json]
        return self._run("check", words, task, stop)

    def reset(self, task: Task, stop: threading.Event) -> Result:
        parts = [device.partition("/")[2] for device in task.devices]
        are_gpus = all(_GPU.fullmatch(part) or pci_address(part) == part for part in parts)
        words = ["repair", "reset", "--node", task.node, *(parts if are_gpus else ())]
        return self._run("reset", words, task, stop)

    def evidence(self, task: Task, stop: threading.Event) -> Result:
        return self._run("evidence", ["repair", "evidence", "--node", task.node], task, stop)

    def reboot(self, task: Task, stop: threading.Event, boot_id: str = "") -> Result:
        """With a boot's id, the command does nothing in any other boot."""
        when = ["--boot-id", boot_id] if boot_id else ["--now"]
        return self._run("reboot", ["repair", "reboot", *when], task, stop)

    def _run(self, name: TaskName, words: list[str], task: Task, stop: threading.Event) -> Result:
        # A site's own command may well hand its words to a shell, so quoting is not enough.
        for odd in (each for each in (task.node, task.scheduler_name) if not is_plain(each)):
            return Result("not_run", f"{odd!r} is not one plain name")
        config = ["--config", self._site_file] if self._site_file else []
        ended = self._runner(name, [*self._access.program, *words, *config], task, stop)
        output = ended.stdout if task.as_json else ended.stdout + ended.stderr
        if ended.status == "overdue":
            return overdue(task, output)
        if ending := _verdict(name, ended):
            said = (ended.stderr, "") if task.as_json else (ended.stdout, ended.stderr)
            return Result(ending, _last_line(*said), output)
        # What did not run is tried again, and a reboot must never be repeated.
        is_safe = name != "reboot" or _never_started(ended)
        return Result("not_run" if is_safe else "unknown", _blame(ended, task), output)


def _verdict(name: TaskName, ended: Exit) -> Ending | None:
    """The program's own, if it gave one. sudo and srun also exit with 1, but print no outcome."""
    if isinstance(ended.status, str):
        return None
    if ended.status == _EXIT_FAILED:
        has_outcome = ended.stdout.strip() and _CRASH not in ended.stdout + ended.stderr
        return "failed" if has_outcome and not _UNSTARTED.search(ended.stderr) else None
    ending = ENDINGS.get(ended.status)
    return "not_run" if (name, ending) == ("check", "no_way") else ending


def _never_started(ended: Exit) -> bool:
    return ended.status in ("unstarted", *_EXITS_UNSTARTED) or bool(_UNSTARTED.search(ended.stderr))


def _last_line(*texts: str) -> str:
    """Of the first that has any."""
    lines = next((text for text in texts if text.strip()), "").strip().splitlines()
    return " ".join("".join(lines[-1:]).split())[:DETAIL_LENGTH]


def _blame(ended: Exit, task: Task) -> str:
    said = " ".join((ended.stderr.strip() or ended.stdout).split())[-DETAIL_LENGTH:]
    if isinstance(ended.status, str):
        return said
    return f"exit status {ended.status} on the way to {task.scheduler_name}: {said}".rstrip(": ")
