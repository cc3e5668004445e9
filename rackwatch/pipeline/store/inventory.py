"""Reads months of inventory without reading its repeats.

An agent repeats its inventory every few minutes, and every row is kept. The projection `by_week`
sums them up. ClickHouse reads it in place of the rows for a query that groups and filters by its
keys alone, and asks only for its aggregates. Migration 0011 lists both.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

from rackwatch.core.records import Gpu, Inventory, from_json
from rackwatch.pipeline.store.database import Database, instant
from rackwatch.pipeline.store.samples.layouts import runs_of_ids

_WEEK = "toRelativeWeekNum(time)"
_RANK = "bitShiftLeft(toUInt128(toUnixTimestamp64Milli(time)), 64) + digest"  # Records' order.
_LAST = f"argMax(record, {_RANK})"
# Beside cards and a rack, what tells one source's records from another's.
_SORT = "JSONType(record, 'jobs'), empty(JSONExtractString(record, 'boot_id'))"


class CardsTold(NamedTuple):
    """What one record said of a node's cards."""

    time_ms: int
    node: str
    gpus: str  # As JSON.
    rack: str

    def as_inventory(self) -> Inventory:
        gpus = from_json(tuple[Gpu, ...], self.gpus)
        return Inventory(self.time_ms, self.node, gpus, rack=self.rack)


class Sightings:
    """Follows which cards the nodes tell of. A list that is repeated is parsed once."""

    def __init__(self) -> None:
        self._lists: dict[int, tuple[Gpu, ...]] = {}  # By `cards_said`.
        self._taken: set[tuple[str, int, int]] = set()  # A node, its list, and its last time.

    @contextmanager
    def new(self, database: Database, since_ms: int) -> Iterator[list[tuple[str, Gpu]]]:
        """Each node and named card told of since the last look. One that fails does not count."""
        found = database.rows(
            f"""SELECT device, cards_said, toUnixTimestamp64Milli(max(time)) FROM inventory
            WHERE cards_said > 0 GROUP BY device, cards_said
            HAVING max(time) >= {instant("since_ms")}""",
            since_ms=max(0, since_ms),
        )
        told = set(map(tuple, found))
        wanted = {said for _, said, _ in told}
        self._lists = {said: gpus for said, gpus in self._lists.items() if said in wanted}
        for unread in runs_of_ids(wanted - self._lists.keys()):
            for said, gpus in database.rows(
                f"""SELECT cards_said, JSONExtractRaw({_LAST}, 'gpus') FROM inventory
                WHERE cards_said IN {{unread:Array(UInt64)}} GROUP BY cards_said""",
                unread=unread,
            ):
                self._lists[said] = from_json(tuple[Gpu, ...], gpus)
        cards = ((node, gpu) for node, said, _ in told - self._taken for gpu in self._lists[said])
        yield [(node, gpu) for node, gpu in cards if gpu.uuid or gpu.serial]
        self._taken = told


def card_changes(
    database: Database, nodes: str, as_one: bool = False, **parameters: object
) -> list[CardsTold]:
    """Of the records that list GPUs, those whose cards or rack differ from the one before.

    `nodes` is a condition on `device`. With `as_one`, they are the spellings of one node. Rows are
    read only for a week in which a node said more than one thing.
    """
    chosen, node = f"FROM inventory WHERE cards_said > 0 AND {nodes}", "''" if as_one else "device"
    mixed = f"""SELECT arrayJoin(groupUniqArray(device)), week FROM (
            SELECT device, {_WEEK} AS week, rack, cards_said {chosen}
            GROUP BY device, week, rack, cards_said
        ) GROUP BY {node}, week HAVING uniqExact(rack, cards_said) > 1"""
    found = database.rows(
        f"""SELECT toInt64(bitShiftRight(rank, 64)), device, listed, rack FROM (
            SELECT *, lagInFrame(cityHash64(cards_said, rack))
                OVER (PARTITION BY {node} ORDER BY rank) AS before
            FROM (
                SELECT device, rack, cards_said, min({_RANK}) AS rank {chosen}
                GROUP BY device, {_WEEK}, rack, cards_said
                UNION ALL SELECT device, rack, cards_said, {_RANK} FROM inventory
                WHERE cards_said > 0 AND (device, {_WEEK}) IN ({mixed}))
        ) AS told JOIN (
            SELECT cards_said, JSONExtractRaw({_LAST}, 'gpus') AS listed {chosen}
            GROUP BY cards_said
        ) AS lists USING cards_said
        WHERE cityHash64(cards_said, rack) != before ORDER BY rank""",
        **parameters,
    )
    return [CardsTold(*row) for row in found]


def card_counts(database: Database) -> dict[str, int]:
    """By node, the number of GPUs in the last record that lists any."""
    sql = f"""SELECT device, JSONLength({_LAST}, 'gpus') FROM inventory WHERE cards_said > 0
        GROUP BY device"""
    return dict(map(tuple, database.rows(sql)))


def newest_with_cards(nodes: str, count: int) -> str:
    """SQL for each node's last few records that list GPUs. `nodes` is a condition on `device`."""
    return f"""SELECT record FROM inventory PREWHERE (device, time, digest) IN (
        SELECT device, time, digest FROM inventory WHERE cards_said > 0 AND (device, {_WEEK}) IN (
            SELECT device, week FROM (
                SELECT *, sum(told) OVER (PARTITION BY device ORDER BY week DESC) - told AS later
                FROM (SELECT device, {_WEEK} AS week, count() AS told FROM inventory
                    WHERE cards_said > 0 AND {nodes} GROUP BY device, week)
            ) WHERE later < {count}
        ) ORDER BY time DESC LIMIT {count} BY device)"""


def last_of_each_sort(nodes: str) -> str:
    """SQL for what stood before the parameter `end_ms`: each `last` record, its time and `device`.

    `nodes` is a condition on `device`.
    """
    end = instant("end_ms")
    return f"""SELECT argMax(newest, rank) AS last,
            fromUnixTimestamp64Milli(toInt64(bitShiftRight(max(rank), 64)), 'UTC') AS at, device
        FROM (
            SELECT device, {_LAST} AS newest, max({_RANK}) AS rank FROM inventory
            WHERE {nodes} AND {_WEEK} < toRelativeWeekNum({end})
            GROUP BY device, rack, cards_said, {_SORT}
            UNION ALL SELECT device, {_LAST}, max({_RANK}) FROM inventory
            WHERE {nodes} AND {_WEEK} = toRelativeWeekNum({end}) AND time < {end}
            GROUP BY device, rack, cards_said, {_SORT}
        ) GROUP BY device, JSONLength(newest, 'gpus') > 0, JSONType(newest, 'jobs'),
            JSONExtractString(newest, 'boot_id') = '', JSONExtractString(newest, 'rack') = '',
            JSONExtractString(newest, 'gpus', 1, 'serial') = ''"""
