"""What Alertmanager's webhook sends, with its text made safe to show."""

from functools import cached_property
from typing import Annotated, Literal

from pydantic import AfterValidator, AwareDatetime, BaseModel, Field

from rackwatch.core.findings import stable_id
from rackwatch.core.pages import SERVICE
from rackwatch.core.settings.alerts import kind_of_alert
from rackwatch.core.settings.urls import check_url
from rackwatch.core.times import to_iso, to_ms

MAX_TEXT_LENGTH = 500
MAX_URL_LENGTH = 2000


def one_line(text: str) -> str:
    text = text[:MAX_TEXT_LENGTH]
    if not text.isprintable():
        text = "".join(letter if letter.isprintable() else " " for letter in text)
    return " ".join(text.split())


def _is_link(url: str) -> bool:
    try:
        check_url(url)
    except ValueError:
        return False
    return len(url) <= MAX_URL_LENGTH and url.isprintable() and " " not in url


class SiteAlert(BaseModel):
    """One alert of a site's own. Its labels are its identity."""

    status: Literal["firing", "resolved"]
    exact_labels: dict[str, str] = Field(alias="labels")
    annotations: dict[str, str] | None = None
    start: AwareDatetime | None = Field(None, alias="startsAt")
    end: AwareDatetime | None = Field(None, alias="endsAt")
    source_url: str = Field("", alias="generatorURL")

    @cached_property
    def labels(self) -> dict[str, str]:
        return {one_line(name): one_line(text) for name, text in sorted(self.exact_labels.items())}

    @cached_property
    def identity(self) -> str:
        return stable_id(sorted(self.exact_labels.items()))

    @property
    def firing(self) -> bool:
        return self.status == "firing"

    @property
    def name(self) -> str:
        return self.labels.get("alertname", "")

    @property
    def kind(self) -> str:
        return kind_of_alert(self.name)

    @property
    def is_ours(self) -> bool:
        """Whether it is one of our pages, or an alert on our metrics. Either would feed itself."""
        return SERVICE in (self.labels.get("service"), self.labels.get("job"))

    @property
    def start_ms(self) -> int:
        """0 if it is not known, which Alertmanager writes as the year 1."""
        return max(0, to_ms(self.start)) if self.start else 0

    @property
    def end_ms(self) -> int:
        return max(0, to_ms(self.end)) if self.end else 0

    @property
    def summary(self) -> str:
        texts = (self._annotation(name) for name in ("summary", "description", "message"))
        return next(filter(None, map(one_line, texts)), f"{self.name or 'An alert'} is firing.")

    @property
    def evidence(self) -> dict[str, int | float | str]:
        links = {"runbook_url": self._annotation("runbook_url"), "source_url": self.source_url}
        facts = {
            "labels": one_line(", ".join(f"{name}={text}" for name, text in self.labels.items())),
            "description": one_line(self._annotation("description")),
            "started_at": to_iso(self.start_ms) if self.start_ms else "",
            **{name: url for name, url in links.items() if _is_link(url)},
        }
        return {name: text for name, text in facts.items() if text}

    def _annotation(self, name: str) -> str:
        return (self.annotations or {}).get(name, "")


class Notification(BaseModel):
    """The alerts of one of Alertmanager's groups, as they now stand."""

    alerts: list[SiteAlert] = Field(fail_fast=True)
    group: str = Field("", alias="groupKey")
    receiver: Annotated[str, AfterValidator(one_line)] = ""
    truncated: int = Field(0, ge=0, alias="truncatedAlerts")
