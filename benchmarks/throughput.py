"""Rackwatch's speed and size against its targets, alone and beside VictoriaMetrics.

    python -m benchmarks.throughput [--quick] [PART...]

Prints Markdown as each part ends, and last one table of all targets. Exits 1 if a check of
correctness or of keeping up fails; a missed target is only marked. The telemetry is simulated;
docs/performance.md has the method.
"""

import argparse
import os
import platform
import sys
import time
import traceback
from dataclasses import fields, replace
from pathlib import Path

from benchmarks import peers
from benchmarks.parts import EXTRAS, PARTS, QUICK, QUICK_PARTS, Bench, Sizes
from benchmarks.tables import print_targets
from tests.services.kafka import JARS


def describe_machine() -> str:
    lines = Path("/proc/cpuinfo").read_text().splitlines()
    models = (line.partition(": ")[2] for line in lines if line.startswith("model name"))
    cores, model = len(os.sched_getaffinity(0)), next(models, platform.machine())
    return f"{cores} cores of {model}, Python {platform.python_version()}"


def parse_arguments() -> tuple[list[str], Sizes]:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    names = f"by default {', '.join(PARTS)}; also {', '.join(EXTRAS)}"
    parser.add_argument("parts", nargs="*", metavar="PART", help=names)
    parser.add_argument("--quick", action="store_true", help="shorter runs, and fewer parts")
    for each in fields(Sizes):
        meaning = f"{each.metadata['meaning']} (default {each.default})"
        parser.add_argument(_option(each.name), type=each.type, help=meaning, metavar="N")
    given = vars(parser.parse_args())
    usual_parts, sizes = (QUICK_PARTS, QUICK) if given.pop("quick") else (PARTS, Sizes())
    parts = given.pop("parts") or list(usual_parts)
    sizes = replace(sizes, **{name: value for name, value in given.items() if value is not None})
    if unknown := set(parts).difference(PARTS, EXTRAS):
        parser.error(f"{', '.join(unknown)}: the parts are {', '.join((*PARTS, *EXTRAS))}")
    for each in fields(Sizes):
        if getattr(sizes, each.name) < (least := each.metadata["least"]):
            parser.error(f"{_option(each.name)} starts at {least}")
    if not peers.PROGRAM.exists():
        parser.error("VictoriaMetrics is missing: `make bench` builds it")
    if not JARS.exists() and not {"kafka", "rack", "scale-out", "sizing"}.isdisjoint(parts):
        parser.error("Kafka is missing: run `make services`")
    return parts, sizes


def _option(name: str) -> str:
    return f"--{name.replace('_', '-')}"


def _print_heading(parts: list[str], sizes: Sizes) -> None:
    print(f"Simulated telemetry, on {describe_machine()}.")
    changed = [
        f"`{_option(each.name)}` is {value:g}, not {each.default:g}"
        for each in fields(Sizes)
        if (value := getattr(sizes, each.name)) != each.default
    ]
    if changed:
        print(f"Unlike the whole benchmark: {'; '.join(changed)}.")
    if left_out := [part for part in PARTS if part not in parts]:
        print(f"Left out: {', '.join(left_out)}.")
    sys.stdout.flush()


def _run(bench: Bench, part: str) -> list[str]:
    """Gives what failed. A part that breaks down does not cost the others their figures."""
    began_s, before = time.monotonic(), len(bench.checks)
    try:
        getattr(bench, part.replace("-", "_"))()
    except Exception as error:  # noqa: BLE001
        traceback.print_exc()
        bench.checks.append((f"{part}: {error!r}", False))
    checks = bench.checks[before:]
    failed = [check for check, passed in checks if not passed]
    took_s, passed = time.monotonic() - began_s, len(checks) - len(failed)
    print(f"\n`{part}` took {took_s:.0f} s, and {passed} of {len(checks)} checks pass.", flush=True)
    _print_failures(failed)
    return failed


def _print_failures(failed: list[str]) -> None:
    for check in failed:
        print(f"\n**Failed:** {check}.", flush=True)


def main() -> int:
    parts, sizes = parse_arguments()
    _print_heading(parts, sizes)
    with Bench(sizes) as bench:
        failed = [check for part in parts for check in _run(bench, part)]
    if len(parts) > 1:
        print_targets("all", bench.targets)
        _print_failures(failed)
    return int(bool(failed))


if __name__ == "__main__":
    sys.exit(main())
