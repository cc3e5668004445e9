"""The ways to a node that are a program on the controller's host: ssh, srun, or the site's own."""

import os
import shlex
import signal
import threading
from collections.abc import Sequence
from pathlib import Path

from rackwatch.control.adapters.protocols import Task, TaskName
from rackwatch.control.adapters.schedulers import slurm_commands
from rackwatch.control.adapters.tasks.programs import Exit, naming, run_program
from rackwatch.core.settings.node_access import CommandAccess, SrunAccess, SshAccess
from rackwatch.core.settings.scheduler import SlurmSettings

# Nobody is there to type a password, and a node that dies must not leave ssh waiting.
_SSH_OPTIONS = ("-oBatchMode=yes", "-oConnectTimeout=15", "-oServerAliveInterval=15")
# The controller's own environment may hold secrets, and is not the node's.
_NODE_PATH = "PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
_SRUN_OPTIONS = ("--quiet", "--ntasks=1", "--mpi=none", "--chdir=/", f"--export={_NODE_PATH}")


def over_ssh(
    access: SshAccess,
    directory: Path,
    name: TaskName,
    words: Sequence[str],
    task: Task,
    stop: threading.Event,
) -> Exit:
    """ssh keeps the first value that it is given, so the site's options outrank ours."""
    login = ("-l", access.user) if access.user else ()
    command = ["ssh", *access.options, *_SSH_OPTIONS, "-T", *login, "--", task.scheduler_name]
    # The node's shell reads the words again.
    return run_program([*command, shlex.join(words)], directory, os.environ, task, stop)


def by_srun(
    access: SrunAccess,
    slurm: SlurmSettings,
    directory: Path,
    name: TaskName,
    words: Sequence[str],
    task: Task,
    stop: threading.Event,
) -> Exit:
    """A drained node takes no job, but its slurmd runs a step that has no allocation."""
    command = [slurm_commands.path_of("srun", slurm), *_SRUN_OPTIONS, *access.options]
    command += ["--no-allocate", "--disable-status", f"--nodelist={task.scheduler_name}", "--"]
    environment = slurm_commands.environment(slurm)
    # srun passes an interrupt on. Any other signal goes by slurmctld, which knows no such step.
    return run_program([*command, *words], directory, environment, task, stop, signal.SIGINT)


def by_command(
    access: CommandAccess,
    directory: Path,
    name: TaskName,
    words: Sequence[str],
    task: Task,
    stop: threading.Event,
) -> Exit:
    return run_program([*access.command, *words], directory, naming(task), task, stop)
