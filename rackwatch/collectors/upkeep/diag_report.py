"""Reads what `dcgmi diag --json` prints, in DCGM 3 and 4."""

import json
import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from pydantic import BaseModel, Field, ValidationError

from rackwatch.core.errors import InputError

_ROOTS = ("DCGM GPU Diagnostic", "DCGM Diagnostic")
_OBJECT = re.compile(r'\{\s*"')
_CONFIGURATION = 5  # An error's severity.
_USUAL_NAMES = {"gpu_memory": "memory"}  # DCGM 4's, for DCGM 3's.

SOFTWARE = "software"  # DCGM 4's one name for the deployment tests, which DCGM 3 lists singly.


class Result(NamedTuple):
    """One test's result for one GPU."""

    test: str
    gpu: int | None  # DCGM's number. None if it is about the whole node.
    status: str  # In lower case, such as `pass` or `not run`.
    text: str
    is_setting: bool  # All that it complains of is how the node is set up.


@dataclass
class Report:
    """All that one run printed."""

    results: list[Result] = field(default_factory=list)
    errors: list[str] = field(default_factory=list)  # Why it could not run, or run to its end.
    serials: dict[int, str] = field(default_factory=dict)  # By DCGM's number, where they differ.


class _Warning(BaseModel):
    warning: str = ""
    warnings: str = ""
    error_severity: object = None  # An odd one must not hide the failure.


class _Result(BaseModel):
    status: str = ""
    entity_group: str = "GPU"
    entity_id: int | None = None
    gpu_id: int | str | None = None
    gpu_ids: int | str | None = None
    cpu_id: int | str | None = None
    warnings: list[_Warning | str | None] | _Warning | str | None = None
    info: list[str | None] | str | None = None


class _Test(BaseModel):
    name: str | None = None
    # dcgmi leaves a null wherever it has passed over an index.
    results: list[_Result | None] | None = None
    test_summary: _Result | None = None


class _Category(BaseModel):
    category: str = ""
    tests: list[_Test | None] | None = None


class _Run(BaseModel):
    test_categories: list[_Category | None] | None = None
    runtime_error: str = ""


class _Entity(BaseModel):
    entity_id: int
    serial_num: str = ""


class _Group(BaseModel):
    entity_group: str = ""
    entities: list[_Entity] | None = None


class _Names(BaseModel):
    serials: dict[int, str] | None = Field(None, alias="GPU Device Serials")
    entity_groups: list[_Group] | None = None


def read_report(text: str) -> Report:
    """Raises `InputError` if the text holds none. dcgmi may print plain lines around its JSON."""
    report = Report()
    try:
        for document in _documents(text):
            for root in filter(document.__contains__, _ROOTS):
                run = _Run.model_validate(document[root])
                report.results += _results(run)
                report.errors += filter(None, [run.runtime_error])
                report.serials |= _serials(_Names.model_validate(document))
    except ValidationError as error:
        first = error.errors()[0]
        raise InputError(f"{'.'.join(map(str, first['loc']))}: {first['msg']}") from None
    if not (report.results or report.errors):
        raise InputError("it holds no result")
    return report


def _documents(text: str) -> Iterator[dict[str, Any]]:
    decoder, place = json.JSONDecoder(strict=False), 0
    while start := _OBJECT.search(text, place):
        try:
            document, place = decoder.raw_decode(text, start.start())
        except json.JSONDecodeError:
            place = start.end()
        except (RecursionError, ValueError) as error:
            raise InputError(str(error)) from None
        else:
            yield document


def _serials(names: _Names) -> dict[int, str]:
    serials = dict(names.serials or {})
    for group in names.entity_groups or ():
        if group.entity_group == "GPU":
            serials |= {each.entity_id: each.serial_num for each in group.entities or ()}
    counts = Counter(serials.values())
    return {gpu: serial for gpu, serial in serials.items() if serial and counts[serial] == 1}


def _results(run: _Run) -> Iterator[Result]:
    for category in filter(None, run.test_categories or ()):
        for test in filter(None, category.tests or ()):
            name = "_".join((test.name or "unnamed").lower().split())
            name = _USUAL_NAMES.get(name, name)
            if category.category.strip().lower() == "deployment":
                name = SOFTWARE
            own = [each for given in filter(None, test.results or ()) for each in _of(name, given)]
            yield from own
            # An error that belongs to no GPU is in the summary alone.
            if summary := test.test_summary:
                is_news = summary.warnings or all(each.status != "fail" for each in own)
                yield from (
                    each for each in _of(name, summary) if each.status == "fail" and is_news
                )


def _of(test: str, result: _Result) -> Iterator[Result]:
    warnings = [_Warning(warning=w) if isinstance(w, str) else w for w in _all(result.warnings)]
    texts = [each.warning or each.warnings for each in warnings] or _all(result.info)
    is_setting = bool(warnings) and all(w.error_severity == _CONFIGURATION for w in warnings)
    status = result.status.strip().lower()
    if result.cpu_id is not None or result.entity_group.strip().upper() != "GPU":
        if status == "fail":  # A CPU's or a switch's pass says nothing of the GPUs.
            yield Result(test, None, status, " ".join(texts), is_setting)
        return
    given = [each for each in (result.entity_id, result.gpu_id, result.gpu_ids) if each is not None]
    gpus: list[int | None] = [int(each) for each in re.findall("[0-9]{1,9}", str(given[:1]))]
    for gpu in gpus or [None]:
        yield Result(test, gpu, status, " ".join(texts), is_setting)


def _all(given: Any) -> list[Any]:
    return list(filter(None, given if isinstance(given, list) else [given]))
