"""`rackwatch store`: the hosts of a ClickHouse cluster, and taking in new ones."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import closing, contextmanager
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
    """List the shards and their hosts. Exits 1 if one is down or not yet taken in."""
    with _opened(config) as (database, _):
        if not _print_shards(database):
            raise typer.Exit(1)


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
    """Never migrates, since an older Rackwatch may still be writing."""
    from rackwatch.models.registry import load_site
    from rackwatch.pipeline.store.cluster import arrangement
    from rackwatch.pipeline.store.database import Database
    from rackwatch.pipeline.store.engines import Server

    settings = load_site(config).store
    if not settings.cluster:
        raise InputError(
            "this is for a ClickHouse cluster: give --config a file with store.cluster"
        )
    with closing(Database(Server(settings), settings)) as database:
        if not database.exists() or "migrations" not in database.engines():
            raise InputError(
                f"{database.description} has no store in the database {database.name!r}. Start "
                "`rackwatch serve` first, or name a host that has it in store.url"
            )
        arrangement.settle(database)
        yield database, settings


def _print_shards(database: Database) -> bool:
    """Returns whether all is as it should be."""
    from rackwatch.pipeline.store.cluster import arrangement, hosts
    from rackwatch.pipeline.store.migrate import table_names

    if not database.is_sharded:
        say(f"The database {database.name} is not sharded, so its hosts are not checked.")
        return True
    listed = hosts.listed(database)
    maps = arrangement.shard_maps(database).values()
    known = min((each.shards for each in maps), key=len, default=())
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
    if any(host.shard_name is None for host in listed):
        return False
    if lacking := arrangement.lacking(database, table_names()):
        tables = counted(len(lacking), "table")
        say(f"Some hosts lack {tables}; run `rackwatch store extend`.", fg="yellow")
    return not lacking and listed[-1].shard_number <= len(known)
