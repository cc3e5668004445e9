"""History from a Prometheus server, or any that speaks its query API."""

import json
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import httpx

from rackwatch.collectors.formats.assembly import Assembler, is_needed
from rackwatch.collectors.formats.placement import Naming
from rackwatch.core.aliases import Alias, aliases, normalised
from rackwatch.core.connections import web
from rackwatch.core.connections.secrets import read_secret
from rackwatch.core.errors import InputError, UnavailableError
from rackwatch.core.records import Item
from rackwatch.core.settings.site_rules import SiteRule
from rackwatch.core.settings.sources import FederateSettings
from rackwatch.models.engine.window import EVERY_METRIC
from rackwatch.models.registry import all_rules
from rackwatch.models.rule import SampleRule
from rackwatch.traces.readers.base import DEFAULT_NODE, Hints, Warn
from rackwatch.traces.readers.labelled import TimeSorter
from rackwatch.traces.readers.prometheus_json import Caveats, QueryReply

DEFAULT_STEP_S = 30
# Prometheus refuses over 11,000 points a series, and by default 50 million samples a query.
POINTS_AT_ONCE = 720

_EVERYTHING = '{__name__!=""}'
# Only these kinds are fetched under our own names. Every target of a Prometheus has an `up`.
_KINDS = ("gpu", "loop", "pump", "power")
_PIECE_CHARACTERS = 2**22
# With a store down, Thanos and VictoriaMetrics would answer with the rest. Others ignore these.
_WHOLE_REPLIES = {"partial_response": "false", "deny_partial_response": "1"}


class PrometheusServer:
    """A reader of history from a Prometheus server, or any that speaks its query API.

    Reads must follow each other in time, since an Xid is a change from the reading before.
    """

    def __init__(self, settings: FederateSettings, hints: Hints, warn: Warn) -> None:
        self._settings, self._renames = settings, hints.renames
        self._url = settings.url.partition("?")[0].rstrip("/").removesuffix("/federate")
        self._step_ms = round(1000 * (hints.interval_s or DEFAULT_STEP_S))
        self._aliases = aliases(*settings.mappings)
        node, rack = hints.node or DEFAULT_NODE, hints.rack or ""
        naming = Naming(node, bool(hints.node), rack, hints.renames, self._aliases)
        self._assembler = Assembler("prometheus", naming, is_history=True)
        self._caveats = Caveats(lambda text: warn(f"{self._url}: {text}"))
        self._selectors: list[str] = []
        self._range_ms = self._step_ms
        self._http = web.connect(settings)

    def close(self) -> None:
        self._http.close()

    @property
    def stretch_ms(self) -> int:
        """The most that one `read` should ask for."""
        return POINTS_AT_ONCE * self._step_ms

    def survey(self, start_ms: int, end_ms: int, site_rules: Sequence[SiteRule] = ()) -> None:
        """Finds the metrics that our rules or these judge. Each gets a query of its own."""
        own = {rule.metric_name for rule in site_rules}
        chosen = "match" in self._settings.model_fields_set
        for match in self._settings.match if chosen else (_EVERYTHING,):
            query = {"match[]": match, "start": start_ms / 1000, "end": end_ms / 1000}
            names = self._data("label/__name__/values", query) or []
            wanted = (n for n in names if self._is_judged(n) or own & self._stored_as(n))
            self._selectors += [narrowed(match, name) for name in wanted]
        if not self._selectors:
            raise InputError(
                f"{self._url} has no GPU or coolant metrics that we know in that time; check"
                " --since, or say what one means with --column THEIRS=OURS"
            )
        if self._range_has_both_ends():  # A sample on the edge would be read in two steps.
            self._range_ms = max(1, self._step_ms - 1)

    def _range_has_both_ends(self) -> bool:
        """True before Prometheus 3. It is tried, as Thanos and Mimir number their own versions."""
        try:
            found = self._data("query", {"query": "count_over_time(vector(1)[1s:1s])", "time": 60})
            return float(found["result"][0]["value"][1]) == 2
        except (InputError, UnavailableError, LookupError, TypeError, ValueError):
            return False  # The whole step misses nothing, and an outage shows at the next query.

    def _stored_as(self, name: str) -> set[str]:
        """Every name that its series may have here, less their labels."""
        name = self._renames.get(name, name)
        return {name, *(alias.metric for alias in self._aliases.metrics(name))}

    def _is_judged(self, name: str) -> bool:
        name = self._renames.get(name, name)
        if is_needed(name, self._aliases):
            return True
        return any(
            _is_watched(alias)
            for alias in self._aliases.metrics(name)
            if alias.kind in _KINDS or alias.metric != normalised(name)
        )

    def read(self, start_ms: int, end_ms: int) -> Iterator[Item]:
        """From start to just before end. Replies are parsed as they come, and sorted on disk."""
        step_ms = self._step_ms
        first_ms, last_ms = start_ms + -start_ms % step_ms, end_ms - 1
        if first_ms > last_ms:
            return
        span = {"start": first_ms / 1000, "end": last_ms / 1000, "step": f"{step_ms}ms"}
        parser = QueryReply(self._caveats)
        with tempfile.TemporaryFile() as file:
            sorter = TimeSorter(file)
            for selector in self._selectors:
                # A bare selector would repeat a dead node's last values for five minutes.
                query = f"last_over_time({selector}[{self._range_ms}ms])"
                with self._ask("query_range", {"query": query, **span}) as reply:
                    for piece in reply.iter_text(_PIECE_CHARACTERS):
                        for samples in parser.feed(piece):
                            sorter.add(samples)
                if parser.cut_short:
                    raise UnavailableError(f"{self._url} broke off its reply to {query}")
            self._assembler.learn(parser.series)
            for samples in sorter.batches():
                yield from self._assembler.items(samples)

    @contextmanager
    def _ask(self, path: str, query: dict[str, Any]) -> Iterator[httpx.Response]:
        settings, url = self._settings, f"{self._url}/api/v1/{path}"
        token = settings.token_file and read_secret(settings.token_file).strip()
        headers = {"Authorization": f"Bearer {token}"} if token else {}
        try:
            with self._http.stream(
                "GET",
                url,
                params=query | _WHOLE_REPLIES,
                headers=headers,
                auth=web.basic_auth(settings),
            ) as reply:
                if not reply.is_success:
                    raise self._refusal(reply)
                yield reply
        except httpx.LocalProtocolError:  # Its text would quote the secret.
            raise InputError(f"the token for {self._url} must be one line of text") from None
        except httpx.HTTPError as error:
            raise UnavailableError(f"cannot read from {self._url}: {error}") from None

    def _refusal(self, reply: httpx.Response) -> Exception:
        reply.read()
        said, words = f"{self._url} answered {reply.status_code}", reply.text[:300].strip()
        if reply.status_code in (401, 403):
            return InputError(
                f"{said}: {words!r}; list it under agent.federate, with its login, or with the"
                " tenant's X-Scope-OrgID in `headers`"
            )
        if reply.is_server_error:
            return UnavailableError(f"{said}: {words!r}")
        cure = "" if '"errorType"' in reply.text else "; is it Prometheus's own address?"
        return InputError(f"{said}: {words!r}{cure}")

    def _data(self, path: str, query: dict[str, Any]) -> Any:
        with self._ask(path, query) as reply:
            reply.read()
        try:
            document = reply.json()
            data = document["data"]
        except (ValueError, KeyError, TypeError):
            raise InputError(f"{self._url} does not answer as Prometheus does") from None
        self._caveats.note(document)
        return data


def _is_watched(alias: Alias) -> bool:
    rules = (rule for rule in all_rules().values() if isinstance(rule, SampleRule))
    watched = (rule.watches.get(alias.kind, ()) for rule in rules)
    return any(alias.metric in metrics or metrics == EVERY_METRIC for metrics in watched)


def narrowed(selector: str, name: str) -> str:
    selector = selector.strip()
    if not selector.startswith("{"):  # It names its one metric already.
        return selector
    return f"{{__name__={json.dumps(name)},{selector[1:]}"
