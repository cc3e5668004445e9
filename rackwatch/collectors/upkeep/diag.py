"""Loads the GPUs with `dcgmi diag`, and says what that has proved of each."""

from collections.abc import Iterator

from rackwatch.collectors.setup import Setup
from rackwatch.collectors.upkeep.diag_report import SOFTWARE, Report, Result, read_report
from rackwatch.collectors.upkeep.health import Item, Verdict
from rackwatch.collectors.upkeep.programs import Ran, here_or_on_the_host, run
from rackwatch.collectors.upkeep.survey import Seen
from rackwatch.core.errors import InputError

DIAG = "diag"

_LIMITS_S = {1: 300, 2: 1200, 3: 3300, 4: 14_400}
# From each level on, every GPU needs a pass from one test of each group. DCGM skips the rest
# (memory bandwidth, nvbandwidth, pulse, EUD) on some healthy GPUs, or lacks them.
_NEEDED = (
    (1, (SOFTWARE,)),
    (2, ("memory",)),
    (2, ("pcie",)),
    (3, ("diagnostic",)),
    (3, ("targeted_stress", "targeted_power")),
    (4, ("memtest",)),
)
# An exit status is DCGM's own code, modulo 256. 226 is for a failed test, but also for much else.
_ISOLATE = 205
_OBSTACLES = {
    198: "has no test for these GPUs",
    202: "is paused",
    203: "was killed",
    204: "lacks its nvvs program",
    215: "could not launch its tests",
    217: "is already running",
    222: "found the GPUs in use",
    235: "cannot connect to DCGM's host engine",
}


def load(setup: Setup, gpus: list[Seen], level: int) -> list[Item]:
    command = [*setup.site.agent.dcgmi.command, "diag", "-r", str(level), "--json"]
    return judge_run(run(here_or_on_the_host(command, setup.proc), _LIMITS_S[level]), gpus, level)


def judge_run(ran: Ran, gpus: list[Seen], level: int) -> list[Item]:
    if ran.is_missing:
        return [Item(DIAG, None, "not_run", "dcgmi is not installed, so no load was run")]
    try:
        report, problem = read_report(ran.stdout), ""
    except InputError as error:
        report, problem = Report(), f"printed no report ({error}), and {ran.account}"
    names = _names(report, gpus)
    items = [_item(result, names) for result in report.results]
    if ran.status == _ISOLATE and all(item.verdict != "failed" for item in items):
        items.append(Item(DIAG, None, "failed", "dcgmi diag says that a GPU must be isolated"))
    if obstacle := _OBSTACLES.get(ran.status or 0):
        problem = obstacle
    elif report.errors:
        problem = f"could not run: {' '.join(report.errors)}"
    elif ran.status != 0 and not problem and all(r.status != "fail" for r in report.results):
        problem = f"{ran.ending}, though no test failed"
    if problem:
        return [*items, Item(DIAG, None, "not_run", f"dcgmi diag {problem}")]
    return items + [item for seen in gpus for item in _gaps(seen, report, names, level)]


def _names(report: Report, gpus: list[Seen]) -> dict[int | None, str]:
    """Ours for DCGM's numbers. Those are NVML's, unless the GPUs changed under its host engine."""
    by_serial = {seen.gpu.serial: seen.name for seen in gpus}
    sure = {gpu: by_serial[serial] for gpu, serial in report.serials.items() if serial in by_serial}
    rest = (seen for seen in gpus if seen.name not in sure.values() and seen.nvml_index is not None)
    return {seen.nvml_index: seen.name for seen in rest} | sure


def _item(result: Result, names: dict[int | None, str]) -> Item:
    verdict: Verdict = "skipped"
    told = f"proved nothing ({result.status or 'no result'})"
    if result.status == "pass":
        verdict, told = "passed", "passed"
    elif result.status == "fail" and result.is_setting and result.test == SOFTWARE:
        verdict, told = "not_run", "objects to a setting"  # No repair would mend that.
    elif result.status == "fail":
        verdict, told = "failed", "failed"
    detail = f"DCGM's {result.test} test {told}{': ' * bool(result.text)}{result.text}"
    return Item(f"{DIAG}.{result.test}", names.get(result.gpu), verdict, detail)


def _gaps(seen: Seen, report: Report, names: dict[int | None, str], level: int) -> Iterator[Item]:
    """The tests that should have passed on this GPU, and neither passed nor failed."""
    own = [
        result
        for result in report.results
        if names.get(result.gpu) == seen.name or (result.gpu, result.test) == (None, SOFTWARE)
    ]
    has_ecc = "ecc_uncorrected_total" in seen.values  # Without it DCGM skips its memory test.
    for from_level, tests in _NEEDED:
        results = [result for result in own if result.test in tests]
        is_needed = level >= from_level and (has_ecc or tests != ("memory",))
        if is_needed and not any(result.status in ("pass", "fail") for result in results):
            why = f"{results[0].status} {results[0].text}".strip() if results else "no result"
            mig = ", and MIG is on" * bool(seen.values.get("mig_enabled"))
            detail = f"DCGM's {' or '.join(tests)} test did not pass on it{mig} ({why})"
            yield Item(DIAG, seen.name, "not_run", detail)
