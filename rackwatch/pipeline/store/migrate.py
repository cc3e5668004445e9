"""Brings a database up to date with the numbered files in `migrations/`.

A released file never changes. Every statement is safe to repeat, and a file is recorded only after
its last statement, so a crash or several processes starting at once need no lock.
"""

import re
from pathlib import Path

from rackwatch.core.errors import InputError
from rackwatch.pipeline.store.cluster import arrangement
from rackwatch.pipeline.store.database import Database

MIGRATIONS = {
    int(path.name.partition("_")[0]): path
    for path in sorted(Path(__file__).with_name("migrations").glob("*.sql"))
}


def statements(path: Path, alp: bool = True) -> list[str]:
    """As they are written, for one server."""
    text = re.sub(r"--.*", "", path.read_text())
    if not alp:
        text = text.replace("CODEC(ALP, ", "CODEC(")
    return [statement.strip() for statement in text.split(";") if statement.strip()]


def table_names() -> set[str]:
    """Of every table and view that the migrations make."""
    made = re.compile(r"^CREATE \w+ IF NOT EXISTS (\w+)", re.MULTILINE)
    return {name for path in MIGRATIONS.values() for name in made.findall(path.read_text())}


def migrate(database: Database) -> None:
    database.create_if_missing()
    arrangement.settle(database, table_names())
    if not (pending := _pending(database)):
        return
    rewriter = arrangement.rewriter(database, table_names())
    alp = _uses_alp(database)
    for number in pending:
        for written in statements(MIGRATIONS[number], alp):
            for statement in rewriter.statements(written) if rewriter else [written]:
                database.define(statement, alp)
        database.command("INSERT INTO migrations (number) SELECT {n:UInt32}", n=number)


def _pending(database: Database) -> list[int]:
    def applied() -> set[int]:
        return {number for (number,) in database.rows("SELECT number FROM migrations")}

    if "migrations" not in database.engines():
        return list(MIGRATIONS)
    if database.cluster and MIGRATIONS.keys() - applied():  # This replica may only be behind.
        database.sync_replicas(["migrations"])
    done = applied()
    if newer := done - MIGRATIONS.keys():
        raise InputError(
            f"{database.description} has schema {max(newer)}, from a newer Rackwatch, and this one "
            f"knows schemas up to {max(MIGRATIONS)}. Upgrade Rackwatch; nothing was changed"
        )
    return [number for number in MIGRATIONS if number not in done]


def _uses_alp(database: Database) -> bool:
    """ClickHouse still calls this codec beta, so on a server it is the operator's to allow.

    A database that has it keeps it, whichever host's profile is asked later.
    """
    return bool(
        database.rows(
            """SELECT 1 FROM system.settings WHERE name = 'enable_alp_codec' AND value = '1'
            UNION ALL SELECT 1 FROM system.columns
            WHERE database = currentDatabase() AND compression_codec LIKE 'CODEC(ALP%' LIMIT 1"""
        )
    )
