"""`rackwatch store`: the hosts of a ClickHouse cluster, and taking in new ones."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from itertools import groupby
from pathlib import Path
from typing import TYPE_CHECKING

import typer

from rackwatch.cli.shared import options
from rackwatch.cli.shared.render import counted, moment, say
from rackwatch.core.errors import InputError
from rackwatch.core.times import now_ms, to_iso

if TYPE_CHECKING:
    from rackwatch.core.settings.storage import StoreSettings
    from rackwatch.pipeline.store.database import Database

command = typer.Typer(help="Look after the store on a ClickHouse cluster.", no_args_is_help=True)


@command.command()
def shards(config: options.Config = None) -> None:
    """List the shards and their hosts, and check that they fit what is stored."""
    with _opened(config) as (database, _):
        _print_shards(database)


@command.command()
def extend(config: options.Config = None) -> None:
    """Give the cluster's new hosts the tables, and its new shards a share of the days to come."""
    from rackwatch.pipeline.store.cluster import arrangement
    from rackwatch.pipeline.store.migrate import table_names

    with _opened(config) as (database, settings):
        arrangement.extend(database, table_names(), settings, now_ms())
        say("Every host has the tables.")
        _print_shards(database)


@contextmanager
def _opened(config: Path | None) -> Iterator[tuple[Database, StoreSettings]]:
    from rackwatch.cli.shared.sources import opened_store
    from rackwatch.models.registry import load_site

    site = load_site(config)
    if not site.store.cluster:
        raise InputError(
            "this is for a ClickHouse cluster: give --config a file with store.cluster"
        )
    with opened_store(site, Path()) as store:
        yield store.database, site.store


def _print_shards(database: Database) -> None:
    from rackwatch.pipeline.store.cluster import arrangement, hosts
    from rackwatch.pipeline.store.migrate import table_names

    if not database.is_sharded:
        say(f"The database {database.name} is not sharded: every host has all of it.")
        return
    listed = hosts.listed(database)
    maps = arrangement.shard_maps(database).values()
    known = min((each.shards for each in maps), key=len)
    for number, own in groupby(listed, lambda host: host.shard_number):
        if number > len(known):
            say(
                f"Shard {number} takes no rows until you run `rackwatch store extend`.", fg="yellow"
            )
        elif since_s := known[number - 1].since_s:
            say(f"Shard {number} takes its share of rows from {moment(to_iso(since_s * 1000))}.")
        else:
            say(f"Shard {number} takes its share of all rows.")
        for host in own:
            if host.shard_name is None:
                say(f"  {host.address} does not answer", fg="red")
            else:
                say(f"  {host.address}")
    all_answer = all(host.shard_name is not None for host in listed)
    if all_answer and (lacking := arrangement.lacking(database, table_names())):
        tables = counted(len(lacking), "table")
        say(f"Some hosts lack {tables}; run `rackwatch store extend`.", fg="yellow")
