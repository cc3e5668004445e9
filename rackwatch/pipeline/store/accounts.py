"""The records that incidents' accounts are worked out from."""

from collections.abc import Sequence
from typing import TypeVar

from rackwatch.core.commands import Receipt
from rackwatch.core.holds import Hold, Silence
from rackwatch.core.incident_accounts import Records
from rackwatch.core.incidents import Action, Incident
from rackwatch.core.records import from_json
from rackwatch.pipeline.store.database import Database, instant
from rackwatch.pipeline.store.operations import find_pause

T = TypeVar("T")

_IDS, _START = "{ids:Array(String)}", instant("start_ms")


def incidents(database: Database, ids: Sequence[str]) -> list[Incident]:
    return _read(database, Incident, f"incidents FINAL WHERE id IN {_IDS}", ids=list(ids))


def records(database: Database, about: Sequence[Incident], now_ms: int) -> Records:
    """All that may bear on these incidents, in a few queries however many they are."""
    ids, start_ms = [each.id for each in about], min(each.opened_ms for each in about)
    # An outage has thousands of members, which would not fit in a query's parameters.
    places = f"""(SELECT arrayJoin(arrayConcat(
            arrayMap(each -> splitByChar('/', each)[1], arrayPushFront(members, target)),
            JSONExtract(record, 'holds', 'Array(String)')))
        FROM incidents FINAL WHERE id IN {_IDS})"""
    held = f"""holds FINAL WHERE (state != 'ended' OR since >= {_START})
        AND (scope = 'rack' OR target IN {places})"""
    targets = f"(SELECT target FROM {held})"
    acted = f"actions FINAL WHERE incident IN {_IDS} OR target IN {targets}"
    silenced = f"silences FINAL WHERE end_at >= {_START}"
    asked = f"""audit FINAL WHERE id IN (SELECT id FROM {silenced}) OR (at >= {_START} AND (
        target IN {_IDS} OR splitByChar('/', target)[1] IN {places} OR target IN {targets}
        OR verb IN ('pause', 'resume', 'unsilence'))) ORDER BY revision"""
    given = {"ids": ids, "start_ms": start_ms}
    # The audit trail is written last, so whatever a receipt tells of is in the later reads.
    receipts = _read(database, Receipt, asked, **given)
    return Records(
        now_ms,
        actions=_read(database, Action, acted, **given),
        holds=_read(database, Hold, held, **given),
        silences=_read(database, Silence, silenced, start_ms=start_ms),
        receipts=receipts,
        pause=find_pause(database),
    )


def _read(database: Database, shape: type[T], rows: str, **given: object) -> list[T]:
    found = database.rows(f"SELECT record FROM {rows}", **given)
    return [from_json(shape, record) for (record,) in found]
