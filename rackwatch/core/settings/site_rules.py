"""A site's own rules on any metric, as the site file gives them."""

import re
from functools import cached_property
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, Field, model_validator

from rackwatch.core.devices import DEVICE_KINDS, DeviceKind
from rackwatch.core.findings import Severity
from rackwatch.core.kinds import SITE_KIND
from rackwatch.core.settings.base import Section

TESTS = ("above", "below", "rising", "apart")

_METRIC = re.compile(r"([^{}\x00-\x1f]+?)\s*(?:{(.*)})?")
_QUERY = re.compile(r"\s*(?:i?rate|increase|i?delta|sum|avg|max|min|\w+_over_time)(?: by )?\(")
_READ_NAME = re.compile(rf"rackwatch_(?:{'|'.join(DEVICE_KINDS)})_(.+)")
# A number under `node` is a NUMA node's.
_PLACE_LABEL = re.compile(r"(hostname|instance|gpu|rack|cdu|node(?!=\d+$))=.*", re.IGNORECASE)
_LABEL = re.compile(r"""\s*([\w.-]+)\s*=(?!~)\s*(["']?)(.*)\2""")
# A value may hold a comma, so only one that is followed by another label parts two.
_BETWEEN_LABELS = re.compile(r",(?=\s*[\w.-]+\s*!?[=~])")


def _split(metric: str) -> tuple[str, list[str]]:
    """Its name, and each of its labels as a stored series spells that: `side=left`."""
    if whole := _METRIC.fullmatch(metric.strip()):
        pieces = _BETWEEN_LABELS.split(whole[2]) if whole[2] else []
        labels = [_LABEL.fullmatch(piece.rstrip()) for piece in pieces]
        if all(labels):
            return whole[1], [f"{label[1]}={label[3]}" for label in labels if label]
    raise ValueError(
        f"{metric!r} must be a name, with any labels as in `fan_rpm{{side=left}}`;"
        " only `=` picks a label"
    )


def _check_metric(metric: str) -> str:
    if _QUERY.match(metric):
        raise ValueError(f"{metric!r} is PromQL; name a metric, and use `rising` for a rate")
    name, labels = _split(metric)
    if ours := _READ_NAME.fullmatch(name):
        raise ValueError(f"{name!r} is its name in Prometheus; here it is {ours[1]!r}")
    for place in filter(None, map(_PLACE_LABEL.fullmatch, labels)):
        raise ValueError(f"`{place[1]}` picks nothing; give a place its own limits under `rules`")
    return metric


def _check_name(name: str) -> str:
    if not SITE_KIND.fullmatch(name):
        raise ValueError(f"{name!r} must be like `site.vrm_hot`, in lower case")
    return name


class SiteRule(Section):
    """One of a site's own rules: a metric, and the limits that it must keep to."""

    name: Annotated[str, AfterValidator(_check_name)] = Field(
        max_length=100, description="The kind of its incidents, such as `site.vrm_hot`"
    )
    metric: Annotated[str, AfterValidator(_check_metric)] = Field(
        max_length=500, description="Its stored name, with any labels that a series must have"
    )
    device: DeviceKind | None = Field(None, description="The kind of device; any by default")
    above: float | None = Field(None, description="A reading over this is bad")
    below: float | None = Field(None, description="A reading under this is bad")
    margin: float = Field(0, ge=0, description="How far inside `above` or `below` it clears")
    rising: float | None = Field(None, ge=0, description="A greater rise in `within_s` is bad")
    within_s: float = Field(300, ge=1, description="How far back `rising` looks")
    apart: float | None = Field(
        None, ge=0, description="A reading further than this from its peers' median is bad"
    )
    peers: Literal["node", "rack"] = Field("rack", description="Whom `apart` compares with")
    for_s: float = Field(30, ge=0, description="How long it must last to count")
    clear_s: float = Field(60, ge=0, description="How long it must be gone to clear")
    severity: Severity = Field("warning", description="A critical one pages")
    drain: bool = Field(False, description="Whether a critical one also drains")
    mode: Literal["on", "shadow", "off"] = Field("on", description="Shadow records but never acts")
    advice: str = Field("", max_length=500, description="What to do; it ends the summary")

    @model_validator(mode="after")
    def _check_tests(self) -> Self:
        if not self.tests:
            raise ValueError(f"{self.name} needs one of `above`, `below`, `rising` and `apart`")
        if self.above is not None and self.below is not None and self.below > self.above:
            raise ValueError(f"every reading is over {self.above:g} or under {self.below:g}")
        return self

    @property
    def tests(self) -> tuple[str, ...]:
        """Those of `TESTS` that it has a limit for."""
        return tuple(test for test in TESTS if getattr(self, test) is not None)

    @cached_property
    def metric_name(self) -> str:
        """The metric without its labels."""
        return _split(self.metric)[0]

    @cached_property
    def _labels(self) -> list[str]:
        return _split(self.metric)[1]

    def selects(self, kind: str, series: str) -> bool:
        """Whether it judges a stored series, such as `fan_rpm{side=left}`, of a kind of device."""
        name, _, labels = series.partition("{")
        if name != self.metric_name or self.device not in (None, kind):
            return False
        return all(f",{label}," in f",{labels.removesuffix('}')}," for label in self._labels)


def _check_names(rules: tuple[SiteRule, ...]) -> tuple[SiteRule, ...]:
    seen = set()
    for rule in rules:
        if rule.name in seen:
            raise ValueError(f"{rule.name!r} is there twice; give each rule a name of its own")
        seen.add(rule.name)
    return rules


SiteRules = Annotated[tuple[SiteRule, ...], AfterValidator(_check_names)]
