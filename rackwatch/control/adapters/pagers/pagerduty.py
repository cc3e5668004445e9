"""PagerDuty's Events API v2."""

import re
from collections.abc import Sequence

from rackwatch.control.adapters.http import Sender, encode, read_secret
from rackwatch.control.adapters.pagers.text import clip, details, headline
from rackwatch.core.pages import Page
from rackwatch.core.settings.pagers import PagerDutySettings
from rackwatch.core.times import to_iso

RATE_WINDOW_S = 60

_MAX_SUMMARY_LENGTH = 1024
_DEDUP_KEY = re.compile(r"([0-9a-f]{16})(?:/[0-9]+)?")
_KEY_IN_TITLE = re.compile(r"\(rackwatch ([0-9a-f]{16})\)\Z")


def page_key(incident_key: str, title: str) -> str | None:
    """The key of the page behind an incident in PagerDuty, if it is one of ours."""
    found = _DEDUP_KEY.fullmatch(incident_key) or _KEY_IN_TITLE.search(title)
    return found[1] if found else None


def _title(page: Page) -> str:
    """It ends with the key, because PagerDuty's webhooks may have an empty `incident_key`."""
    key = f" (rackwatch {page.key})"
    return clip(headline(page), _MAX_SUMMARY_LENGTH - len(key)) + key


def _dedup_keys(page: Page) -> list[str]:
    """The key of its alert, and then each key that the alert had before an escalation."""
    return [*(f"{page.key}/{count}" for count in range(page.escalations, 0, -1)), page.key]


class PagerDuty:
    """The pager for one PagerDuty integration.

    A trigger on an open alert only adds to its log and wakes nobody, which suits a repeat and an
    update. A page that has got worse must wake someone, so it opens an alert under another key.
    """

    def __init__(self, settings: PagerDutySettings) -> None:
        self._sender = Sender("PagerDuty", settings.url, settings, busy_s=RATE_WINDOW_S)
        self._key_file = settings.key_file

    def deliver(self, page: Page) -> None:
        current, *earlier = _dedup_keys(page)
        # The trigger comes first: if it is throttled, the fault must not show as resolved.
        if page.event == "resolve":
            self._send("resolve", current)
        else:
            self._trigger(page, current)
        if page.event in ("escalate", "resolve"):
            for dedup_key in earlier:  # PagerDuty drops a resolve for a key that is not open.
                self._send("resolve", dedup_key)

    def refresh(self, firing: Sequence[Page]) -> None:
        """An alert stays open until it is resolved."""

    def _trigger(self, page: Page, dedup_key: str) -> None:
        payload = {
            "summary": _title(page),
            "source": clip(page.target, 255) or "rackwatch",
            "severity": page.severity,
            "timestamp": to_iso(page.at_ms),
            "component": clip(page.node, 255),
            "group": page.rack,
            "class": page.kind,
            "custom_details": details(page),
        }
        self._send(
            "trigger",
            dedup_key,
            payload={name: value for name, value in payload.items() if value},
            client="Rackwatch",
            links=[{"href": url, "text": label} for label, url in page.links.items()],
        )

    def _send(self, action: str, dedup_key: str, **fields: object) -> None:
        key = read_secret(self._key_file)
        event = {"routing_key": key, "event_action": action, "dedup_key": dedup_key, **fields}
        self._sender.post(encode(event), secrets=[key])
