"""What the controller bears in mind for a time. The names of the groups here are stored."""

import json
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from typing import NamedTuple, cast

from rackwatch.control.timers import Timers
from rackwatch.core.decisions import RECALLING, Mark
from rackwatch.core.findings import Dating, Renewal, Severity, dating_of
from rackwatch.core.holds import Hold, HoldScope
from rackwatch.core.pages import Page
from rackwatch.core.repairs import Step
from rackwatch.core.times import LATEST_MS

REMEMBER_MS = 30 * 86_400_000  # How long a boot, a clear or an overruling counts.
_LATE_NEWS_MS = 86_400_000  # How long an agent may take to tell of a boot.

_BOOTED, _CLEARED, _OVERRULED = "booted", "cleared", "overruled"
_APPROVED, _PAUSED, _UNCONFIRMED = "approved", "paused", "unconfirmed"
_RESUMED, _RETAKEN, _SETTINGS, _GPU_NODES = "resumed", "retaken", "settings", "gpu nodes"
_REPAIRS, _MISDATED = "made repairs", "misdated"
_SPENT = {
    (scope, planned): f"{'planned' if planned else 'made'} {scope} drains"
    for scope in ("node", "rack")
    for planned in (False, True)
}


class Missed(NamedTuple):
    """A page that a pager lacks, and what it last heard under that key, if anything."""

    was_severity: Severity | None = None
    was_kind: str = ""


class Resumed(NamedTuple):
    """The lifting of a drain, and what is needed to put its hold back."""

    at_ms: int
    target: str
    doubt_ms: int  # A boot within this time before it would explain it.
    kind: str
    gate: str


class PastRepair(NamedTuple):
    """A step that a node has lately been through."""

    at_ms: int
    step: Step
    kind: str
    hold: str  # Its id.


class Marks:
    """Named facts that run out by themselves, with an accessor for each use.

    Every change goes to `record`, so that a decision holds it.
    """

    def __init__(self, record: Callable[[str, str, Mark | None], None]) -> None:
        self.timers = Timers()
        self._groups: defaultdict[str, dict[str, Mark]] = defaultdict(dict)
        self._record = record

    def boot_ms(self, node: str) -> int | None:
        """When it last booted, by the service's clock."""
        return self._at_ms(_BOOTED, node)

    def boot(self, node: str) -> Renewal | None:
        if not (mark := self._groups[_BOOTED].get(node)):
            return None
        sent_ms, _, doubt = mark.note.partition(" ")
        dating = Dating(mark.at_ms, certain=not doubt)
        return Renewal(int(sent_ms or mark.at_ms), node, dating=dating)

    def note_boot(self, boot: Renewal, now_ms: int) -> None:
        dating = dating_of(boot)
        note = str(boot.at_ms) if dating.certain else f"{boot.at_ms} doubtful"
        self._put(
            _BOOTED, boot.target, Mark(min(dating.true_ms, now_ms), now_ms + REMEMBER_MS, note)
        )

    def latest_boot_ms(self, node: str) -> int:
        """The latest that it may have booted, if its clock cannot be trusted, or 0."""
        return max(self.boot_ms(node) or 0, self._at_ms(_MISDATED, node) or 0)

    def note_misdated(self, node: str, latest_ms: int, now_ms: int) -> None:
        self._put(_MISDATED, node, Mark(min(latest_ms, now_ms), now_ms + REMEMBER_MS))

    def resumed(self, node: str) -> Resumed | None:
        """Set if a drain of ours on it has lately been lifted, seemingly by a person."""
        mark = self._groups[_RESUMED].get(node)
        return Resumed(mark.at_ms, *json.loads(mark.note)) if mark else None

    def note_resumed(self, node: str, hold: Hold, since_ms: int, now_ms: int) -> None:
        note = json.dumps([hold.target, now_ms - since_ms, hold.kind, hold.gate])
        self._put(_RESUMED, node, Mark(now_ms, now_ms + _LATE_NEWS_MS, note))

    def undo_resume(self, node: str) -> None:
        overruling = self._groups[_OVERRULED].get(node)
        if overruling and overruling.until_ms - REMEMBER_MS == self._at_ms(_RESUMED, node):
            self._put(_OVERRULED, node, None)
        self._put(_RESUMED, node, None)

    def retaken_ms(self, node: str) -> int | None:
        """When a boot was last taken to have lifted its drain."""
        return self._at_ms(_RETAKEN, node)

    def note_retaken(self, node: str, now_ms: int) -> None:
        self._put(_RETAKEN, node, Mark(now_ms, now_ms + REMEMBER_MS))

    def cleared_ms(self, target: str) -> int | None:
        """Evidence on this device or owner up to this time is ignored."""
        return self._at_ms(_CLEARED, target)

    def note_clear(self, target: str, at_ms: int) -> None:
        self._put(_CLEARED, target, Mark(at_ms, at_ms + REMEMBER_MS))

    def overruled_ms(self, target: str) -> int | None:
        """Evidence on this node or rack up to this time drains nothing."""
        return self._at_ms(_OVERRULED, target)

    def overrule(self, target: str, now_ms: int, shown_ms: int | None = None) -> None:
        """With `shown_ms`, the person can have known only of the faults up to then."""
        self._put(_OVERRULED, target, Mark(shown_ms or now_ms, now_ms + REMEMBER_MS))

    def approver(self, incident_id: str) -> str:
        """Who has approved the drain of any rack that joins this incident, if anyone has."""
        return self._note(_APPROVED, incident_id)

    def approve(self, incident_id: str, who: str, now_ms: int, until_ms: int) -> None:
        self._put(_APPROVED, incident_id, Mark(now_ms, until_ms, who))

    @property
    def paused_by(self) -> str:
        """Who paused drains and why, or nothing if they are not paused."""
        return self._note(_PAUSED, "")

    def pause(self, by: str, now_ms: int) -> None:
        self._put(_PAUSED, "", Mark(now_ms, LATEST_MS, by))

    def resume(self) -> None:
        self._put(_PAUSED, "", None)

    @property
    def recalling(self) -> bool:
        """Whether the log is new, and the store has yet to say what was in force before it."""
        return bool(self._groups[RECALLING])

    def begin_recall(self, now_ms: int) -> None:
        self._put(RECALLING, "", Mark(now_ms, LATEST_MS))

    def end_recall(self) -> None:
        self._put(RECALLING, "", None)

    @property
    def settings(self) -> dict[str, str] | None:
        """Those of the site file that was last in force, by their dotted names."""
        return cast(dict[str, str] | None, json.loads(self._note(_SETTINGS, "") or "null"))

    def note_settings(self, settings: dict[str, str], now_ms: int) -> None:
        self._put(_SETTINGS, "", Mark(now_ms, LATEST_MS, json.dumps(settings)))

    @property
    def gpu_nodes(self) -> dict[int, int]:
        """How many each partition's detector knows of."""
        return {int(name): int(mark.note) for name, mark in self._groups[_GPU_NODES].items()}

    def note_gpu_nodes(self, partition: int, count: int, now_ms: int) -> None:
        if (self._note(_GPU_NODES, str(partition)) or "0") != str(count):
            self._put(_GPU_NODES, str(partition), Mark(now_ms, LATEST_MS, str(count)))

    def is_unconfirmed(self, hold: Hold) -> bool:
        """Whether it was drained lately, and no person has said that this was right."""
        return hold.id in self._groups[_UNCONFIRMED]

    def note_unconfirmed(self, hold: Hold, now_ms: int, until_ms: int) -> None:
        self._put(_UNCONFIRMED, hold.id, Mark(now_ms, until_ms))

    def confirm(self, hold: Hold) -> None:
        self._put(_UNCONFIRMED, hold.id, None)

    def recent_drains(self, scope: HoldScope, planned: bool) -> Iterable[str]:
        """The ids of the holds that count against a rate. No drain can count twice."""
        return self._groups[_SPENT[scope, planned]].keys()

    def count_drain(self, hold: Hold, planned: bool, now_ms: int, until_ms: int) -> None:
        self._put(_SPENT[hold.scope, planned], hold.id, Mark(now_ms, until_ms))

    def uncount_drain(self, hold: Hold) -> None:
        self._put(_SPENT[hold.scope, False], hold.id, None)

    @property
    def recent_repairs(self) -> int:
        """How many count against the site's rate."""
        return len(self._groups[_REPAIRS])

    def repairs_of(self, node: str) -> list[PastRepair]:
        marks = self._groups.get(_repairs_of(node), {}).values()
        return sorted(PastRepair(mark.at_ms, *json.loads(mark.note)) for mark in marks)

    def count_repair(
        self, hold: Hold, number: int, at_ms: int, node_until_ms: int, site_until_ms: int | None
    ) -> None:
        name, repair = f"{hold.id} {number}", hold.mending.repairs[number]
        note = json.dumps([repair.step, repair.kind, hold.id])
        self._put(_repairs_of(hold.target), name, Mark(at_ms, node_until_ms, note))
        if site_until_ms is not None:
            self._put(_REPAIRS, name, Mark(at_ms, site_until_ms))

    def uncount_repair(self, hold: Hold, number: int) -> None:
        for group in (_repairs_of(hold.target), _REPAIRS):
            self._put(group, f"{hold.id} {number}", None)

    def recent_pages(self, reach: str, like: Page) -> dict[str, str]:
        """By key and oldest first, the storm that each page of this sort went into, if any."""
        return {key: mark.note for key, mark in self._groups[_paged(reach, like)].items()}

    def count_page(self, reach: str, page: Page, storm: str, now_ms: int, until_ms: int) -> None:
        self._put(_paged(reach, page), page.key, Mark(now_ms, until_ms, storm))

    def missed(self, pager: str, key: str) -> Missed | None:
        """Set if the pager refused this page, or was switched off for it."""
        if not (mark := self._groups[_owed(pager)].get(key)):
            return None
        severity, _, kind = mark.note.partition(" ")
        return Missed(cast(Severity, severity) if severity else None, kind)

    def note_missed(self, pager: str, page: Page, now_ms: int) -> None:
        heard = f"{page.was_severity} {page.was_kind}" if page.event == "escalate" else ""
        self._put(_owed(pager), page.key, Mark(now_ms, LATEST_MS, heard))

    def forget_missed(self, pager: str, key: str) -> None:
        self._put(_owed(pager), key, None)

    def expire(self, now_ms: int) -> bool:
        """Drops what has run out, and says whether that has made room in a budget."""
        freed = False
        for key in self.timers.take(now_ms):
            group, _, name = key.partition("\0")
            if (mark := self._groups[group].get(name)) and mark.until_ms <= now_ms:
                self._put(group, name, None)
                freed |= group in (*_SPENT.values(), _UNCONFIRMED)
        return freed

    def shift(self, step_ms: int) -> None:
        for group, marks in self.snapshot().items():
            for name, mark in marks.items():
                if mark and mark.until_ms != LATEST_MS:
                    until_ms = mark.until_ms + step_ms
                    self._put(group, name, Mark(mark.at_ms + step_ms, until_ms, mark.note))

    def recover(self, groups: Mapping[str, Mapping[str, Mark | None]]) -> None:
        for group, marks in groups.items():
            for name, mark in marks.items():
                self._put(group, name, mark)

    def snapshot(self) -> dict[str, dict[str, Mark | None]]:
        return {group: dict(marks) for group, marks in self._groups.items() if marks}

    def _at_ms(self, group: str, name: str) -> int | None:
        mark = self._groups[group].get(name)
        return mark.at_ms if mark else None

    def _note(self, group: str, name: str) -> str:
        mark = self._groups[group].get(name)
        return mark.note if mark else ""

    def _put(self, group: str, name: str, mark: Mark | None) -> None:
        if mark:
            self._groups[group][name] = mark
            self.timers.add(
                mark.until_ms if mark.until_ms != LATEST_MS else None, f"{group}\0{name}"
            )
        elif not self._groups[group].pop(name, None):
            return
        self._record(group, name, mark)


def _paged(reach: str, page: Page) -> str:
    return f"paged {reach} {page.severity} {page.kind}"


def _repairs_of(node: str) -> str:
    return f"repairs of {node}"


def _owed(pager: str) -> str:
    return f"owed to {pager}"
