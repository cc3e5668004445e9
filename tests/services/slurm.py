"""A real slurmctld and a slurmd for each node, on loopback. They need root."""

import os
import re
import socket
import subprocess
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

from tests.services import free_ports, require
from tests.services.daemons import Daemons, program

CPU_NODE = "c1"


def _on_loopback():
    """Slurm listens on its host name's address, so where need be it gets another host name."""
    try:
        if socket.gethostbyname(socket.gethostname()) == "127.0.0.1":
            return []
    except socket.gaierror:
        pass  # A name with no address needs replacing too.
    return [program("unshare"), "--uts", "sh", "-c", 'hostname localhost && exec "$@"', "sh"]


class SlurmCluster(Daemons):
    def __init__(self, directory, gpu_nodes=3, **settings):
        """`settings` are more lines of slurm.conf."""
        super().__init__(directory)
        self._settings = settings
        self._gpu_nodes = [f"n{number + 1}" for number in range(gpu_nodes)]

    def start(self):
        slurmctld, munged = map(program, ("slurmctld", "munged"))
        require(os.geteuid() == 0, "The root user, which slurmd needs,")
        home, self.conf_file = self.directory, self.directory / "slurm.conf"
        self._environment = {"PATH": os.environ["PATH"], "SLURM_CONF": str(self.conf_file)}
        self._configure()
        (home / "munge.key").write_bytes(os.urandom(128))
        (home / "munge.key").chmod(0o600)
        files = (f"--{part}-file={home}/munge.{part}" for part in ("key", "pid", "seed"))
        self.launch("munged", munged, "--foreground", "--force", f"--socket={home}/munge", *files)
        self.wait_until((home / "munge").exists)
        self.launch("slurmctld", *_on_loopback(), slurmctld, "-D", "-c", env=self._environment)
        self.wait_until(lambda: "UP" in self.run("scontrol", "ping", check=False))
        for node in (*self._gpu_nodes, CPU_NODE):
            self._launch_slurmd(node)
        self.wait_until(self._all_idle)

    def _launch_slurmd(self, node, *flags):
        command = [*_on_loopback(), program("slurmd"), "-D", "-N", node, *flags]
        self.launch(node, *command, env=self._environment | {"NODE": node})

    def _configure(self):
        home = self.directory
        control, *ports = free_ports(len(self._gpu_nodes) + 2)
        for folder in ("state", "spool"):
            (home / folder).mkdir()
        (home / "reboots").touch()
        (home / "reboot").write_text(f'#!/bin/sh\necho "$NODE" >>{home}/reboots\n')
        (home / "reboot").chmod(0o755)
        settings = {
            "ClusterName": "test",
            "SlurmctldHost": "localhost(127.0.0.1)",
            "SlurmctldPort": control,
            "SlurmUser": "root",
            "AuthInfo": f"socket={home}/munge",
            "CommunicationParameters": "NoCtldInAddrAny,NoInAddrAny",
            "StateSaveLocation": home / "state",
            "SlurmdSpoolDir": home / "spool/%n",
            "SlurmctldPidFile": home / "slurmctld.pid",
            "SlurmdPidFile": home / "%n.pid",
            "ProctrackType": "proctrack/pgid",
            "TaskPlugin": "task/none",
            "MpiDefault": "none",
            "MailProg": "/bin/true",
            "RebootProgram": home / "reboot",  # Nothing reboots: see `finish_reboot`.
            "SelectType": "select/cons_tres",
            "SlurmdParameters": "config_overrides",
            "SchedulerParameters": "batch_sched_delay=0",
            "SlurmdTimeout": 0,
            "MessageTimeout": 30,
            "GresTypes": "gpu",
        }
        lines = [f"{key}={value}" for key, value in (settings | self._settings).items()]
        for node, port in zip((*self._gpu_nodes, CPU_NODE), ports, strict=True):
            gres = "" if node == CPU_NODE else " Gres=gpu:1"
            lines += [
                f"NodeName={node} NodeHostname=localhost NodeAddr=127.0.0.1 Port={port}{gres}"
            ]
        lines += ["NodeSet=pair Nodes=n[1-2]", "PartitionName=main Nodes=ALL Default=YES"]
        self.conf_file.write_text("\n".join(lines) + "\n")
        gpu_nodes = ",".join(self._gpu_nodes)
        (home / "gres.conf").write_text(f"NodeName={gpu_nodes} Name=gpu File=/dev/null\n")

    def run(self, *command, check=True):
        done = subprocess.run(
            command, env=self._environment, capture_output=True, text=True, timeout=120
        )
        assert done.returncode == 0 or not check, done.stderr
        return done.stdout.strip()

    def settings(self, **changes):
        return {"type": "slurm", "conf_file": str(self.conf_file), "timeout_s": 60} | changes

    def update(self, node, *changes):
        self.run("scontrol", "update", f"NodeName={node}", *changes)

    def show(self, node):
        return self.run("scontrol", "show", "node", node)

    def flags(self, node):
        return set(re.search(r"State=(\S+)", self.show(node))[1].split("+"))

    def reboots(self, node):
        """How often its slurmd has run the RebootProgram."""
        return (self.directory / "reboots").read_text().split().count(node)

    def await_reboot(self, node):
        self.wait_until(lambda: "REBOOT_ISSUED" in self.show(node))

    def boot(self, node):
        """For a node whose slurmd has been killed."""
        self._launch_slurmd(node, "-b")

    def finish_reboot(self, node):
        """Stands in for a reboot that was asked for: a new slurmd says that it has just booted."""
        self.await_reboot(node)
        self.kill(node)
        time.sleep(2)  # Slurm counts whole seconds, and the boot must be later than the request.
        self.boot(node)
        self.wait_until(lambda: "REBOOT_ISSUED" not in self.show(node))

    def _listing(self):
        return self.run("sinfo", "--noheader", "--Node", "--format=%N %T").splitlines()

    def states(self):
        """Without the `*` that a node has from its release until it next answers."""
        return dict(line.rstrip("*").split() for line in self._listing())

    def reason(self, node):
        return self.run("sinfo", "--noheader", f"--nodes={node}", "--format=%E")

    def _all_idle(self):
        return all(line.endswith(" idle") for line in self._listing())

    def queue(self, node, script, *options):
        options += ("--parsable", f"--nodelist={node}", f"--chdir={self.directory}")
        return self.run("sbatch", *options, "--output=%j.out", "--wrap", script)

    def submit(self, node, script, *options):
        """The job's id, once its script has printed `up`."""
        job = self.queue(node, script, *options)
        self.wait_until(lambda: "up" in self.output(job).splitlines())
        return job

    def output(self, job):
        file = self.directory / f"{job}.out"
        return file.read_text() if file.exists() else ""

    def job_state(self, job):
        return self.run("squeue", "--noheader", "--states=all", f"--jobs={job}", "--format=%T")

    def reset(self):
        """Ends every job, and puts every node back in service."""
        self.run("scancel", "--user=root", "--full", "--signal=KILL", check=False)
        self.run("scancel", "--user=root", "--state=PENDING", check=False)
        self.wait_until(lambda: not self.run("squeue", "--noheader"))
        for node, state in self.states().items():
            if state.startswith(("drain", "down", "fail")):
                self.update(node, "State=RESUME")
        self.wait_until(self._all_idle)


@contextmanager
def slurm_cluster(**options):
    # Not in pytest's folder: sockets need a short path, and one test is another user.
    with tempfile.TemporaryDirectory(prefix="slurm") as directory:
        Path(directory).chmod(0o755)
        with SlurmCluster(Path(directory), **options) as cluster:
            yield cluster
