"""Every way in which a hold's `mending` can change. Each is a pure function."""

from collections.abc import Iterable
from dataclasses import replace

from rackwatch.core.repairs import RUNGS, Mending, Repair, RepairState, Rung, Step


def call_for(mending: Mending, device: str, rung: Rung, kind: str) -> Mending:
    """A device keeps the highest rung that it has called for."""
    highest = max(rung, mending.rungs.get(device, rung), key=RUNGS.index)
    leads = mending.rung is None or RUNGS.index(rung) > RUNGS.index(mending.rung)
    kind = kind if leads else mending.kind
    return replace(mending, rungs=mending.rungs | {device: highest}, kind=kind)


def excuse(mending: Mending, devices: Iterable[str]) -> Mending:
    """A person has mended these. With none left, the ladder starts again at its foot."""
    mended = set(devices)
    if rungs := {name: rung for name, rung in mending.rungs.items() if name not in mended}:
        return replace(mending, rungs=rungs)
    return Mending(repairs=_past(mending), evidence=mending.evidence)


def _past(mending: Mending) -> tuple[Repair, ...]:
    return tuple(each for each in mending.repairs if not each.is_to_come)


def _latest(mending: Mending, repair: Repair) -> Mending:
    return replace(mending, repairs=(*mending.repairs[:-1], repair))


def _move(mending: Mending, state: RepairState, detail: str, now_ms: int) -> Mending:
    last = mending.repairs[-1]
    since_ms = last.since_ms if state == last.state else now_ms
    return _latest(mending, replace(last, state=state, since_ms=since_ms, guard="", detail=detail))


def propose(mending: Mending, step: Step, now_ms: int) -> Mending:
    """Makes this the step to come. An approval was for one step, and does not pass to another."""
    last, devices = mending.repair, tuple(mending.rungs)
    if last and last.is_to_come and last.step == step:
        return _latest(mending, replace(last, kind=mending.kind, devices=devices))
    new = Repair(step, "waiting", now_ms, mending.kind, devices)
    return replace(mending, repairs=(*_past(mending), new))


def order(mending: Mending, step: Step, node: str, who: str, now_ms: int) -> Mending:
    """A person's own step. It is for the whole node, unless some device still calls for one."""
    rungs = mending.rungs or {node: step}
    new = Repair(step, "waiting", now_ms, mending.kind, tuple(rungs), approved_by=who)
    repairs = (*_past(mending), replace(new, is_ordered=True))
    return Mending(rungs, mending.kind, repairs, mending.evidence)


def withdraw(mending: Mending) -> Mending:
    return replace(mending, repairs=_past(mending), ends_jobs=False)


def plan(mending: Mending, now_ms: int) -> Mending:
    return replace(_move(mending, "planned", "", now_ms), ends_jobs=False)


def block(mending: Mending, guard: str, reason: str, now_ms: int) -> Mending:
    last = mending.repairs[-1]
    since_ms = last.since_ms if (last.state, last.guard) == ("waiting", guard) else now_ms
    waiting = replace(last, state="waiting", since_ms=since_ms, guard=guard, detail=reason)
    return replace(_latest(mending, waiting), ends_jobs=False)


def approve(mending: Mending, who: str) -> Mending:
    return _latest(mending, replace(mending.repairs[-1], approved_by=who))


def end_jobs(mending: Mending) -> Mending:
    return replace(mending, ends_jobs=True)


def note_evidence(mending: Mending, where: str) -> Mending:
    return replace(mending, evidence=where)


def start(mending: Mending, now_ms: int) -> Mending:
    mending = replace(_move(mending, "running", "", now_ms), ends_jobs=False)
    return _latest(mending, replace(mending.repairs[-1], started_ms=now_ms))


def postpone(mending: Mending, why: str, now_ms: int) -> Mending:
    """Its command did nothing, so the step is still to come."""
    mending = block(mending, "retry", why, now_ms)
    last = mending.repairs[-1]
    return _latest(mending, replace(last, started_ms=0, postponed=last.postponed + 1))


def pass_over(mending: Mending, why: str, now_ms: int) -> Mending:
    return _move(mending, "passed_over", why, now_ms)


def fail(mending: Mending, why: str, now_ms: int) -> Mending:
    """What it was to mend is broken again, if that had seemed to be over."""
    last = mending.repairs[-1]
    for device in last.devices:
        mending = call_for(mending, device, last.step, last.kind)
    return _move(mending, "failed", why, now_ms)


def prove(mending: Mending, now_ms: int) -> Mending:
    """A fault that only a person can mend is no better for it."""
    rungs: dict[str, Rung] = {
        name: rung for name, rung in mending.rungs.items() if rung == "person"
    }
    return replace(_move(mending, "done", "", now_ms), rungs=rungs)


def note_by_hand(mending: Mending, step: Step, now_ms: int) -> Mending:
    seen = Repair(step, "running", now_ms, mending.kind, tuple(mending.rungs), now_ms, by_hand=True)
    return replace(mending, repairs=(*_past(mending), seen), ends_jobs=False)


def confirm(mending: Mending, now_ms: int) -> Mending:
    return _move(mending, "mended", "", now_ms)


def hand_over(mending: Mending, why: str) -> Mending:
    return replace(withdraw(mending), handed_over=why)


def tell(mending: Mending, trouble: str, overdue: Step | None = None) -> Mending:
    return replace(mending, trouble=trouble, overdue=overdue)


def shift(mending: Mending, step_ms: int) -> Mending:
    """Follows a jump of the service's clock."""
    moved = (
        replace(
            r, since_ms=r.since_ms + step_ms, started_ms=r.started_ms and r.started_ms + step_ms
        )
        for r in mending.repairs
    )
    return replace(mending, repairs=tuple(moved))
