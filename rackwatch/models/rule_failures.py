"""Keeps one broken rule from taking the others down with it."""

import logging
from collections.abc import Iterable, Iterator

from rackwatch.core.findings import SEVERITIES, Finding, Place
from rackwatch.models.registry import BUILT_IN_NAMES

logger = logging.getLogger(__name__)

REPEAT_S = 300
_LASTS_S = 3 * REPEAT_S
_MAX_ERROR_LENGTH = 200


class RuleFailures:
    """The errors that rules have raised, as tickets. Each rule gets one every few minutes."""

    def __init__(self) -> None:
        self._told: dict[str, int] = {}  # By rule, the last stretch of time that had a ticket.

    def guard(
        self, rule: str, findings: Iterable[Finding], times_s: Iterable[int]
    ) -> Iterator[Finding]:
        """Passes on a rule's findings about these times, and ends with a ticket if it raises."""
        try:
            for finding in findings:
                if finding.severity not in SEVERITIES:
                    raise ValueError(f"{finding.severity!r} is not one of {', '.join(SEVERITIES)}")
                yield finding
        except Exception as error:
            if tickets := list(self._tickets(rule, error, times_s)):
                logger.exception("the rule %s failed", rule)
            yield from tickets

    def _tickets(self, rule: str, error: Exception, times_s: Iterable[int]) -> Iterator[Finding]:
        said = " ".join(f"{type(error).__name__}: {error}".split())[:_MAX_ERROR_LENGTH]
        for time_s in map(int, times_s):
            if self._told.get(rule) != time_s // REPEAT_S:
                self._told[rule] = time_s // REPEAT_S
                yield Finding(
                    at_ms=time_s * 1000,
                    rule="rackwatch.rule",
                    signal="error",
                    target=rule,
                    place=Place(),
                    kind="rackwatch.rule",
                    severity="warning",
                    summary=f"The rule {rule} failed with {said}; mend it, or switch it off.",
                    evidence={"built_in": int(rule in BUILT_IN_NAMES)},
                    lasts_s=_LASTS_S,
                )
