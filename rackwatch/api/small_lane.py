"""The lane for the agents' bodies of frames, which are checked and synced many at once."""

from collections.abc import Sequence
from functools import partial

from rackwatch.api.lane import Lane
from rackwatch.core.errors import InputError, LimitError
from rackwatch.core.frames import cut
from rackwatch.core.scopes import SenderScope
from rackwatch.pipeline.ingest import Checked, Ingest, Sender

Outcome = Checked | BaseException

_Sent = tuple[bytes, SenderScope | None]

_GATHER_S = 0.02  # Small bodies that arrive this close together share one sync.
_GATHER_EACH_S, _MAX_GATHER_S = 0.001, 0.1  # A crowd waits longer, and so shares more.
_GATHERED = 512
_GATHERED_FRAMES = 20_000  # Each costs memory until the reply, however little it holds.


def small_lane(ingest: Ingest) -> Lane[_Sent, Checked]:
    return Lane("ingest", partial(_take_first, ingest), _GATHERED, _wait_s)


def _wait_s(count: int) -> float:
    return min(max(count * _GATHER_EACH_S, _GATHER_S), _MAX_GATHER_S)


def _take_first(ingest: Ingest, batch: Sequence[_Sent]) -> Sequence[Outcome]:
    """Of as many bodies as are not too much at once."""
    senders: list[Sender] = []
    frame_count = 0
    for body, scope in batch:
        senders.append((frames := list(cut(body)), scope))
        if (frame_count := frame_count + len(frames)) >= _GATHERED_FRAMES:
            break
    outcomes: Sequence[Outcome]
    try:
        outcomes = ingest.check_together(senders)
    except LimitError:
        outcomes = [_check_alone(ingest, sender) for sender in senders]
    ingest.keep([each for each in outcomes if isinstance(each, Checked)])
    return outcomes


def _check_alone(ingest: Ingest, sender: Sender) -> Outcome:
    try:
        return ingest.check(*sender)
    except InputError as error:
        return error
