"""PagerDuty's Events API v2."""

from collections.abc import Sequence

from rackwatch.control.adapters.http import Sender, encode, read_secret
from rackwatch.control.adapters.pagers.text import clip, details, headline
from rackwatch.core.pages import Page
from rackwatch.core.settings.pagers import PagerDutySettings
from rackwatch.core.times import to_iso

RATE_WINDOW_S = 60


class PagerDuty:
    """The pager for one PagerDuty integration.

    A page's key names its alert, so a repeated trigger opens no second one.
    """

    def __init__(self, settings: PagerDutySettings) -> None:
        self._sender = Sender("PagerDuty", settings.url, settings, busy_s=RATE_WINDOW_S)
        self._key_file = settings.key_file

    def deliver(self, page: Page) -> None:
        # A trigger on an open alert only adds to its log, and wakes nobody. After a resolve, the
        # same key opens a new incident at the new urgency, even if the old was acknowledged.
        if page.event == "resolve" or (page.event == "escalate" and _got_worse(page)):
            self._send("resolve", page)
        if page.event == "resolve":
            return
        payload = {
            "summary": clip(headline(page), 1024),
            "source": clip(page.target, 255) or "rackwatch",
            "severity": page.severity,
            "timestamp": to_iso(page.at_ms),
            "group": page.rack,
            "class": page.kind,
            "custom_details": details(page),
        }
        self._send(
            "trigger",
            page,
            payload={name: value for name, value in payload.items() if value},
            client="Rackwatch",
            links=[{"href": url, "text": label} for label, url in page.links.items()],
        )

    def refresh(self, firing: Sequence[Page]) -> None:
        """An alert stays open until it is resolved."""

    def _send(self, action: str, page: Page, **fields: object) -> None:
        key = read_secret(self._key_file)
        event = {"routing_key": key, "event_action": action, "dedup_key": page.key, **fields}
        self._sender.post(encode(event), secrets=[key])


def _got_worse(page: Page) -> bool:
    became_leak = page.kind == "coolant.leak" and page.was_kind not in ("", page.kind)
    return became_leak or page.was_severity not in (None, page.severity)
