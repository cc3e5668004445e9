"""Builds the stand-in for NVIDIA's library, and steers it while the real `pynvml` calls it."""

import ctypes
import mmap
import shutil
import subprocess
from pathlib import Path

AMPERE, HOPPER, BLACKWELL, VOLTA = range(4)
COMPILER = shutil.which("cc") or shutil.which("gcc")


def _integers(names):
    return [(name, ctypes.c_int) for name in names.split()]


class _Gpu(ctypes.Structure):
    _fields_ = (
        *_integers("slot card open_error error power_error hang xid pid mig links_down"),
        *_integers("zeroed not_persistent fabric_state fabric_status fabric_mask fabric_summary"),
        *_integers("recovery_action remap_pending remap_failed sram_exceeded cluster ecc_off"),
    )


class _Machine(ctypes.Structure):
    _fields_ = (
        *_integers("count family driver_major driver_minor init_error init_hang one_lock crash"),
        *_integers("field_calls fields_asked shutdowns"),
        ("gpus", _Gpu * 16),
    )

    def fit(self, slots):
        """As after a boot at which the driver found cards in these slots."""
        self.count = len(slots)
        for index, slot in enumerate(slots):
            self.gpus[index] = _Gpu(
                slot, 100 + slot, fabric_state=3, fabric_mask=0x1AA, fabric_summary=1
            )


def build(directory, *options):
    from importlib.metadata import files  # Slow, and stand-in programs import this module.

    header = next(file for file in files("nvidia-nvml-dev") if file.name == "nvml.h").locate()
    source = Path(__file__).with_name("nvml_stub.c")
    command = [COMPILER, "-Wall", "-Werror", "-Wno-unused-variable", "-shared", "-fPIC", *options]
    command += [f"-I{Path(header).parent}", "-o", directory / "libnvidia-ml.so.1", source]
    subprocess.run(command, check=True)
    return directory


def attach(path):
    with Path(path).open("r+b") as file:
        return _Machine.from_buffer(mmap.mmap(file.fileno(), 0))


def machine(library_dir, directory, count):
    """The state to change, and the environment in which a process sees it."""
    path = directory / "nvml-stub"
    path.write_bytes(bytes(ctypes.sizeof(_Machine)))
    state = attach(path)
    state.family, state.driver_major, state.driver_minor = HOPPER, 580, 82
    state.fit(range(count))
    return state, {"LD_LIBRARY_PATH": str(library_dir), "NVML_STUB": str(path)}


def pci(slot):
    return f"0000:{0x1A + 0x10 * slot:02x}:00"


def uuid(card):
    return f"GPU-{card:08x}-0000-4000-8000-000000000000"
