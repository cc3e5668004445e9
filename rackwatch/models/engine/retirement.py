"""Ends the findings of site rules that have been removed, or now look at something else."""

from collections.abc import Iterable, Iterator

from rackwatch.core.findings import Finding
from rackwatch.core.kinds import SITE_KIND
from rackwatch.models.engine.state import State
from rackwatch.models.rule import SampleRule
from rackwatch.models.rules.site import OwnRule


def retired(state: State, rules: Iterable[SampleRule]) -> list[str]:
    """The keys of the episodes that no rule would ever end.

    It goes by the state, so it also finds those of a rule that went while the service was stopped.
    """
    by_name = {rule.name: rule for rule in rules}

    def is_retired(name: str, kind: str, signal: str) -> bool:
        if isinstance(rule := by_name.get(name), OwnRule):
            return not rule.may_find(signal)
        return rule is None and bool(SITE_KIND.fullmatch(name))

    return [key for key in state.episodes if is_retired(*key.split(" ", 2))]


def withdraw(state: State, key: str, at_ms: int) -> Iterator[Finding]:
    """Drops the episodes under a key, and takes back what they have asserted."""
    rule, kind, signal = key.split(" ", 2)
    table = state.table(kind)
    for slot, episode in state.episodes.pop(key, {}).items():
        if episode.asserted_s is not None:
            target, place = table.names[slot], table.places[slot]
            yield Finding(at_ms, rule, signal, target, place, rule, "info", "", firing=False)
