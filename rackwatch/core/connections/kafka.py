"""What the agent and the service share of Kafka: blocking calls that end in a bounded time."""

import asyncio
import concurrent.futures
import logging
import ssl
import threading
import weakref
from collections.abc import Awaitable, Callable, Coroutine, Sequence
from contextlib import suppress
from functools import lru_cache
from typing import Any, Generic, TypeVar

from rackwatch.core.connections.pieces import BATCH_BYTES
from rackwatch.core.connections.secrets import read_secret
from rackwatch.core.connections.tls import tls_context
from rackwatch.core.errors import InputError, UnavailableError
from rackwatch.core.settings.kafka import KafkaSettings

logger = logging.getLogger(__name__)

_GOODBYE_S = 2.0

T = TypeVar("T")
C = TypeVar("C")


def _tls_context(settings: KafkaSettings) -> ssl.SSLContext:
    context = tls_context(settings.ca_file, lambda cause: InputError(f"kafka.ca_file: {cause}"))
    if certificate_file := settings.certificate_file:
        try:
            context.load_cert_chain(certificate_file, settings.key_file, password="")
        except OSError as error:
            cause = error.strerror
            if isinstance(error, ssl.SSLError):
                cause = "not PEM, or the key is missing, encrypted or another certificate's"
            raise InputError(f"kafka.certificate_file: {certificate_file}: {cause}") from None
    return context


def client_options(settings: KafkaSettings) -> dict[str, Any]:
    """Reads the secrets each time, so that a new connection picks up new ones."""
    options: dict[str, Any] = {
        "bootstrap_servers": list(settings.brokers),
        "client_id": settings.prefix,
        "request_timeout_ms": int(settings.timeout_s * 500),  # Leaves time to try another broker.
        "metadata_max_age_ms": 60_000,
        "security_protocol": "SASL_" * bool(settings.user)
        + ("SSL" if settings.tls else "PLAINTEXT"),
    }
    if settings.tls:
        options["ssl_context"] = _tls_context(settings)
    if settings.password_file:
        options["sasl_mechanism"] = settings.mechanism
        options["sasl_plain_username"] = settings.user
        options["sasl_plain_password"] = read_secret(
            settings.password_file, lambda cause: InputError(f"kafka.password_file: {cause}")
        )
    return options


@lru_cache(maxsize=2**16)
def partition_of(key: str, partitions: int) -> int:
    """As Kafka's own clients choose it."""
    from aiokafka.partitioner import murmur2

    return int(murmur2(key.encode()) & 0x7FFFFFFF) % partitions


class _Loop(asyncio.SelectorEventLoop):
    """Remembers its sockets, and the last thing that aiokafka complained of on it."""

    def __init__(self) -> None:
        super().__init__()
        self.transports: weakref.WeakSet[Any] = weakref.WeakSet()
        self.complaint = ""

    async def create_connection(self, *arguments: Any, **options: Any) -> Any:
        transport, protocol = await super().create_connection(*arguments, **options)
        self.transports.add(transport)
        return transport, protocol

    def default_exception_handler(self, context: dict[str, Any]) -> None:
        """Abandoned requests fail with nobody waiting. Their caller has had its own error."""
        logger.debug("%s: %r", context["message"], context.get("exception"))


class _Complaints(logging.Handler):
    """aiokafka logs each retry and raises without the cause. We report the cause, once."""

    def emit(self, record: logging.LogRecord) -> None:
        text = record.getMessage()
        logger.debug("%s", text, exc_info=record.exc_info)
        with suppress(RuntimeError):  # There is no loop in this thread.
            if isinstance(loop := asyncio.get_running_loop(), _Loop):
                loop.complaint = text


logging.getLogger("aiokafka").addHandler(_Complaints(logging.WARNING))
logging.getLogger("aiokafka").propagate = False


class Connection:
    """aiokafka clients on an event loop and a thread of their own.

    In an outage a client retries for ever, even when told to stop. Ending its loop is the one sure
    way to be rid of it and of whatever it has queued.
    """

    def __init__(self, settings: KafkaSettings) -> None:
        self.settings = settings
        self._stops: list[Callable[[], Coroutine[Any, Any, None]]] = []
        self._loop = _Loop()
        self._lock = threading.Lock()
        self._closed = False
        self._thread = threading.Thread(target=self._loop.run_forever, name="kafka", daemon=True)
        self._thread.start()

    async def start(self, shape: Any, **options: Any) -> Any:
        """A running client of one of aiokafka's classes."""
        try:
            client = shape(**client_options(self.settings) | options)
        except InputError as error:  # The files were sound at the start, and may be again.
            raise UnavailableError(str(error)) from None
        self._stops.append(getattr(client, "stop", None) or client.close)
        await client.start()
        return client

    def submit(self, work: Coroutine[Any, Any, T]) -> concurrent.futures.Future[T]:
        with self._lock:
            if self._closed:
                work.close()
                raise self.outage("the connection is closed")
            return asyncio.run_coroutine_threadsafe(work, self._loop)

    def wait(self, outcome: concurrent.futures.Future[T], timeout_s: float | None = None) -> T:
        """The work goes on after a timeout."""
        from aiokafka.errors import KafkaError

        timeout_s = timeout_s or self.settings.timeout_s
        try:
            return outcome.result(timeout_s)
        except (TimeoutError, concurrent.futures.CancelledError):
            raise self.outage(f"no answer in {timeout_s:g} s") from None
        except (KafkaError, OSError) as error:
            raise self.outage(str(error)) from error

    def run(self, work: Coroutine[Any, Any, T], timeout_s: float | None = None) -> T:
        outcome = self.submit(work)
        try:
            return self.wait(outcome, timeout_s)
        finally:
            outcome.cancel()

    def outage(self, what: str) -> UnavailableError:
        complaint, self._loop.complaint = self._loop.complaint, ""
        if what.startswith("KafkaConnectionError: Unable to bootstrap") and complaint:
            what, complaint = complaint, ""
        cause = f"{what} ({complaint})" if complaint else what
        return UnavailableError(f"Kafka at {','.join(self.settings.brokers)}: {cause}")

    def close(self, goodbye_s: float = _GOODBYE_S) -> None:
        """Gives the clients this long to leave their groups."""
        with self._lock:
            if self._closed:
                return
            self._closed = True
        asyncio.run_coroutine_threadsafe(self._end(goodbye_s), self._loop).result()
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()

    async def _end(self, goodbye_s: float) -> None:
        if stopping := [asyncio.create_task(stop()) for stop in self._stops]:
            await asyncio.wait(stopping, timeout=goodbye_s)
        while tasks := asyncio.all_tasks() - {asyncio.current_task()}:
            for task in tasks:  # Some catch the first cancellation and wait on others.
                task.cancel()
            await asyncio.sleep(0)
        for transport in list(self._loop.transports):
            transport.abort()
        await asyncio.sleep(0)


class Reconnecting(Generic[C]):
    """A client that is made on first use, and anew after any failure. Safe between threads."""

    def __init__(
        self, settings: KafkaSettings, connect: Callable[[Connection], Coroutine[Any, Any, C]]
    ) -> None:
        self._settings, self._connect = settings, connect
        self._current: tuple[Connection, concurrent.futures.Future[C]] | None = None
        self._lock = threading.Lock()
        self._closed = False

    def run(self, work: Callable[[C], Awaitable[T]], timeout_s: float | None = None) -> T:
        with self._lock:
            if self._closed:
                raise UnavailableError("the connection to Kafka is closed")
            if self._current is None:
                connection = Connection(self._settings)
                self._current = connection, connection.submit(self._connect(connection))
            current = connection, client = self._current

        async def when_connected() -> T:
            if not client.done():
                await asyncio.shield(asyncio.wrap_future(client))
            return await work(client.result())

        try:
            return connection.run(when_connected(), timeout_s)
        except BaseException:
            with self._lock:
                if self._current is current:
                    self._current = None
            connection.close(goodbye_s=0)
            raise

    def close(self) -> None:
        with self._lock:
            current, self._current, self._closed = self._current, None, True
        if current:
            current[0].close()


async def start_producer(connection: Connection, topics: Sequence[str], **options: Any) -> Any:
    from aiokafka import AIOKafkaProducer

    producer = await connection.start(
        AIOKafkaProducer, acks="all", enable_idempotence=True, max_batch_size=BATCH_BYTES, **options
    )
    # Asking for a missing topic by name could make a broker create it, with the wrong settings.
    for topic in set(topics) - (await producer.client.fetch_all_metadata()).topics():
        raise connection.outage(
            f"there is no topic {topic} that this user may see; `rackwatch serve` makes it"
        )
    return producer
