"""What a page says of its drains."""

from collections import defaultdict

from rackwatch.control.repairs.guards import PASSING
from rackwatch.core import accounts
from rackwatch.core.holds import Hold
from rackwatch.core.kinds import LEAK

MAX_MEMBERS = 100
MAX_NAMES = 8


def some_of(names: list[str]) -> str:
    more = f" and {len(names) - MAX_NAMES} more" if len(names) > MAX_NAMES else ""
    return ", ".join(names[:MAX_NAMES]) + more


def drain_text(kind: str, holds: list[Hold]) -> str:
    """Each hold's account in brief. Whether a node still gets jobs comes first."""
    targets: dict[tuple[str, str], list[str]] = defaultdict(list)
    for hold in holds:
        account = accounts.standing(hold)
        if hold.is_real:
            targets[account.headline, account.detail.rstrip(".")].append(hold.target)
        elif hold.state == "planned":
            targets["Not drained, in observe mode", ""].append(hold.target)
        else:
            targets["Not drained", hold.detail].append(hold.target)
    sentences = [
        f"{headline}: {some_of(names)}{f' ({why})' if why else ''}."
        for (headline, why), names in targets.items()
    ]
    sentences = sentences[:MAX_NAMES] or ["Nothing is drained."]
    if kind == LEAK:
        sentences.append(accounts.sentences(*accounts.STILL_RUNNING))
    return " ".join(sentences)


def drain_standing(holds: list[Hold]) -> str:
    """The gist of `drain_text`. People are told again only when this changes."""
    gists = {h.guard or ("drained" if h.is_real else h.state) for h in holds}
    # A repair's own progress is no news, but a wait for a person is.
    guards = {hold.mending.repairs[-1].guard for hold in _mending(holds)} - {"", *PASSING}
    return " ".join(sorted({*gists, *(f"repair {guard}" for guard in guards)}))


def _mending(holds: list[Hold]) -> list[Hold]:
    return [hold for hold in holds if hold.mending.state in ("waiting", "running")]
