"""Carries out operators' commands, and answers each in the audit trail."""

from dataclasses import replace

from rackwatch.control.cluster_view import ClusterView
from rackwatch.control.drains import transitions
from rackwatch.control.drains.lifecycle import HoldLifecycle
from rackwatch.control.incidents.lifecycle import IncidentLifecycle
from rackwatch.control.state import State
from rackwatch.core.commands import Command, Receipt, event_of_clear
from rackwatch.core.devices import owner_of
from rackwatch.core.holds import Hold, Silence
from rackwatch.core.times import to_iso

# These change what is in service, so one that has lain in the log may no longer be meant.
_PERISHABLE = ("approve", "drain", "release", "clear", "resume")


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
        incident = self._state.open.get(command.target)
        if not incident:
            raise _NotFound(f"there is no open incident {command.target!r}")
        revision = incident.revision + 1
        self._state.put(replace(incident, acknowledged_by=command.who, revision=revision))
        return f"acknowledged {incident.kind} on {incident.target}"

    def _verdict(self, command: Command) -> str:
        return f"recorded as a {'real fault' if command.real else 'false alarm'}"

    def _waiting_for(self, target: str) -> list[Hold]:
        waiting = [hold for hold in self._state.holds.values() if hold.state == "waiting"]
        found = [
            hold
            for hold in waiting
            if target in (hold.target, *hold.incidents)
            or (hold.scope, hold.cdu) == ("rack", target)
        ]
        if not found:
            raise _NotFound(f"no drain of {target!r} is waiting")
        return found

    def _approve(self, command: Command) -> str:
        now_ms, settings = self._state.now_ms, self._view.settings
        waiting = self._waiting_for(command.target)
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

    def _reject(self, command: Command) -> str:
        holds = self._waiting_for(command.target)
        for hold in holds:
            self._state.marks.overrule(hold.target, self._state.now_ms)
            self._let_go(hold, f"rejected by {_by(command)}")
        return f"rejected the drain of {_names(holds)}"

    def _drain(self, command: Command) -> str:
        view, target = self._view, command.target
        if {view.settings.mode, *view.settings.modes.values()} == {"observe"}:
            raise _Refusal("nothing is drained in observe mode; set `actions.mode` to approve")
        if not view.has_scheduler:
            raise _Refusal("the site file names no scheduler")
        cause = f"drained by {_by(command)}"
        hold = self._state.holds.get(target) or self._open(target, cause, command.id)
        if hold.state == "releasing":
            raise _Refusal(f"{target} is being released; ask again when that is done")
        self._put(transitions.demand(hold, command.who, self._state.now_ms))
        return f"{target} stays out until it is released{self._unless_paused()}"

    def _open(self, target: str, cause: str, origin: str) -> Hold:
        view, topology, now_ms = self._view, self._view.topology, self._state.now_ms
        if target in topology.racks:
            return transitions.open_rack(target, topology, cause, origin, now_ms)
        unknown = view.sees_nodes and not view.node(target)
        if unknown or "/" in target or target in topology.racks_of_cdu:
            raise _NotFound(f"{target!r} is neither a rack nor a node that the scheduler knows")
        place = topology.place(target, "host")
        return transitions.open_node(target, place, topology, cause, origin, now_ms)

    def _release(self, command: Command) -> str:
        target = command.target
        hold = self._state.holds.get(target)
        racks = (h for h in self._state.holds.values() if h.scope == "rack" and h.is_real)
        rack = next((each.target for each in racks if target in each.nodes), None)
        if not hold and rack:
            raise _Refusal(f"{target} is held with its rack; release {rack}")
        if not hold:
            raise _NotFound(f"Rackwatch has no hold on {target!r}")
        self._state.marks.overrule(target, self._state.now_ms)
        self._let_go(hold, f"released by {_by(command)}")
        if not hold.is_real:
            return f"{target} had not been drained, and now will not be"
        return f"{target} stays out with {rack}" if rack else f"releasing {target}"

    def _let_go(self, hold: Hold, why: str) -> None:
        let_go = transitions.start_release if hold.is_real else transitions.end
        self._put(let_go(hold, why, self._state.now_ms))

    def _clear(self, command: Command) -> str:
        target = command.target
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
            elif hold.is_out:
                self._let_go(transitions.excuse(hold, hold.gates), f"cleared by {_by(command)}")
                told.append(f"releasing {hold.target}")
        return "; ".join(told)

    def _silence(self, command: Command) -> str:
        targets = (command.target,) if command.target else ()
        start_ms, end_ms = command.start_ms or command.at_ms, command.end_ms or 0
        self._state.silence(
            Silence(command.id, targets, command.kind, start_ms, end_ms, command.who, command.why)
        )
        what = f"{command.kind or 'all but leaks'} on {command.target or 'the whole site'}"
        return f"silenced {what} until {to_iso(end_ms)}"

    def _unsilence(self, command: Command) -> str:
        silence = self._state.silences.get(command.target)
        if not silence:
            raise _NotFound(f"no silence {command.target!r} is in force")
        end_ms, revision = self._state.now_ms, silence.revision + 1
        self._state.silence(replace(silence, end_ms=end_ms, ended=True, revision=revision))
        return "the silence has ended"

    def _pause(self, command: Command) -> str:
        self._state.marks.pause(_by(command), self._state.now_ms)
        return "drains and automatic releases are paused"

    def _resume(self, command: Command) -> str:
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
