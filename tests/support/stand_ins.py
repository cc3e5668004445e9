"""Stand-ins for the programs that load, reset or reboot a machine. They are all that PATH has."""

import json
import sys
from pathlib import Path

ROOT = Path(__file__).parents[2]

# It refuses a reset while any process has the stub's library open, as the driver would.
NVIDIA_SMI = """
import fcntl
targets = [g for g in gpus.gpus[: gpus.count] if uuid(g.card) in args[args.index("-i") + 1]]
if "-pm" in args:
    for gpu in targets:
        gpu.not_persistent = args[-1] == "0"
    sys.exit(0)
{before}
try:
    fcntl.flock(open(os.environ["NVML_STUB"]), fcntl.LOCK_EX | fcntl.LOCK_NB)
    assert all(gpu.not_persistent for gpu in targets)
except (BlockingIOError, AssertionError):
    print("The following GPUs could not be reset:\\n  GPU 0000:1A:00.0: In use by another client")
    sys.exit(255)
for gpu in targets:
    gpu.recovery_action = gpu.remap_pending = gpu.error = gpu.open_error = 0
{after}
"""
LOAD_TESTS = ("memory", "pcie", "diagnostic", "targeted_stress", "targeted_power")
_DCGM_3_NAMES = {"memory": "GPU Memory", "pcie": "PCIe"}


class StandIns:
    def __init__(self, directory, monkeypatch):
        self.directory, self._log = directory / "bin", directory / "calls"
        self.directory.mkdir()
        self._log.touch()
        monkeypatch.setenv("PATH", str(self.directory))

    def add(self, name, code=""):
        """`code` is Python, which has `args`, and the stub's `gpus` if it names them."""
        lines = [f"#!{sys.executable} -S", "import os, sys, time", "args = sys.argv[1:]"]
        lines += [f"print({name!r}, *args, file=open({str(self._log)!r}, 'a'), flush=True)"]
        if "gpus." in code:
            lines += [f"sys.path.insert(0, {str(ROOT / 'tests/support')!r})"]
            lines += ["from nvml_stub import attach, uuid", "del sys.path[0]"]
            lines += ["gpus = attach(os.environ['NVML_STUB'])"]
        (self.directory / name).write_text("\n".join([*lines, code]))
        (self.directory / name).chmod(0o755)

    def nvidia_smi(self, before="", after=""):
        self.add("nvidia-smi", NVIDIA_SMI.format(before=before, after=after))

    def dcgmi(self, document, before=""):
        self.add("dcgmi", f"{before}\nprint({json.dumps(document, indent=2)!r})")

    @property
    def calls(self):
        return self._log.read_text().splitlines()


def diag(version, count=4, **changes):
    """A report of level 3. A change gives a test's result on gpu1, or None to leave it out."""

    def test(name):
        results = [{"status": "Pass" if name in ("software", *LOAD_TESTS) else "Skip"}] * count
        results[1] = changes.get(name, results[1])
        if version == 3:
            results = [each and each | {"gpu_id": str(gpu)} for gpu, each in enumerate(results)]
            shown = _DCGM_3_NAMES.get(name, name.replace("_", " ").title())
            return {"name": shown, "results": results}
        where = [{"entity_group": "GPU", "entity_id": gpu} for gpu in range(count)]
        results = [each | place for each, place in zip(results, where, strict=True) if each]
        worst = min(each["status"] for each in results)
        return {"name": name, "results": results, "test_summary": {"status": worst}}

    software = test("software")
    if version == 3:
        software = {"name": "Denylist", "results": [changes.get("software", {"status": "Pass"})]}
    categories = [
        {"category": "Deployment", "tests": [software]},
        {"category": "Hardware", "tests": [*map(test, (*LOAD_TESTS, "memory_bandwidth", "eud"))]},
    ]
    root = "DCGM GPU Diagnostic" if version == 3 else "DCGM Diagnostic"
    return {root: {"test_categories": categories}}
