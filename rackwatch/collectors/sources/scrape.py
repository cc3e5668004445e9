"""Any Prometheus exporter's metrics page: dcgm-exporter's, AMD's, Huawei's or a site's own."""

import io
import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, NamedTuple
from urllib.parse import urlsplit

import numpy as np

from rackwatch.collectors.formats.host_names import HostNames
from rackwatch.collectors.formats.prometheus import SAMPLE, parse_series_name
from rackwatch.collectors.formats.series import EXPORTER_VITALS, Identity, Samples, Series, identify
from rackwatch.collectors.setup import Polled, Setup
from rackwatch.collectors.sources.endpoints import endpoints
from rackwatch.collectors.sources.feed import UNSTAMPED, Feed
from rackwatch.core.aliases import Aliases, aliases
from rackwatch.core.arrays import Ints
from rackwatch.core.connections import web
from rackwatch.core.connections.secrets import read_secret
from rackwatch.core.errors import UnavailableError
from rackwatch.core.records import Item
from rackwatch.core.settings.sources import Exporter, ScrapeSettings
from rackwatch.core.times import LATEST_MS

if TYPE_CHECKING:
    import httpx

_MAX_BYTES = 2**30
_FORGET_MS = 86_400_000
_SKIPPED = ("#", *EXPORTER_VITALS)


class _Labelled(NamedTuple):
    """What follows a metric's name. A GPU's many series share it, so it is parsed once."""

    labels: dict[str, str]
    identity: Identity


@dataclass
class _Node:
    feed: Feed
    series: list[Series] = field(default_factory=list)
    rows: Ints = field(default_factory=lambda: np.empty(0, np.int64))  # Its samples in the page.
    listed_ms: int = 0


class Scrape:
    """The source that reads a Prometheus exporter's metrics page.

    `node` is for series that name none; with `overrides_node`, also for a page's only host.
    """

    name = "scrape"
    empty_cure = "give the address of its metrics page, such as http://127.0.0.1:9400/metrics"

    def __init__(self, settings: Exporter, node: str, overrides_node: bool = False) -> None:
        self.settings, self._hosts = settings, HostNames(node, overrides_node)
        self._url = settings.url
        self._may_be_filtered = "match" in urlsplit(settings.url).query
        self._http: httpx.Client | None = None
        self._texts: tuple[str, ...] = ()
        self._labelled: dict[str, _Labelled] = {}
        self._nodes: dict[str, _Node] = {}
        self._fresh_ms = 0

    def read(self, now_ms: int) -> list[Item]:
        lines = io.TextIOWrapper(io.BytesIO(self._page()), "utf-8", "replace")
        matches = (SAMPLE.fullmatch(line) for line in lines if not line.startswith(_SKIPPED))
        found = [match.groups(UNSTAMPED) for match in matches if match]
        if not found:
            raise UnavailableError(f"{self.settings.url} has no samples; {self.empty_cure}")
        texts, numbers, stamps = zip(*found, strict=True)
        if texts != self._texts:
            self._deal(texts, now_ms)
        values, given = np.array(numbers, np.float64), np.array(stamps, np.float64)
        time_ms = np.where((given > 0) & (given <= LATEST_MS), given, UNSTAMPED).astype(np.int64)
        items: list[Item] = []
        for node in self._nodes.values():
            if len(rows := node.rows):
                node.listed_ms = now_ms
                samples = Samples(np.arange(len(rows)), time_ms[rows], values[rows])
                items += node.feed.items(samples, now_ms)
        if items:
            self._fresh_ms = now_ms
        elif (quiet_s := (now_ms - self._fresh_ms) / 1000) > (
            self.settings.stale_after_s or math.inf
        ):
            raise UnavailableError(
                f"{self.settings.url} has had nothing new for {quiet_s:.0f} s; restart the"
                " exporter, or raise `stale_after_s` if it refreshes less often"
            )
        return items

    def _page(self) -> bytes:
        settings = self.settings
        self._http = self._http or web.connect(settings)
        headers = {b"Accept": b"text/plain;version=0.0.4"}  # Whose timestamps are milliseconds.
        if settings.token_file:
            token = read_secret(settings.token_file).strip()
            headers[b"Authorization"] = f"Bearer {token}".encode()
        auth = web.basic_auth(settings)
        reply = web.fetch(self._http, "GET", self._url, _MAX_BYTES, headers=headers, auth=auth)
        if reply.status in (401, 403):
            raise UnavailableError(
                f"{settings.url} answered {reply.status}; check `user` and `password_file`, or"
                " `token_file`"
            )
        if reply.status != 200:
            said = reply.headers.get("location") or reply.body[:200].decode(errors="replace")
            raise UnavailableError(f"{settings.url} answered {reply.status}: {said.strip()!r}")
        return reply.body

    def _deal(self, texts: tuple[str, ...], now_ms: int) -> None:
        """Gives each node its series, so that a new pod costs the work of one node, not of all."""
        table = aliases(*self.settings.mappings)
        split = [text.partition("{") for text in texts]
        self._labelled = {
            rest: self._labelled.get(rest) or _read_labels(name, rest, table)
            for rest, name in {rest: name for name, _, rest in split}.items()
        }
        nodes = self._hosts.nodes([each.identity for each in self._labelled.values()])
        owners = dict(zip(self._labelled, nodes, strict=True))
        rows: dict[str, list[int]] = defaultdict(list)
        for row, (_, _, rest) in enumerate(split):
            rows[owners[rest]].append(row)
        for owner in rows.keys() - self._nodes.keys():
            stale_after_s = self.settings.stale_after_s
            feed = Feed(self.name, owner, table, stale_after_s, self._may_be_filtered)
            self._nodes[owner] = _Node(feed, listed_ms=now_ms)
        for owner, node in list(self._nodes.items()):
            node.rows = np.array(rows[owner], np.int64)
            parts = map(split.__getitem__, rows[owner])
            series = [Series(name.strip(), self._labelled[rest].labels) for name, _, rest in parts]
            if series and series != node.series:
                node.series = series
                node.feed.learn(series)
            elif not series and now_ms - node.listed_ms > _FORGET_MS:
                del self._nodes[owner]
        self._texts = texts

    def close(self) -> None:
        if self._http:
            self._http.close()
        self._http = None


def _read_labels(name: str, rest: str, table: Aliases) -> _Labelled:
    _, labels = parse_series_name("{" + rest) or ("", {})
    return _Labelled(labels, identify(name, labels, table))


def polled(sources: Sequence[Scrape]) -> list[Polled]:
    found = []
    for number, source in enumerate(sources, 1):
        settings = source.settings
        aliases(*settings.mappings)  # A mistake in a mapping file stops the agent at its start.
        name = source.name if number == 1 else f"{source.name}-{number}"
        found.append(Polled(name, source, settings.interval_s, 120 + 10 * settings.timeout_s))
    return found


def make(setup: Setup) -> list[Polled]:
    flags = setup.flags
    # An exporter's name for this host is often a container's, and other sources must agree with it.
    runs_alone = bool(flags.scrape) and not (flags.kmsg or flags.sysfs)
    sources = []
    for each in endpoints(ScrapeSettings, setup.site.agent.scrape, flags.scrape):
        host = urlsplit(each.url).hostname or ""
        is_local = host in ("localhost", "::1") or host.startswith("127.")
        node = each.node or (setup.node if is_local else host)
        sources.append(Scrape(each, node, bool(each.node) or (is_local and not runs_alone)))
    return polled(sources)
