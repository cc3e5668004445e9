"""What the store knows of cards. None of it expires."""

from typing import NamedTuple

import pyarrow as pa

from rackwatch.core.commands import Receipt
from rackwatch.core.holds import Hold
from rackwatch.core.records import from_json
from rackwatch.models.trends.card_records import (
    FAILED_REMAP,
    FLAGS,
    CardRecord,
    Sign,
    card_records,
    signs_in,
)
from rackwatch.models.trends.cards import Cards
from rackwatch.models.trends.faults import Fault, hardware_faults
from rackwatch.models.trends.offenders import MAX_WINDOW_DAYS
from rackwatch.pipeline.store import watchlist
from rackwatch.pipeline.store.database import DAY_MS, Database, instant

_MARKS = "audit FINAL WHERE verb IN ('return_card', 'keep_card') AND outcome = 'done'"
_IN_SLOTS = "(empty({slots:Array(String)}) OR device IN {slots:Array(String)})"


class Register(NamedTuple):
    """Every card that the site has had."""

    cards: Cards
    faults: list[Fault]  # Of all devices, and false alarms too.
    records: list[CardRecord]
    readings: list[Sign]  # The newest of each flag in each slot.


def known(database: Database, now_ms: int) -> Cards:
    return watchlist.cards(database, now_ms - MAX_WINDOW_DAYS * DAY_MS)


def read(database: Database, now_ms: int, only: str | None = None) -> Register:
    """With a UUID or a serial, which is quicker, no other card's record has its flags."""
    cards, incidents = known(database, now_ms), watchlist.node_incidents(database)
    slots = [stay.device for card in cards.named(only or "") for stay in cards.stays[card]]
    faults, false_alarms = hardware_faults(incidents, cards), judged_false(database)
    readings = _newest_readings(database, now_ms, slots)
    real = (each for each in incidents if each.id not in false_alarms)
    records = card_records(
        cards,
        (each for each in faults if each.incident not in false_alarms),
        _repaired(database),
        [*readings, *_kept_signs(database, slots), *signs_in(real)],
        _marks(database),
    )
    return Register(cards, faults, records, readings)


def keep_readings(database: Database, register: Register) -> None:
    rows = [
        {"card": register.cards.at(sign.device, sign.at_ms), **sign._asdict()}
        for sign in register.readings
    ]
    database.insert("card_flags", pa.Table.from_pylist(rows))


def count_marks(database: Database) -> int:
    [(count,)] = database.rows(f"SELECT count() FROM {_MARKS}")
    return int(count)


def _marks(database: Database) -> list[Receipt]:
    found = database.rows(f"SELECT record FROM {_MARKS} ORDER BY revision")
    return [from_json(Receipt, text) for (text,) in found]


def judged_false(database: Database) -> set[str]:
    found = database.rows(
        """SELECT target FROM audit WHERE verb = 'verdict' AND outcome = 'done'
        GROUP BY target HAVING NOT argMax(real, revision)"""
    )
    return {incident for (incident,) in found}


def _repaired(database: Database) -> list[Hold]:
    found = database.rows(
        "SELECT record FROM holds FINAL WHERE JSONLength(record, 'mending', 'repairs') > 0"
    )
    return [from_json(Hold, text) for (text,) in found]


def _kept_signs(database: Database, slots: list[str]) -> list[Sign]:
    """A storm of Xid 64 is one sign an hour."""
    found = database.rows(
        f"""SELECT at_ms, device, signal::String, is_set FROM card_flags FINAL WHERE {_IN_SLOTS}
        UNION ALL SELECT toUnixTimestamp64Milli(min(time)), device, {{code:String}}, true
        FROM events WHERE code = {{code:String}} GROUP BY device, toStartOfHour(time)""",
        code=FAILED_REMAP,
        slots=slots,
    )
    return [Sign(*row) for row in found]


def _newest_readings(database: Database, now_ms: int, slots: list[str]) -> list[Sign]:
    """From the last minutes that have samples."""
    last = ", ".join(
        f"toUnixTimestamp64Milli(maxIf(time, {flag} IS NOT NULL)), argMax({flag}, time)"
        for flag in FLAGS
    )
    found = database.rows(
        f"""SELECT device, {last} FROM gpu_samples WHERE time >= (
            SELECT least(max(time), {instant("now_ms")}) FROM gpu_samples) - INTERVAL 2 MINUTE
        AND {_IN_SLOTS} GROUP BY device""",
        now_ms=now_ms,
        slots=slots,
    )
    return [
        Sign(at_ms, device, flag, value > 0)
        for device, *cells in found
        for flag, at_ms, value in zip(FLAGS, cells[::2], cells[1::2], strict=True)
        if value is not None
    ]
