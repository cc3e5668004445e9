"""Which tables are sharded, and which shard holds each of their rows.

`FINAL` works within a shard, so a row that is sent again must reach the shard that has its first
copy. A row's shard therefore follows from its owner and its day alone, and never changes: a shard
that is added takes a share only of days that have no rows yet.
"""

from __future__ import annotations

import json
from collections.abc import Sequence
from itertools import accumulate
from typing import NamedTuple

_OWNER_HASH = "cityHash64(splitByChar('/', device)[1])"  # A key cannot use the alias `owner`.
_LOCAL = "_local"


def holds_rollups(table: str) -> bool:
    return "rollups" in table.split("_") and not table.endswith(_LOCAL)


def is_sharded(table: str) -> bool:
    return table.endswith("_samples") or holds_rollups(table)


def local_name(table: str) -> str:
    """The name of one shard's part of a table. The plain name is a Distributed table's."""
    return table + _LOCAL


class Shard(NamedTuple):
    """A shard of the cluster, and the time from which it takes a share of the rows."""

    name: str  # Its hosts' macro `shard`.
    weight: int
    since_s: int = 0


class ShardMap(NamedTuple):
    """The shards of one table, in the cluster's order. It is kept as the table's comment."""

    shards: tuple[Shard, ...]

    @classmethod
    def from_comment(cls, comment: str) -> ShardMap:
        return cls(tuple(Shard(**each) for each in json.loads(comment)))

    @property
    def comment(self) -> str:
        return json.dumps([shard._asdict() for shard in self.shards])

    @property
    def key(self) -> str:
        """SQL for the sharding key.

        ClickHouse takes it modulo the cluster's whole weight. It is below that already, so a shard
        at the end of the cluster's list moves no row, and gets none until it is in the map.
        """
        weights = accumulate(shard.weight for shard in self.shards)
        weight_since = dict(zip((shard.since_s for shard in self.shards), weights, strict=True))
        key = ""
        for since_s, weight in weight_since.items():
            share = f"{_OWNER_HASH} % {weight}"
            key = f"if(time < toDateTime({since_s}, 'UTC'), {key}, {share})" if since_s else share
        return key

    def extended(self, shards: Sequence[Shard], since_s: int) -> ShardMap:
        """With those of the cluster's shards that it lacks."""
        since_s = max(since_s, self.shards[-1].since_s)
        new = (shard._replace(since_s=since_s) for shard in shards[len(self.shards) :])
        return ShardMap((*self.shards, *new))
