"""What a line of the kernel log means: the rows of the built-in table, and a site's own."""

import re
from functools import cache
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from rackwatch.core.findings import Severity
from rackwatch.core.kinds import KINDS, SITE_KIND
from rackwatch.core.repairs import Rung
from rackwatch.core.settings.base import Section, load, unknown

ADDRESS = r"(?:[0-9a-fA-F]{4,8}:)?[0-9a-fA-F]{2}:[0-9a-fA-F]{2}(?:\.[0-7])?"

_MACHINE_CHECK = (
    r"(?:mce: |EDAC .*?: )?(?:\[Hardware Error\]: )?CPU [0-9]+: Machine Check(?: E\w+)?: +"
)


def compile_expression(text: str) -> re.Pattern[str]:
    """The expression of a pattern, with its two abbreviations written out.

    `{pci}` is the address of the device that the line is about, and `{mce}` is all that comes
    before the registers in the record of a machine check.
    """
    return re.compile(text.replace("{pci}", f"(?P<pci>{ADDRESS})").replace("{mce}", _MACHINE_CHECK))


def _listed(given: Any) -> Any:
    return [given] if isinstance(given, str) else given


def _check_expression(text: str) -> str:
    try:
        fits_all = compile_expression(text).search("")
    except (re.error, OverflowError) as error:
        raise ValueError(f"{text!r} is not a regular expression: {error}") from None
    if fits_all:
        raise ValueError(f"{text!r} would match every line")
    return text


def _check_kind(kind: str) -> str:
    if kind not in KINDS and not SITE_KIND.fullmatch(kind):
        raise ValueError(f"{unknown('kind', kind, KINDS)} (one of your own starts with `site.`)")
    return kind


Expressions = Annotated[
    tuple[Annotated[str, AfterValidator(_check_expression)], ...], BeforeValidator(_listed)
]


class KernelPattern(Section):
    """One sort of line in the kernel log, and what follows from it."""

    name: str = Field(max_length=100, description="The code of its events, such as `site.lustre`")
    match: Expressions = Field(min_length=1, description="A regular expression, or a list of them")
    routine: bool = Field(False, description="The line is harmless, and makes no event")
    kind: Annotated[str, AfterValidator(_check_kind)] | None = Field(
        None, description="The kind of incident; its `name` by default"
    )
    severity: Severity = Field("warning", description="A critical one drains the node")
    meaning: str = Field("", description="Follows `NODE reported` in the summary")
    advice: str = Field("Read the line in the evidence", min_length=1, description="What to do")
    repair: Rung | None = Field(None, description="Its first rung, if not its kind's")
    lasts_s: float | None = Field(
        None, gt=0, description="How long it stays open unless critical; the rule's `clear_s`"
    )
    times: int = Field(1, ge=1, le=16, description="How many bursts of it open an incident")
    within_s: float = Field(3600, gt=0, description="The time in which `times` must be reached")
    after: Annotated[tuple[str, ...], BeforeValidator(_listed)] = Field(
        (), description="It matches only within a minute after one of these, on the same device"
    )
    since_boot: Annotated[tuple[str, ...], BeforeValidator(_listed)] = Field(
        (), description="It matches only after one of these in this boot, on the same PCI function"
    )
    anywhere: bool = Field(False, description="Any device may meet `after` or `since_boot`")
    continues: bool = Field(False, description="It is about the device of the line before")
    consequence: bool = Field(False, description="It joins a GPU's fatal fault on the same node")

    @model_validator(mode="after")
    def _routine_says_no_more(self) -> Self:
        verdict = self.model_fields_set & {"kind", "severity", "times"}
        said = sorted(n for n in verdict if getattr(self, n) != type(self).model_fields[n].default)
        if self.routine and said:
            raise ValueError(f"a routine line raises nothing, so it takes no {' or '.join(said)}")
        return self


class BuiltInPatterns(Section):
    """The contents of kernel_patterns.yaml, whose comments explain them."""

    speakers: Expressions
    alarming: Expressions
    patterns: tuple[KernelPattern, ...]


@cache
def built_in_patterns() -> BuiltInPatterns:
    return load(BuiltInPatterns, Path(__file__).with_suffix(".yaml"))


def _check_own(patterns: tuple[KernelPattern, ...]) -> tuple[KernelPattern, ...]:
    names = [pattern.name for pattern in patterns]
    for pattern in patterns:
        if not SITE_KIND.fullmatch(name := pattern.name):
            raise ValueError(f"the name {name!r} must be like `site.lustre_evicted`, in lower case")
        if names.count(name) > 1:
            raise ValueError(f"{name!r} is there twice; give one `match` a list instead")
        for earlier in (*pattern.after, *pattern.since_boot):
            known = {*names, *(each.name for each in built_in_patterns().patterns)}
            if earlier not in known and not re.fullmatch(r"s?xid\.[0-9]+", earlier):
                field = "after" if earlier in pattern.after else "since_boot"
                raise ValueError(f"`{field}` of {name!r}: {unknown('pattern', earlier, known)}")
    return patterns


SitePatterns = Annotated[tuple[KernelPattern, ...], AfterValidator(_check_own)]
