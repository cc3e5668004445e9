"""Cards and nodes that keep having hardware faults, and nodes on which jobs keep failing."""

from collections import Counter, defaultdict
from collections.abc import Callable, Container, Iterator, Sequence
from functools import cache, partial

from pydantic import Field

from rackwatch.core.devices import owner_of
from rackwatch.models.rule import HistoryRule, Remark, RuleSettings
from rackwatch.models.trends.days import DAY_MS
from rackwatch.models.trends.failing_jobs import compare
from rackwatch.models.trends.faults import Fault
from rackwatch.models.trends.history import FleetHistory

MAX_WINDOW_DAYS = 365
MAX_JOB_DAYS = 30

_SHORT_SPANS_DAYS = (1, 7)  # A good month must not hide a bad day.
_JOBS_SHOWN = 5


class OffenderSettings(RuleSettings):
    """The hardware incidents or failed jobs, and the span of days, that make a repeat offender."""

    incidents: int = Field(3, ge=2, description="Separate hardware incidents that make an offender")
    within_days: int = Field(30, ge=1, le=MAX_WINDOW_DAYS, description="How long one counts for")
    apart_s: float = Field(3600, ge=0, description="Incidents closer than this are one")
    users: int = Field(3, ge=2, description="Users whose failed jobs make a node an offender")
    chance: float = Field(
        0.05, ge=0, lt=1, description="How likely luck may be to explain those failures; 0 is never"
    )


def _separate(faults: Sequence[Fault], settings: OffenderSettings, now_ms: int) -> list[Fault]:
    """A burst counts once, and so does a trouble that clears and comes straight back."""
    counted = []
    last_ms, cleared_ms = float("-inf"), dict[str, int]()
    for fault in faults:
        quiet_ms = fault.at_ms - max(last_ms, cleared_ms.get(fault.kind, last_ms))
        if quiet_ms > settings.apart_s * 1000:
            counted.append(fault)
        last_ms = fault.at_ms
        cleared_ms[fault.kind] = fault.resolved_ms or fault.at_ms
    return [each for each in counted if each.at_ms > now_ms - settings.within_days * DAY_MS]


def repeat_offenders(
    history: FleetHistory, settings_of: Callable[[str], OffenderSettings]
) -> Iterator[Remark]:
    """A node answers only for the faults that no one card explains."""
    faults, cards, now_ms = history.faults, history.cards, history.now_ms
    by_card, by_node = defaultdict(list), defaultdict(list)
    for fault in faults:
        if fault.card:
            by_card[fault.card].append(fault)
    guilty = set()
    for card, own in by_card.items():
        slot = cards.slot_now(card)
        settings = settings_of(slot or own[-1].device)
        if len(counted := _separate(own, settings, now_ms)) >= settings.incidents:
            guilty.add(card)
            if slot:
                details = cards.details(slot)
                yield _remark(slot, "The card in ", counted, settings, "replace the card", details)
    for fault in faults:
        if fault.card not in guilty:
            by_node[owner_of(fault.device)].append(fault)
    blamed = set()
    for node, own in by_node.items():
        settings = settings_of(node)
        if len(counted := _separate(own, settings, now_ms)) >= settings.incidents:
            advice = "take it out between jobs and run full diagnostics"
            blamed.add(node)
            yield _remark(node, "", counted, settings, advice, {})
    yield from _failing_jobs(history, settings_of, blamed)


def _failing_jobs(
    history: FleetHistory, settings_of: Callable[[str], OffenderSettings], blamed: Container[str]
) -> Iterator[Remark]:
    ends = history.job_ends
    compared = cache(partial(compare, ends))
    for at, node in enumerate(ends.nodes):
        if node in blamed or node not in ends.failures:
            continue
        settings = settings_of(node)
        longest = min(settings.within_days, MAX_JOB_DAYS)
        for days in (longest, *(each for each in _SHORT_SPANS_DAYS if each < longest)):
            found = compared(days)
            users, rate, expected = int(found.witnesses[at]), found.rate[at], found.expected[at]
            is_unlikely = found.chance[at] < settings.chance
            if not is_unlikely or min(users, found.trials_elsewhere[at]) < settings.users:
                continue
            if len(jobs := ends.in_a_row(node, history.now_ms - days * DAY_MS)) >= settings.users:
                summary = (
                    f"Jobs of {users} users keep failing on {node}: {rate:.0%} of the time in "
                    f"{days} day{'s' * (days > 1)}, against {expected:.0%} for its users "
                    "elsewhere; take it out between jobs and run full diagnostics."
                )
                evidence: dict[str, float | str] = {
                    "users": users,
                    "failed_share": round(float(rate), 3),
                    "expected_share": round(float(expected), 3),
                    "failed_jobs": ", ".join(jobs[-_JOBS_SHOWN:]),
                }
                yield Remark(node, "node.repeat_offender", summary, evidence)
                break


def _remark(
    target: str,
    prefix: str,
    counted: list[Fault],
    settings: OffenderSettings,
    advice: str,
    details: dict[str, str],
) -> Remark:
    kinds = ", ".join(f"{n} {kind}" for kind, n in Counter(f.kind for f in counted).most_common())
    summary = (
        f"{prefix}{target} has had {len(counted)} separate hardware incidents in "
        f"{settings.within_days} days ({kinds}), against a limit of {settings.incidents - 1}; "
        f"{advice}."
    )
    devices = ", ".join(dict.fromkeys(fault.device for fault in counted))
    evidence: dict[str, float | str] = {"incidents": len(counted), "devices": devices, **details}
    return Remark(target, "node.repeat_offender", summary, evidence)


RULES = (HistoryRule("node.repeat_offender", OffenderSettings, repeat_offenders),)
