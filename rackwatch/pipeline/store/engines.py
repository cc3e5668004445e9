"""The two places where ClickHouse runs: inside this process, or on a server."""

from __future__ import annotations

import fcntl
import os
import threading
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol
from urllib.parse import urlsplit

import pyarrow as pa

from rackwatch.core.connections.secrets import read_secret
from rackwatch.core.connections.tls import tls_context
from rackwatch.core.errors import InputError
from rackwatch.core.settings.storage import StoreSettings

if TYPE_CHECKING:
    from clickhouse_connect.driver import Client

LEAST_VERSION = "24.11"  # The first with `merge_selector_base`.
TIMEOUT_S = 120


class Engine(Protocol):
    """A place where ClickHouse runs, and the way to reach it."""

    name: str  # For messages, so it holds no secret.

    def connect(self) -> Client: ...

    def insert(self, client: Client, table: str, rows: pa.Table) -> None:
        """Raises `OSError` if there is no room."""

    def keep_reserve(self) -> None:
        """Comes before rows are stored by a statement. Raises `OSError` if there is no room."""

    def disk_is_full(self) -> None: ...

    def close(self) -> None: ...


def _write_stream(rows: pa.Table, sink: Any) -> None:
    with pa.ipc.new_stream(sink, rows.schema) as stream:
        stream.write_table(rows)


class Embedded:
    """The engine inside this process: chDB, on a directory that no other process may use.

    A full disk blocks even the dropping of old data, so a reserve file is given up when the disk
    fills. Inserts wait until it is back, or they would take its room.
    """

    def __init__(self, settings: StoreSettings, directory: Path) -> None:
        self.name = f"the store in {directory}"
        self._data = directory / "clickhouse"
        self._reserve = directory / "reserve"
        self._reserve_bytes = settings.reserve_mib * 2**20
        self._reserve_lock = threading.Lock()
        if "?" in str(directory.resolve()):  # chDB reads what follows as options.
            raise InputError(f"{directory}: the store's path cannot contain '?'")
        try:
            directory.mkdir(parents=True, exist_ok=True)
            self._lock_file = (directory / "store.lock").open("a")
        except OSError as error:
            raise InputError(f"{directory}: cannot keep the store here: {error.strerror}") from None
        try:
            fcntl.flock(self._lock_file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            self._lock_file.close()
            raise InputError(
                f"{directory}: another Rackwatch process is using this store. Stop it, choose "
                "another data directory, or set store.url to share a ClickHouse server"
            ) from None
        # chDB reads inserts from a file. The pages of a new one each time would have to be zeroed.
        self._staging = os.fdopen(os.memfd_create("rackwatch-insert"), "wb")
        self._staging_lock = threading.Lock()

    def connect(self) -> Client:
        from clickhouse_connect import get_client

        options = {"config-file": str(Path(__file__).with_name("embedded.xml"))}
        return get_client(interface="chdb", path=str(self._data), chdb_options=options)

    def insert(self, client: Client, table: str, rows: pa.Table) -> None:
        columns = ", ".join(f"`{name}`" for name in rows.column_names)
        source = f"INFILE '/proc/self/fd/{self._staging.fileno()}' FORMAT ArrowStream"
        self.keep_reserve()
        with self._staging_lock:
            self._staging.seek(0)  # A stream marks its end, so a longer one's tail is never read.
            _write_stream(rows, self._staging)
            self._staging.flush()
            client.command(f"INSERT INTO {table} ({columns}) FROM {source}")

    def keep_reserve(self) -> None:
        with self._reserve_lock:
            if self._reserve.exists() and self._reserve.stat().st_size == self._reserve_bytes:
                return
            try:
                with self._reserve.open("wb") as file:
                    os.posix_fallocate(file.fileno(), 0, self._reserve_bytes)
            except OSError:
                self._reserve.unlink(missing_ok=True)
                raise

    def disk_is_full(self) -> None:
        with self._reserve_lock:
            self._reserve.unlink(missing_ok=True)

    def close(self) -> None:
        self._staging.close()
        self._lock_file.close()


class Server:
    """The engine on a ClickHouse server, reached by HTTP.

    Its disks are its operators' to manage.
    """

    def __init__(self, settings: StoreSettings) -> None:
        self.name = f"ClickHouse at {settings.url}"
        self._settings = settings
        self._password = _read_password(settings)
        if settings.ca_file:  # The client would take a bad file for an outage.
            tls_context(settings.ca_file, lambda cause: InputError(f"store.ca_file: {cause}"))

    def connect(self) -> Client:
        from clickhouse_connect import get_client

        url = urlsplit(self._settings.url or "")
        client = get_client(
            interface=url.scheme,
            host=url.netloc.removesuffix(f":{url.port}"),
            port=url.port or (8443 if url.scheme == "https" else 8123),
            proxy_path=url.path.strip("/"),
            username=self._settings.user,
            password=self._password,
            ca_cert=self._settings.ca_file and str(self._settings.ca_file),
            client_name="rackwatch",
            autogenerate_session_id=False,
            connect_timeout=5,
            send_receive_timeout=TIMEOUT_S,
        )
        if not client.min_version(LEAST_VERSION):
            client.close()
            raise InputError(
                f"{self.name} is version {client.server_version}, and Rackwatch needs "
                f"{LEAST_VERSION} or later. Upgrade ClickHouse; nothing was changed"
            )
        return client

    def insert(self, client: Client, table: str, rows: pa.Table) -> None:
        sink = pa.BufferOutputStream()
        _write_stream(rows, sink)
        data: Any = memoryview(sink.getvalue())
        client.raw_insert(table, rows.column_names, data, fmt="ArrowStream")

    def keep_reserve(self) -> None:
        pass

    def disk_is_full(self) -> None:
        pass

    def close(self) -> None:
        pass


def _read_password(settings: StoreSettings) -> str:
    if settings.password_file:
        return read_secret(
            settings.password_file,
            lambda cause: InputError(f"store.password_file: {cause}"),
            may_be_empty=True,  # As the default user's is.
        )
    if settings.password_env is None:
        return ""
    if settings.password_env not in os.environ:
        # Not named, in case the password itself was put in the setting.
        raise InputError("store.password_env: no environment variable of that name is set")
    return os.environ[settings.password_env]
