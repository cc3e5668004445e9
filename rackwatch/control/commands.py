"""Carries out operators' commands, and answers each in the audit trail."""

import difflib
from dataclasses import replace
from typing import cast

from rackwatch.control.cluster_view import ClusterView
from rackwatch.control.drains import transitions
from rackwatch.control.drains.lifecycle import HoldLifecycle
from rackwatch.control.incidents.lifecycle import IncidentLifecycle
from rackwatch.control.paging.wording import some_of
from rackwatch.control.repairs import transitions as repairs
from rackwatch.control.state import State
from rackwatch.core import hostlist
from rackwatch.core.commands import Command, Receipt, event_of_clear
from rackwatch.core.devices import owner_of
from rackwatch.core.holds import Hold, Silence
from rackwatch.core.kinds import kind_of
from rackwatch.core.names import likeness_of
from rackwatch.core.repairs import RUNGS, Step, in_words
from rackwatch.core.times import to_iso

# These change what is in service, so one that has lain in the log may no longer be meant.
_PERISHABLE = ("approve", "drain", "repair", "check", "release", "clear", "resume")
_CLOCKS_DIFFER_MS = 5000  # The API and the controller may be on two hosts.


class _Refusal(Exception):
    """The command cannot be carried out as things stand."""


class _NotFound(_Refusal):
    """There is nothing for it to act on."""


class CommandHandler:
    """The part of the controller that carries out operators' commands.

    Each verb has a method, which returns what to tell the person. Every command gets exactly one
    receipt, and one that is refused changes nothing.
    """

    def __init__(
        self, state: State, view: ClusterView, incidents: IncidentLifecycle, holds: HoldLifecycle
    ) -> None:
        self._state, self._view, self._incidents, self._holds = state, view, incidents, holds
        self._put = holds.recorder.put

    def take(self, command: Command) -> None:
        now_ms = self._state.now_ms
        try:
            old = now_ms - command.at_ms > self._view.settings.evidence_s * 1000
            if old and command.verb in _PERISHABLE:
                raise _Refusal(
                    "it reached the controller too late; give it again if it still holds"
                )
            receipt = Receipt(command, now_ms, "done", getattr(self, f"_{command.verb}")(command))
        except _NotFound as refusal:
            receipt = Receipt(command, now_ms, "not_found", str(refusal))
        except _Refusal as refusal:
            receipt = Receipt(command, now_ms, "refused", str(refusal))
        self._state.answer(receipt)

    def _acknowledge(self, command: Command) -> str:
        return f"acknowledged {self._sign(command, command.who)}"

    def _unacknowledge(self, command: Command) -> str:
        return f"nobody is now dealing with {self._sign(command, '')}"

    def _sign(self, command: Command, who: str) -> str:
        """Puts a name on an incident, or on those behind a page, and says what they are."""
        state, key = self._state, command.target
        behind = {name: a.page for name, a in state.alerts.items() if key in (a.page.key, a.storm)}
        incidents = [
            state.open[each] for each in dict.fromkeys((key, *behind)) if each in state.open
        ]
        if not incidents and not behind:
            raise _NotFound(f"there is no open incident {key!r}")
        if not who and any(command.at_ms < each.acknowledged_ms for each in incidents):
            raise _Refusal("it has been acknowledged again since")
        for incident in incidents:
            signed = replace(incident, acknowledged_by=who, acknowledged_ms=command.at_ms)
            state.put(replace(signed, revision=incident.revision + 1))
        named = incidents or behind.values()
        return some_of([f"{each.kind} on {each.target}" for each in named])

    def _verdict(self, command: Command) -> str:
        for hold in self._state.holds.values() if command.real else ():
            if command.target in hold.incidents:
                self._state.marks.confirm(hold)
        self._holds.budgets.recount()
        return f"recorded as a {'real fault' if command.real else 'false alarm'}"

    def _return_card(self, command: Command) -> str:
        return "recorded as returned to its vendor"

    def _keep_card(self, command: Command) -> str:
        return "recorded as kept"

    def _configure(self, command: Command) -> str:
        raise _Refusal("settings are changed in the site file")

    def _waiting_for(self, command: Command) -> list[Hold]:
        target = command.target
        found = [
            hold
            for hold in self._state.holds.values()
            if hold.state == "waiting"
            and (
                target in (hold.target, *hold.incidents)
                or (hold.scope, hold.cdu) == ("rack", target)
            )
        ]
        if not found:
            raise _NotFound(f"no drain or repair of {target!r} is waiting")
        for hold in found:
            self._check_hold(command, hold)
        return found

    def _check_not_in_repair(self, hold: Hold) -> None:
        """A node that went back in service now would reboot under its next job."""
        if (repair := hold.mending.repair) and repair.state == "running":
            raise _Refusal(
                f"{hold.target} is in the middle of a {in_words(repair.step)}; wait for that, or "
                "first take it over with `reject`"
            )

    def _check_hold(self, command: Command, hold: Hold) -> None:
        """Refuses a command that was meant for an earlier hold."""
        # A hold that seems to lie in the future was opened while the clock was fast.
        opened_since = command.at_ms + _CLOCKS_DIFFER_MS < hold.opened_ms <= self._state.now_ms
        if command.hold not in ("", hold.id) or opened_since:
            raise _Refusal(
                f"{hold.target} now has another hold, {hold.id}, for {hold.cause}; look again"
            )

    def _check_faults(self, command: Command, hold: Hold) -> list[str]:
        """Names the faults that a person is about to accept, who must have seen them all."""
        open_ = {claim.incident.id: claim.incident for claim in self._holds.claims(hold.target)}
        named = {key: f"{each.kind} on {each.target}" for key, each in open_.items()}
        seen = (command.target,) if command.target in hold.incidents else command.incidents
        if seen is not None and (
            unseen := [f"{named[i]} (incident {i})" for i in named if i not in seen]
        ):
            raise _Refusal(f"{hold.target} also has {', '.join(unseen)}; deal with that too")
        return list(named.values())

    def _approve(self, command: Command) -> str:
        now_ms, settings = self._state.now_ms, self._view.settings
        hold = self._state.holds.get(command.target)
        if hold and hold.state == "held" and (repair := hold.mending.repair) and repair.is_to_come:
            self._check_hold(command, hold)
            return self._approve_repair(hold, command)
        waiting = self._waiting_for(command)
        holds = [h for h in waiting if h.drained_by or self._view.mode(h.kind) != "observe"]
        if not holds:
            raise _Refusal("nothing is drained in observe mode; set `actions.mode` to approve")
        for hold in holds:
            self._put(transitions.approve(hold, command.who))
            if hold.scope == "rack" and hold.target != command.target:
                until_ms = now_ms + int(settings.evidence_s * 1000)
                for incident_id in hold.incidents:
                    self._state.marks.approve(incident_id, command.who, now_ms, until_ms)
        return f"approved the drain of {_names(holds)}{self._unless_paused()}"

    def _approve_repair(self, hold: Hold, command: Command) -> str:
        if hold.mending.state == "planned":
            raise _Refusal("nothing is repaired in observe mode; set `actions.repair.mode`")
        self._put(transitions.mend(hold, repairs.approve(hold.mending, command.who)))
        step = in_words(hold.mending.repairs[-1].step)
        return f"approved a {step} of {hold.target}{self._unless_paused()}"

    def _reject_repair(self, hold: Hold, command: Command) -> str:
        mending, why = hold.mending, f"taken over by {_by(command)}"
        begun = mending.state == "running"
        mending = repairs.fail(mending, why, self._state.now_ms) if begun else mending
        mending = repairs.tell(repairs.hand_over(mending, why), "")
        self._put(transitions.take_over(hold, mending, self._state.now_ms))
        warning = ", but the one that has begun may still happen" * begun
        return f"{hold.target} stays out until you clear it, and gets no further step{warning}"

    def _reject(self, command: Command) -> str:
        hold = self._state.holds.get(command.target)
        is_held = hold and (hold.scope, hold.state) == ("node", "held")
        if hold and (is_held or hold.mending.state == "running"):
            self._check_hold(command, hold)
            return self._reject_repair(hold, command)
        holds = self._waiting_for(command)
        for hold in holds:
            self._check_faults(command, hold)
        for hold in holds:
            self._state.marks.overrule(hold.target, self._state.now_ms)
            why = f"rejected by {_by(command)}"
            self._put(transitions.end(hold, why, self._state.now_ms, "rejected"))
        return f"rejected the drain of {_names(holds)}"

    def _drain(self, command: Command) -> str:
        view, target = self._view, command.target
        if {view.settings.mode, *view.settings.modes.values()} == {"observe"}:
            raise _Refusal("nothing is drained in observe mode; set `actions.mode` to approve")
        if not view.scheduler_at(target).exists:
            raise _Refusal(f"the site file names no scheduler for {target}")
        cause = f"drained by {_by(command)}"
        hold = self._state.holds.get(target) or self._open(target, cause, command.id)
        if hold.state == "releasing":
            raise _Refusal(f"{target} is being released; ask again when that is done")
        self._state.marks.confirm(hold)
        self._put(transitions.demand(hold, command.who, self._state.now_ms))
        return f"{target} stays out until it is released{self._unless_paused()}"

    def _open(self, target: str, cause: str, origin: str) -> Hold:
        topology, now_ms = self._view.topology, self._state.now_ms
        if target in topology.racks:
            return transitions.open_rack(target, topology, cause, origin, now_ms)
        scheduler = self._view.scheduler_at(target)
        unknown = self._is_job(target) or (scheduler.sees_nodes and not scheduler.node(target))
        if unknown or "/" in target or target in topology.racks_of_cdu:
            raise _NotFound(f"{target!r} is neither a rack nor a node that the scheduler knows")
        place = topology.place(target, "host")
        return transitions.open_node(target, place, topology, cause, origin, now_ms)

    def _repair(self, command: Command) -> str:
        """It needs no approval and has no budget, but the guards that keep a node safe apply."""
        hold, step = self._held(command), cast(Step, command.step)
        rung, words = hold.mending.rung, in_words(step)
        if hold.scope == "rack":
            raise _Refusal("a rack is not repaired; name one of its nodes")
        if self._view.settings.repair.mode == "observe":
            raise _Refusal("nothing is repaired in observe mode; set `actions.repair.mode`")
        if step not in self._view.scheduler_of(hold).tasks:
            raise _Refusal(f"the site file has no way to make a {words}; see docs/repairs.md")
        if rung == "person":
            raise _Refusal(f"no step can mend the fault of {hold.target}; mend it, and clear it")
        if rung and RUNGS.index(step) < RUNGS.index(rung):
            raise _Refusal(f"the fault of {hold.target} calls for a {in_words(rung)} at least")
        self._put(transitions.order_repair(hold, step, command.who, self._state.now_ms))
        return f"{hold.target} gets a {words} when no job runs there{self._unless_paused()}"

    def _check(self, command: Command) -> str:
        """It forgets no fault and hastens no release. `clear` does that."""
        hold = self._held(command)
        if "check" not in self._view.scheduler_of(hold).tasks:
            raise _Refusal("the site has no check: set `actions.run_on_node`")
        if hold.healthy_ms is None or hold.mending.rungs:
            raise _Refusal(
                f"{hold.target} has a fault or is not heard, so it must not be loaded; "
                "once it is mended, `clear` runs its check"
            )
        if hold.scope == "node" and hold.rack in self._state.holds:
            raise _Refusal(f"its rack, {hold.rack}, is held, so it must not be loaded")
        if hold.check and (hold.check.is_under_way or hold.check.is_owed):
            raise _Refusal(hold.check.summary)
        self._put(transitions.ask_for_check(hold, command.who, self._state.now_ms))
        return f"{hold.target} is checked when no job runs there{self._unless_paused()}"

    def _held(self, command: Command) -> Hold:
        """Rackwatch touches only what it holds."""
        hold = self._state.holds.get(command.target)
        if not hold or hold.state != "held":
            raise _Refusal(f"{command.target} is not out of service for Rackwatch; drain it first")
        self._check_hold(command, hold)
        self._check_not_in_repair(hold)
        if self._view.mode(hold.kind) == "observe" and not hold.drained_by:
            raise _Refusal("nothing is done in observe mode; set `actions.mode` to approve")
        return hold

    def _release(self, command: Command) -> str:
        holds = self._state.holds
        own = [each for each in holds.values() if command.target in each.incidents]
        if len(own) > 1:
            raise _Refusal(f"that incident holds {_names(own)}; release each by its name")
        target = own[0].target if own else command.target
        hold = holds.get(target)
        racks = (h for h in holds.values() if h.scope == "rack" and h.is_real)
        rack = next((each.target for each in racks if target in each.nodes), None)
        if not hold and rack:
            raise _Refusal(f"{target} is held with its rack; release {rack}")
        if not hold:
            raise _NotFound(f"Rackwatch has no hold on {target!r}")
        self._check_hold(command, hold)
        self._check_not_in_repair(hold)
        faults = self._check_faults(command, hold)
        self._state.marks.overrule(target, self._state.now_ms)
        self._let_go(hold, f"released by {_by(command)}")
        if not hold.is_real:
            return f"{target} had not been drained, and now will not be"
        accepted = f", in spite of {', '.join(faults)}" if faults else ""
        return f"{target} stays out with {rack}" if rack else f"releasing {target}{accepted}"

    def _let_go(self, hold: Hold, why: str) -> None:
        let_go = transitions.start_release if hold.is_real else transitions.end
        self._put(let_go(hold, why, self._state.now_ms))

    def _clear(self, command: Command) -> str:
        target = command.target
        self._check_names(target, [target])
        if named := self._state.holds.get(owner_of(target)):
            self._check_hold(command, named)
            self._check_not_in_repair(named)
        if self._is_job(target):
            raise _Refusal(f"{target} is a job; its ticket ends when it computes again or ends")
        count = self._incidents.findings.clear(target, command.at_ms)
        self._state.owe_event(command.id, event_of_clear(command))
        self._incidents.settle()
        told = [f"forgot {count} finding{'' if count == 1 else 's'} on {target}"]
        for hold in list(self._state.holds.values()):
            whole = hold.target == target
            mended = [device for device in hold.gates if target in (device, owner_of(device))]
            if not whole and not mended:
                continue
            excused = transitions.excuse(hold, mended)
            if hold.drained_by or self._holds.claims(hold.target) or (excused.gates and not whole):
                self._put(hold if hold.drained_by else excused)
                told.append(f"{hold.target} is still held for another reason")
            elif self._needs_check(hold):
                self._put(transitions.await_check(hold, _by(command)))
                told.append(f"{hold.target} will be released once its check has passed")
            elif hold.is_out or hold.retakes:
                self._let_go(transitions.excuse(hold, hold.gates), f"cleared by {_by(command)}")
                told.append(f"releasing {hold.target}")
        return "; ".join(told)

    def _is_job(self, target: str) -> bool:
        near = (tracked.finding for tracked in self._incidents.findings.at(owner_of(target)))
        return any(each.target == target and kind_of(each.kind).reach == "job" for each in near)

    def _needs_check(self, hold: Hold) -> bool:
        """A rack's nodes are tested only if its fault was one that a test can show."""
        was_out = hold.state == "held" or (hold.state == "waiting" and hold.retakes)
        testable = hold.scope == "node" or hold.gate == "check"
        return bool("check" in self._view.scheduler_of(hold).tasks and was_out and testable)

    def _silence(self, command: Command) -> str:
        targets = (command.target,) if command.target else ()
        self._check_names(command.target, hostlist.expand(command.target))
        start_ms, end_ms = command.start_ms or command.at_ms, command.end_ms or 0
        self._state.silence(
            Silence(command.id, targets, command.kind, start_ms, end_ms, command.who, command.why)
        )
        what = f"{command.kind or 'all but leaks'} on {command.target or 'the whole site'}"
        return f"silenced {what} until {to_iso(end_ms)}"

    def _check_names(self, target: str, names: list[str]) -> None:
        """Refuses a slip of the keys. A node that has yet to be seen resembles no known name."""
        if incident := self._state.open.get(target):
            raise _Refusal(f"that is an incident's id; name its target, {incident.target}")
        known = {
            *self._view.topology.names(),
            *(
                node
                for each in self._view.schedulers.values()
                for node in each.last_good.known or ()
            ),
            *self._state.holds,
        }
        owners = list(map(owner_of, names))
        if not owners or any(name in known or self._incidents.findings.at(name) for name in owners):
            return
        alike = sorted(name for name in known if likeness_of(name) == likeness_of(owners[0]))
        for likely in alike or difflib.get_close_matches(owners[0], known, 1, 0.8):
            raise _Refusal(f"nothing here is named {target!r}; did you mean {likely!r}?")

    def _unsilence(self, command: Command) -> str:
        silence = self._state.silences.get(command.target)
        if not silence:
            raise _NotFound(f"no silence {command.target!r} is in force")
        end_ms, revision = self._state.now_ms, silence.revision + 1
        self._state.silence(replace(silence, end_ms=end_ms, ended=True, revision=revision))
        return "the silence has ended"

    def _pause(self, command: Command) -> str:
        self._state.marks.pause(_by(command), self._state.now_ms)
        return "drains, repairs and automatic releases are paused"

    def _resume(self, command: Command) -> str:
        if self._state.marks.recalling and not self._state.marks.paused_by:
            raise _Refusal("the log is new, and any pause has yet to be recalled; try again")
        if not self._state.marks.paused_by:
            raise _Refusal("drains are not paused")
        self._state.marks.resume()
        return "drains are resumed"

    def _unless_paused(self) -> str:
        return ", once drains are resumed" if self._state.marks.paused_by else ""


def _by(command: Command) -> str:
    return f"{command.who}: {command.why}"


def _names(holds: list[Hold]) -> str:
    return ", ".join(hold.target for hold in holds)
