"""Writes each change of the site file into the audit trail."""

from collections.abc import Iterator
from typing import Any

from rackwatch.control.state import State
from rackwatch.core.commands import Command, Receipt
from rackwatch.core.findings import stable_id
from rackwatch.core.settings.site import Site

_MOST_LISTED = 20
_LONGEST_SHOWN = 80
_DIGEST = "#"
# Elsewhere a value may be a secret URL, so only a digest of it is kept.
_SHOWN = (
    "actions",
    "rules",
    "profile",
    "racks",
    "cdus",
    "nodes",
    "history",
    "scheduler_names",
    "dns_domains",
    "kernel_patterns",
)
_MAY_BE_SECRET = (".links.", ".command", ".bmcs", ".release.check")  # A URL, or a tool's arguments.


def audit_site(state: State, site: Site) -> None:
    """Compares with the settings that were last in force, even before a restart."""
    now_ms, before = state.now_ms, state.marks.settings
    after = dict(_flatten("", site.model_dump(mode="json", exclude_defaults=True)))
    if after == before:
        return
    state.marks.note_settings(after, now_ms)
    if before is None:
        return
    changed = sorted(key for key in before | after if before.get(key) != after.get(key))
    told = [_change(key, before.get(key), after.get(key)) for key in changed[:_MOST_LISTED]]
    if len(changed) > _MOST_LISTED:
        told.append(f"and {len(changed) - _MOST_LISTED} more")
    identity = stable_id("configure", now_ms, *told)
    command = Command("configure", "the site file", why="it has changed", id=identity, at_ms=now_ms)
    state.answer(Receipt(command, now_ms, "done", "; ".join(told)))


def _flatten(key: str, value: Any) -> Iterator[tuple[str, str]]:
    if isinstance(value, dict):
        for name, each in value.items():
            yield from _flatten(f"{key}.{name}" if key else name, each)
    elif isinstance(value, list) and value and isinstance(value[0], dict):
        for i, each in enumerate(value):
            name = each.get("name")
            yield from _flatten(f"{key}[{name if isinstance(name, str) else i}]", each)
    else:
        text = str(value)
        is_plain = key.startswith(_SHOWN) and not any(part in key for part in _MAY_BE_SECRET)
        shown = is_plain and len(text) <= _LONGEST_SHOWN
        yield key, text if shown else _DIGEST + stable_id(text)[:8]


def _change(key: str, before: str | None, after: str | None) -> str:
    if any(each and each.startswith(_DIGEST) for each in (before, after)):
        return f"{key} was {'changed' if before and after else 'set' if after else 'removed'}"
    return f"{key} went from {before or 'its default'} to {after or 'its default'}"
