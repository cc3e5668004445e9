"""What a Prometheus has now: nodes, GPUs and metrics, its pace, and its Alertmanagers."""

import json
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any
from urllib.parse import urlsplit

import httpx
import numpy as np
import yaml

from rackwatch.api.tokens import is_loopback
from rackwatch.cli.init.exporters import NODE_EXPORTER, names_in
from rackwatch.cli.topology.found import Node, Warn
from rackwatch.collectors.formats.assembly import is_needed
from rackwatch.collectors.formats.clock_reasons import REASONS, counts_reasons, flag_bit
from rackwatch.collectors.formats.host_names import HostNames
from rackwatch.collectors.formats.placement import Place, Places, place
from rackwatch.collectors.formats.roster import INDEX_SERIES, Roster
from rackwatch.collectors.formats.series import Samples, Series
from rackwatch.core.aliases import normalised
from rackwatch.core.errors import InputError, UnavailableError
from rackwatch.core.hostlist import some
from rackwatch.core.names import Listing, Names
from rackwatch.core.settings.sources import FederateSettings
from rackwatch.core.settings.urls import check_url
from rackwatch.core.times import now_ms
from rackwatch.pipeline.remote_write.written_series import is_wanted, naming
from rackwatch.traces.prometheus_server import PrometheusServer, narrowed
from rackwatch.traces.readers.base import Hints
from rackwatch.traces.readers.prometheus_json import QueryReply

_NAMES_BACK_S = 3600
_EXAMPLES = 64  # Of a name's series. Enough to meet each value of a label that picks a meaning.
_JOBS_TIMED = 5
_HOST_SERIES = ("node_uname_info", "node_boot_time_seconds")
_CARD_SERIES = ("nvidia_smi_gpu_info", INDEX_SERIES)
_LOGIN_KEYS = {"basic_auth", "authorization", "oauth2", "sigv4", "tls_config"}
_ALERTS_PATH = re.compile(r"/api/v[12]/alerts$")


@dataclass
class Survey:
    """What one look at a Prometheus found."""

    url: str
    own_host: str = ""  # This machine's address on the way to it.
    nodes: list[Node] = field(default_factory=list)  # Those with GPUs.
    hosts: set[str] = field(default_factory=set)  # Those with node_exporter.
    # By node, the names of its GPUs' series, and the metrics that each gives.
    gpu_series: dict[str, dict[str, set[str]]] = field(default_factory=dict)
    metrics: dict[str, set[str]] = field(default_factory=lambda: defaultdict(set))  # By kind.
    names: set[str] = field(default_factory=set)  # Of the series that are worth sending.
    has_jobs: bool = False
    has_versions: bool = False
    interval_s: float | None = None
    alertmanagers: list[str] = field(default_factory=list)
    cluster_labels: dict[str, str] = field(default_factory=dict)
    config: dict[str, Any] = field(default_factory=dict)  # Its prometheus.yml, if it shows that.

    @property
    def external_labels(self) -> dict[str, str]:
        return dict((self.config.get("global") or {}).get("external_labels") or {})


class Surveyor(PrometheusServer):
    """A client that asks a Prometheus about the present.

    It fetches about one series for each GPU, and of every other metric only a few examples.
    """

    def __init__(self, settings: FederateSettings, warn: Warn) -> None:
        super().__init__(settings, Hints(), warn)
        self._warn, self._found = warn, Survey(self._url)
        is_chosen = "match" in settings.model_fields_set
        self._matches = settings.match if is_chosen else ('{__name__!=""}',)
        self._of_name: dict[str, list[str]] = defaultdict(list)  # Selectors.
        self._http.event_hooks["response"].append(self._note_own_host)

    def _note_own_host(self, reply: httpx.Response) -> None:
        self._found.own_host = reply.extensions["network_stream"].get_extra_info("client_addr")[0]

    def look(self) -> Survey:
        found = self._found
        try:
            self._list_names()
            self._read_config()
            gpu_names = self._read_examples()
            places = self._read_nodes(gpu_names)
            found.interval_s = self._interval_s(places)
            self._read_alertmanagers()
        except (LookupError, TypeError, AttributeError, yaml.YAMLError):
            raise InputError(f"{self._url} does not answer as Prometheus does") from None
        of_hosts = (name for names in names_in(NODE_EXPORTER).values() for name in names)
        found.names |= {*filter(self._is_judged, of_hosts), *_HOST_SERIES}
        return found

    def _list_names(self) -> None:
        end_s = now_ms() / 1000
        for match in self._matches:
            query = {"match[]": match, "start": end_s - _NAMES_BACK_S, "end": end_s + _NAMES_BACK_S}
            for name in self._data("label/__name__/values", query) or ():
                is_of_gpus = any(alias.kind == "gpu" for alias in self._aliases.metrics(name))
                if is_of_gpus or self._is_judged(name):
                    self._of_name[name].append(narrowed(match, name))

    def _optional(self, path: str, lacking: str) -> Any:
        """Thanos, Mimir and VictoriaMetrics answer queries, but not all of the other routes."""
        try:
            return self._data(path, {})
        except (InputError, UnavailableError) as error:
            self._warn(f"{lacking} could not be read: {str(error).partition(': ')[0]}")
            return None

    def _read_config(self) -> None:
        found = self._found
        if shown := self._optional("status/config", "Prometheus's configuration"):
            found.config = yaml.safe_load(shown["yaml"]) or {}
        labels = found.external_labels.items()
        found.cluster_labels = {k: v for k, v in labels if self._role(k) == "cluster"}

    def _role(self, label: str) -> str:
        known = self._aliases.label(normalised(label).removeprefix("exported_"))
        return known[0] if known else ""

    def _query(self, query: str) -> list[tuple[Series, Samples]]:
        parser = QueryReply(self._caveats)
        with self._ask("query", {"query": query}) as reply:
            samples = [each for piece in reply.iter_text(2**20) for each in parser.feed(piece)]
        if parser.cut_short:
            raise UnavailableError(f"{self._url} broke off its reply to {query}")
        return list(zip(parser.series, samples, strict=True))

    def _select(self, names: Iterable[str], form: str = "%s") -> list[tuple[Series, Samples]]:
        selectors = (each for name in names for each in self._of_name.get(name, ()))
        rows = (each for selector in selectors for each in self._query(form % selector))
        return [(series, samples) for series, samples in rows if is_wanted(series, self._aliases)]

    def _place(self, rows: Iterable[tuple[Series, Samples]]) -> Places:
        """As remote write will place them, which adds the external labels."""
        external = self._found.external_labels
        series = [Series(name, external | labels) for (name, labels), _ in rows]
        return place(series, naming(self._aliases), HostNames("", overrides=False))

    def _read_examples(self) -> dict[str, set[str]]:
        """Learns what each name means here. Returns the metrics that each GPU series gives."""
        found, gpu_names = self._found, defaultdict[str, set[str]](set)
        for each in self._place(self._select(self._of_name, f"topk({_EXAMPLES}, %s)")):
            name = each.series.name
            metrics = {
                alias.metric for alias in (each.meaning.alias, *each.meaning.shares) if alias
            }
            if each.kind == "gpu":
                gpu_names[name] |= metrics
                if flag_bit(name) or counts_reasons(name):
                    gpu_names[name].add(REASONS)
            if metrics or is_needed(name, self._aliases):
                found.names.add(name)
            found.metrics[each.kind] |= gpu_names[name] if each.kind == "gpu" else metrics
        return gpu_names

    def _read_nodes(self, gpu_names: dict[str, set[str]]) -> list[Place]:
        """Returns the places of the series that showed the GPUs."""
        instances = {
            name: {
                series.labels.get("instance", "")
                for series, _ in self._select([name], "count by (instance) (%s)")
            }
            for name, metrics in gpu_names.items()
            if metrics
        }
        listing = _covering(instances, [n for n in instances if "temperature_c" in gpu_names[n]])
        rows = self._select([*listing, *_CARD_SERIES, *_HOST_SERIES])
        places = self._place(rows)
        values = np.array([samples.values[0] for _, samples in rows])
        roster = Roster()
        roster.add(places)
        inventories, _ = roster.admit(
            Samples(np.arange(len(rows)), np.zeros(len(rows), int), values)
        )
        names = Names(Listing())
        names.meet((each.identity.node for each in places), inventories)
        of_node = defaultdict(list)
        for each, device in zip(places, roster.device.tolist(), strict=True):
            if each.kind == "gpu":
                of_node[names.of(each.identity.node)].append(
                    (names.device(roster.devices[device]), each)
                )
        for name, gpus in of_node.items():
            own = [each for _, each in gpus]
            self._found.nodes.append(self._node(name, own, len({device for device, _ in gpus})))
            scraped = {each.series.labels.get("instance", "") for each in own}
            given = {n: gpu_names[n] for n, where in instances.items() if where & scraped}
            self._found.gpu_series[name] = given
        self._found.hosts = {names.of(each.identity.node) for each in places if each.kind == "host"}
        self._check_names(places)
        return [each for each in places if each.kind == "gpu"]

    def _node(self, name: str, places: list[Place], gpus: int) -> Node:
        said = [each.identity for each in places]
        self._found.has_jobs |= any(each.origin.jobs for each in places)
        self._found.has_versions |= any(i.driver or (i.gpu and i.gpu.firmware) for i in said)
        labels = {pair for each in places for pair in each.series.labels.items()}
        return Node(
            name,
            rack=max(each.rack for each in said),
            cdu=max(each.cdu for each in said),
            addresses={each.address for each in said}
            | {value for label, value in labels if self._role(label) == "node"},
            gpus=gpus,
            model=" and ".join(sorted({each.gpu.model for each in said if each.gpu} - {""})),
        )

    def _check_names(self, places: Places) -> None:
        said = [each.identity for each in places]
        if passing := {i.node for i in said if i.gpu and i.address_passes and i.node == i.address}:
            self._warn(
                f"Only an exporter's pod or container names {some(passing)}, and that name will"
                " change. Have Prometheus add a `node` label, and run init again"
            )
        if others := self._found.hosts - self._found.gpu_series.keys():
            self._warn(
                f"node_exporter also reports hosts that show no GPU: {some(others)}. They will be"
                " watched too, unless `write_relabel_configs` drops them. If one is a GPU node"
                " under another name, give both of its exporters the same `node` label"
            )

    def _interval_s(self, places: list[Place]) -> float | None:
        """The slowest job's. It is measured, since only some servers show their configuration."""
        examples = {each.series.labels.get("job", ""): each.series for each in places}
        gaps_ms = []
        for name, labels in list(examples.values())[:_JOBS_TIMED]:
            own = {label: labels.get(label, "") for label in ("job", "instance")}
            target = ",".join(f"{k}={json.dumps(v, ensure_ascii=False)}" for k, v in own.items())
            rows = self._query(f"{narrowed(f'{{{target}}}', name)}[15m]")
            longest = max((samples.time_ms for _, samples in rows), key=len, default=())
            if len(longest) > 1:
                gaps_ms.append(float(np.median(np.diff(longest))))
        return round(max(gaps_ms) / 1000, 1) if gaps_ms else None

    def _read_alertmanagers(self) -> None:
        found = self._found
        listed = self._optional("alertmanagers", "Prometheus's Alertmanagers") or {}
        urls = {_ALERTS_PATH.sub("", each["url"]) for each in listed.get("activeAlertmanagers", ())}
        found.alertmanagers = sorted(set(self._as_seen_from_here(urls)))
        for entry in (found.config.get("alerting") or {}).get("alertmanagers") or ():
            if login := sorted(_LOGIN_KEYS & entry.keys()):
                self._warn(
                    f"Prometheus reaches its Alertmanager with `{login[0]}`. Give the pager its"
                    " `token_file`, `user` and `password_file`, or `ca_file`; see docs/paging.md"
                )
            if "kubernetes_sd_configs" in entry:
                self._warn(
                    "Prometheus finds its Alertmanagers through Kubernetes. Pods' addresses change,"
                    " so put the pods' stable DNS names in the pager's `urls`"
                )

    def _as_seen_from_here(self, urls: Iterable[str]) -> Iterator[str]:
        for url in urls:
            try:
                parts = urlsplit(check_url(url))
            except ValueError as error:
                self._warn(f"One of Prometheus's Alertmanagers is left out: {error}")
                continue
            if is_loopback(parts.hostname or "") and not is_loopback(self._found.own_host):
                moved = str(httpx.URL(url).copy_with(host=httpx.URL(self._url).host))
                self._warn(f"Prometheus's {url} is on its own host. Check that {moved} answers")
                yield moved
            else:
                yield url


def _covering(instances: dict[str, set[str]], preferred: Iterable[str]) -> list[str]:
    """Few names that between them have a series from every exporter."""
    chosen, covered = [], set[str]()
    for name in (*preferred, *sorted(instances, key=lambda name: -len(instances[name]))):
        if not instances[name] <= covered:
            chosen.append(name)
            covered |= instances[name]
    return chosen
