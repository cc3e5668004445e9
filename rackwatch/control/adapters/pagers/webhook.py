"""Whole pages as signed JSON, for a site's own tools."""

from collections.abc import Sequence

from rackwatch.control.adapters.http import SignedSender
from rackwatch.core.findings import stable_id
from rackwatch.core.pages import Page
from rackwatch.core.settings.outbound import SignedWebhook
from rackwatch.core.times import to_iso


class WebhookPager:
    """The pager for a site's own receiver. A repeated page keeps its message id."""

    def __init__(self, settings: SignedWebhook) -> None:
        self._sender = SignedSender("the webhook", settings)

    def deliver(self, page: Page) -> None:
        # Spelt out, because receivers rely on these names whatever becomes of `Page`.
        fields = {
            "key": page.key,
            "event": page.event,
            "at": to_iso(page.at_ms),
            "opened_at": to_iso(page.opened_ms),
            "kind": page.kind,
            "severity": page.severity,
            "target": page.target,
            "summary": page.summary,
            "incident": page.incident,
            "node": page.node,
            "rack": page.rack,
            "members": page.members,
            "jobs": page.jobs,
            "drain": page.drain,
            "links": page.links,
        }
        message_id = stable_id(
            page.key, page.event, page.at_ms, page.kind, page.severity, page.drain
        )
        self._sender.post("page", message_id, fields)

    def refresh(self, firing: Sequence[Page]) -> None:
        """The receiver is told of each change once."""
