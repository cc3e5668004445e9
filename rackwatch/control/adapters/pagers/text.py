"""A page's facts in words, cut to what a service takes."""

from collections.abc import Sequence

from rackwatch.core.pages import Page

MAX_LISTED = 20
MAX_DETAIL = 1000


def clip(text: str, length: int) -> str:
    return text if len(text) <= length else f"{text[: length - 1]}…"


def _listed(names: Sequence[str]) -> str:
    more = len(names) - MAX_LISTED
    return ", ".join(names[:MAX_LISTED]) + (f" and {more} more" if more > 0 else "")


def headline(page: Page) -> str:
    """One line that names the place, since a phone may show nothing else."""
    rack = f" in {page.rack}" if page.rack not in ("", page.target) else ""
    place = f" on {page.target}{rack}" if page.target else ""
    return " ".join(f"{page.kind}{place}: {page.summary}".split())


def details(page: Page) -> dict[str, str]:
    facts = {
        "node": page.node,
        "rack": page.rack,
        "drain": page.drain,
        "jobs": _listed(page.jobs),
        "members": _listed(page.members),
        "incident": page.incident,
    }
    return {name: clip(text, MAX_DETAIL) for name, text in facts.items() if text}
