"""The site file that fits what was found, with a comment on each part."""

from collections.abc import Iterator, Sequence
from typing import Any

from rackwatch.cli.init import fleet
from rackwatch.cli.init.address import AGENT_TOKEN, OPERATOR_TOKEN, PROMETHEUS_TOKEN, Address
from rackwatch.cli.init.prometheus import Survey
from rackwatch.cli.init.schedulers import Cluster
from rackwatch.cli.init.wording import commented
from rackwatch.cli.topology.merge import Entry, merge
from rackwatch.core.devices import PLANT_KINDS
from rackwatch.core.errors import InputError
from rackwatch.core.hostlist import expand, some
from rackwatch.core.settings.base import parse
from rackwatch.core.settings.site import Site

Part = tuple[str, Entry]  # A comment, and the settings under it.


def site_file(
    machines: fleet.Fleet,
    survey: Survey | None,
    clusters: Sequence[Cluster],
    address: Address,
    notes: list[str],
) -> tuple[Site, str]:
    """The settings and their text. `notes` go at its top, and may gain some."""
    if not (survey and survey.alertmanagers):
        notes.append("No Alertmanager was found, so nobody is paged until you fill in `pagers`")
    parts = [
        *_machines(machines, len(clusters) > 1, notes),
        (
            "Drains and repairs are only recorded, and never made. Pages are sent. docs/actions.md"
            " tells how to go on to `approve` and `auto`.",
            {"actions": {"mode": "observe", "repair": {"mode": "observe"}}},
        ),
        _schedulers(clusters),
        _pagers(survey),
        *_access(address, survey),
    ]
    try:
        site = parse(Site, {key: value for _, part in parts for key, value in part.items()})
    except InputError as error:
        raise InputError(f"what was found makes a site file that is wrong: {error}") from None
    found = fleet.describe(machines, survey, clusters)
    head = ["Written by `rackwatch init`; docs/site-file.md explains the rest. It found:", *found]
    texts = [commented(head), commented(f"Check: {note}." for note in notes)]
    texts += (commented([comment], part) for comment, part in parts)
    return site, "\n".join(filter(None, texts))


def _machines(machines: fleet.Fleet, names_schedulers: bool, notes: list[str]) -> Iterator[Part]:
    if unplaced := [node.name for node in machines.nodes if not node.rack]:
        notes.append(
            f"No rack is known for {some(unplaced)}. They are judged, but a fault of their rack"
            " shows as one for each node; `rackwatch topology import` reads racks from a CSV"
        )
    said: list[str] = []
    document = merge({}, Site(), machines.nodes, said.append)
    notes += (each for each in said if not each.startswith("no rack is known"))
    for rack in document.get("racks", ()) if names_schedulers else ():
        if name := next(filter(None, map(machines.scheduler_of.get, expand(rack["nodes"]))), None):
            rack["scheduler"] = name
    comments = {
        "racks": "Which node is in which rack; see docs/topology.md. A node that has fewer GPUs"
        " than its `profile` gives it is taken to be broken.",
        "nodes": "What single nodes have of their own. A `profile` is given only to those that"
        " showed all of its GPUs.",
        "scheduler_names": "The scheduler's name for each node that its telemetry calls otherwise.",
    }
    yield from ((comments[key], {key: value}) for key, value in document.items())


def _schedulers(clusters: Sequence[Cluster]) -> Part:
    if not clusters:
        return (
            "To let it drain, add `scheduler: {type: slurm}` or another; see docs/schedulers.md.",
            {},
        )
    comment = "Where drains will go, and where jobs are listed; see docs/schedulers.md."
    if any(cluster.name == "kubernetes" for cluster in clusters):
        comment += " The service needs only the rights in deploy/kubernetes/rbac.yaml, so give it a"
        comment += " kubeconfig of its own."
    if len(clusters) == 1:
        return comment, {"scheduler": clusters[0].settings}
    return comment, {"schedulers": {cluster.name: cluster.settings for cluster in clusters}}


def _pagers(survey: Survey | None) -> Part:
    if not (survey and survey.alertmanagers):
        example = "`pagers: {alerts: {type: alertmanager, urls: [URL]}}`"
        return f"To be paged, add {example} or another; see docs/paging.md.", {}
    pager: dict[str, Any] = {"type": "alertmanager", "urls": survey.alertmanagers}
    if survey.cluster_labels:
        pager["labels"] = survey.cluster_labels
    comment = (
        "Critical incidents go to the Alertmanager that Prometheus uses, with the label"
        ' service="rackwatch". Its routes say who is told; see docs/paging.md.'
    )
    return comment, {"pagers": {"alertmanager": pager}}


def _access(address: Address, survey: Survey | None) -> Iterator[Part]:
    server: Entry = {"listen": address.listen}
    if address.url != f"http://{address.listen}":
        server["url"] = address.url
    agent = {"to": address.url}
    comment = "Only this machine can reach the service, so it needs no token."
    if address.needs_tokens:
        tokens = server["tokens"] = {}
        if survey:
            has_plant = any(survey.metrics.get(kind) for kind in PLANT_KINDS)
            tokens["prometheus"] = {
                "file": PROMETHEUS_TOKEN,
                "rights": ["ingest", "read"],
                "speaks_for": "all" if has_plant else "nodes",
            }
        tokens["agent"] = {"file": AGENT_TOKEN, "rights": ["ingest"], "speaks_for": "nodes"}
        tokens["operator"] = {"file": OPERATOR_TOKEN, "rights": ["read", "operate"]}
        agent["token_file"] = AGENT_TOKEN
        comment = (
            "Other hosts can reach the service, so each caller has a token. The operator's is for"
            " the console and the commands. One that sends coolant or power readings needs"
            " `speaks_for: all`; see docs/api.md."
        )
    yield comment, {"server": server}
    yield "Where `rackwatch collect` sends, if you run it; see docs/agent.md.", {"agent": agent}
