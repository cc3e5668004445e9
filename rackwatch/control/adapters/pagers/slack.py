"""An incoming webhook of Slack, or of a service that takes Slack's format."""

import html
import time
from collections.abc import Sequence
from urllib.parse import quote

from rackwatch.control.adapters.http import Sender, encode
from rackwatch.control.adapters.pagers.text import clip, details, headline
from rackwatch.core.pages import Page
from rackwatch.core.settings.pagers import SlackSettings

GAP_S = 1.0  # Slack may accept every message of a faster burst, and not show them all.


def _escape(text: str) -> str:
    """Slack reads links and mentions in <...>. Others also read a bare @channel, and [a](b)."""
    line = html.escape(" ".join(text.split()), quote=False)
    return line.replace("@", "@\u200b").replace("](", "]\u200b(")


def _link(label: str, url: str) -> str:
    return f"<{quote(url, safe=':/?#[]@!$&()*+,;=%').replace('&', '&amp;')}|{_escape(label)}>"


class Slack:
    """The pager for one Slack channel.

    Each page is a message, with its text escaped so that telemetry can mention nobody.
    """

    def __init__(self, settings: SlackSettings) -> None:
        self._sender = Sender("Slack", settings.url_file, settings)
        self._due_s = time.monotonic()

    def deliver(self, page: Page) -> None:
        severity = page.severity.upper()
        status = {
            "trigger": severity,
            "escalate": f"NOW {severity}",
            "update": "UPDATE",  # An incoming webhook cannot edit its earlier message.
            "resolve": "RESOLVED",
        }
        lines = [f"*{status[page.event]}* {_escape(clip(headline(page), 1000))}"]
        if page.event != "resolve":  # Its details are those of the page before, and out of date.
            lines += (f"{name.title()}: {_escape(text)}" for name, text in details(page).items())
        if page.links:
            lines.append(" · ".join(_link(*link) for link in page.links.items()))
        time.sleep(max(0, self._due_s - time.monotonic()))
        try:
            self._sender.post(encode({"text": "\n".join(lines), "unfurl_links": False}))
        finally:
            self._due_s = time.monotonic() + GAP_S

    def refresh(self, firing: Sequence[Page]) -> None:
        """A message stays in its channel."""
