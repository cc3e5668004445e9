"""What becomes of Alertmanager's alerts. docs/alerts.md explains each of these."""

import re
from typing import Annotated

from pydantic import AfterValidator, Field

from rackwatch.core.findings import Severity, stable_id
from rackwatch.core.settings.actions import OneOrMore
from rackwatch.core.settings.base import Section

_MAX_NAME_LENGTH = 64
_WORD_START = re.compile(r"(?<=[a-z0-9])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z]{2})")
_USUAL_SEVERITIES: dict[str, Severity] = {
    **dict.fromkeys(("critical", "page", "fatal", "emergency"), "critical"),
    **dict.fromkeys(("info", "none"), "info"),
}


def kind_of_alert(name: str) -> str:
    """`GPUTooHot` is `site.gpu_too_hot`."""
    words = re.findall("[a-z0-9]+", _WORD_START.sub("_", name.removeprefix("site.")).lower())
    plain = "_".join(words) or "alert"
    if len(plain) > _MAX_NAME_LENGTH or not name.isascii():  # What is dropped may tell two apart.
        plain = f"{plain[:_MAX_NAME_LENGTH]}_{stable_id(name)[:6]}"
    return f"site.{plain}"


def _check_pattern(pattern: str) -> str:
    if not pattern.startswith("site.") or pattern != pattern.lower():
        example = kind_of_alert(pattern) if "*" not in pattern else "site.*"
        raise ValueError(f"no alert has the kind {pattern!r}; did you mean {example!r}?")
    return pattern


AlertKinds = OneOrMore[Annotated[str, AfterValidator(_check_pattern)]]


class AlertSettings(Section):
    """The settings for taking Alertmanager's alerts as incidents."""

    drain: AlertKinds = Field((), description="Kinds or patterns that drain when critical")
    shadow: AlertKinds = Field((), description="Kinds or patterns that are only recorded")
    page: bool = Field(True, description="If false, an alert pages only if it calls for a drain")
    severities: dict[Annotated[str, AfterValidator(str.lower)], Severity] = Field(
        {}, description="What your own values of the `severity` label mean, such as `p1: critical`"
    )
    lasts_s: float = Field(
        46_800,
        gt=0,
        le=30 * 86_400,
        description="An alert that is not repeated ends after this. Keep it over `repeat_interval`",
    )

    def severity_of(self, label: str) -> Severity:
        return (_USUAL_SEVERITIES | self.severities).get(label.lower(), "warning")
