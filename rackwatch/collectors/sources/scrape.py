"""Any Prometheus exporter's metrics page: dcgm-exporter's, AMD's, Huawei's or a site's own."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import pairwise, starmap
from typing import TYPE_CHECKING
from urllib.parse import urlsplit

import numpy as np

from rackwatch.collectors.formats.host_names import HostNames
from rackwatch.collectors.formats.prometheus import NO_SAMPLE, Parser
from rackwatch.collectors.formats.series import EXPORTER_VITALS, Identity, Samples, Series, identify
from rackwatch.collectors.setup import Polled, Setup
from rackwatch.collectors.sources.endpoints import endpoints
from rackwatch.collectors.sources.feed import UNSTAMPED, Feed
from rackwatch.core.aliases import aliases
from rackwatch.core.arrays import Ints, extended, numbered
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
_SPARE_SERIES = 1000


@dataclass
class _Node:
    feed: Feed
    series: list[Series] = field(default_factory=list)
    numbers: Ints = field(default_factory=lambda: np.empty(0, np.int64))  # Theirs in the parser.
    rows: slice = field(default_factory=lambda: slice(0))  # Its samples, once they are dealt.
    listed_ms: int = 0

    def follow(self, numbers: Ints, all_series: Sequence[Series]) -> None:
        if not np.array_equal(numbers, self.numbers):
            self.numbers, series = numbers, [all_series[at] for at in numbers.tolist()]
            if series != self.series:
                self.series = series
                self.feed.learn(series)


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
        self._nodes: dict[str, _Node] = {}
        self._fresh_ms = 0
        self._forget_series()

    def _forget_series(self) -> None:
        self._parser = Parser()
        self._identities: dict[int, Identity] = {}  # By the parser's label sets.
        self._label_set: Ints = np.empty(0, np.int64)  # For each series; none for a skipped one.
        self._listed: Ints = np.empty(0, np.int64)  # The series on each line of the last page.
        self._dealt: Ints = np.empty(0, np.int64)  # Its samples' lines, node by node.
        for node in self._nodes.values():
            node.numbers = np.empty(0, np.int64)

    def read(self, now_ms: int) -> list[Item]:
        lines = self._parser.read_page(self._page())
        if not (lines.series is self._listed or np.array_equal(lines.series, self._listed)):
            self._deal(lines.series, now_ms)
        self._listed = lines.series
        values, given = lines.values[self._dealt], lines.stamps[self._dealt]
        if len(self._parser.series) > 2 * len(lines.series) + _SPARE_SERIES:
            self._forget_series()  # Most are of pods that have ended.
        if not len(values):
            raise UnavailableError(f"{self.settings.url} has no samples; {self.empty_cure}")
        time_ms = np.where((given > 0) & (given <= LATEST_MS), given, UNSTAMPED).astype(np.int64)
        items: list[Item] = []
        for node in self._nodes.values():
            if len(own := values[node.rows]):
                node.listed_ms = now_ms
                samples = Samples(node.feed.every_series, time_ms[node.rows], own)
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

    def _deal(self, listed: Ints, now_ms: int) -> None:
        """Gives each node its series, so that a new pod costs the work of one node, not of all."""
        self._identify_new_series()
        lines = np.flatnonzero(listed != NO_SAMPLE)
        lines = lines[self._label_set[listed[lines]] != NO_SAMPLE]
        # In the parser's order, since Prometheus shuffles a page when its series change.
        lines = lines[np.argsort(listed[lines], kind="stable")]
        label_sets, which = np.unique(self._label_set[listed[lines]], return_inverse=True)
        owners: dict[str, int] = {}
        named = self._hosts.nodes([self._identities[at] for at in label_sets.tolist()])
        owner = numbered(named, owners)[which]
        self._dealt = lines[np.argsort(owner, kind="stable")]
        edges = pairwise([0, *np.cumsum(np.bincount(owner)).tolist()])
        rows = dict(zip(owners, starmap(slice, edges), strict=True))
        for name in rows.keys() - self._nodes.keys():
            table, stale_after_s = aliases(*self.settings.mappings), self.settings.stale_after_s
            feed = Feed(self.name, name, table, stale_after_s, self._may_be_filtered)
            self._nodes[name] = _Node(feed, listed_ms=now_ms)
        for name, node in list(self._nodes.items()):
            node.rows = rows.get(name, slice(0))
            if name in rows:
                node.follow(listed[self._dealt[node.rows]], self._parser.series)
            elif rows and now_ms - node.listed_ms > _FORGET_MS:
                del self._nodes[name]

    def _identify_new_series(self) -> None:
        parser, known = self._parser, len(self._label_set)
        new = zip(parser.series[known:], parser.label_set_of[known:], strict=True)
        label_sets, examples = [], {}
        for series, label_set in new:
            if series.name.startswith(EXPORTER_VITALS):
                label_sets.append(NO_SAMPLE)
            else:
                label_sets.append(label_set)
                examples[label_set] = series
        table = aliases(*self.settings.mappings)
        for at in examples.keys() - self._identities.keys():
            self._identities[at] = identify(*examples[at], table)
        self._label_set = extended(self._label_set, label_sets)

    def close(self) -> None:
        if self._http:
            self._http.close()
        self._http = None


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
