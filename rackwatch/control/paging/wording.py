"""What a page says of its drains."""

from collections import defaultdict

from rackwatch.control.repairs.guards import PASSING
from rackwatch.core.holds import Hold
from rackwatch.core.kinds import LEAK

MAX_MEMBERS = 100
MAX_NAMES = 8

_STATES = {
    "waiting": "Not drained",
    "planned": "Not drained, in observe mode",
    "draining": "Draining",
    "held": "Drained",
    "releasing": "Being released",
}
_STILL_RUNNING = (
    "Jobs are still running: a drain only stops new ones, and Rackwatch touches no valve, pump or "
    "breaker."
)


def some_of(names: list[str]) -> str:
    more = f" and {len(names) - MAX_NAMES} more" if len(names) > MAX_NAMES else ""
    return ", ".join(names[:MAX_NAMES]) + more


def drain_text(kind: str, holds: list[Hold]) -> str:
    targets: dict[tuple[str, str], list[str]] = defaultdict(list)
    for hold in holds:
        why = f" ({hold.detail})" if hold.state == "waiting" else ""
        targets[_STATES[hold.state], why].append(hold.target)
        if hold.state == "held" and hold.guard:
            targets[_STATES["waiting"], " (drains are paused)"].append(f"part of {hold.target}")
    sentences = [f"{state}: {some_of(names)}{why}." for (state, why), names in targets.items()]
    sentences += (
        f"On {hold.target}, {hold.mending.repairs[-1].summary}." for hold in _mending(holds)
    )
    sentences = sentences[:MAX_NAMES] or ["Nothing is drained."]
    return " ".join([*sentences, _STILL_RUNNING] if kind == LEAK else sentences)


def drain_standing(holds: list[Hold]) -> str:
    """The gist of `drain_text`. People are told again only when this changes."""
    gists = {h.guard or ("drained" if h.is_real else h.state) for h in holds}
    # A repair's own progress is no news, but a wait for a person is.
    guards = {hold.mending.repairs[-1].guard for hold in _mending(holds)} - {"", *PASSING}
    return " ".join(sorted({*gists, *(f"repair {guard}" for guard in guards)}))


def _mending(holds: list[Hold]) -> list[Hold]:
    return [hold for hold in holds if hold.mending.state in ("waiting", "running")]
