"""The lines that make a Prometheus write to the service, read from it and scrape it."""

import re
from collections import defaultdict
from collections.abc import Iterable
from typing import Any
from urllib.parse import urlsplit

from rackwatch.api.access import WRITE_PATH
from rackwatch.cli.init.address import PROMETHEUS_TOKEN, Address
from rackwatch.cli.init.prometheus import Survey
from rackwatch.cli.init.wording import commented

_NAME = "rackwatch"
# These are sent whole. An Xid's series is not there until the first Xid, and a counter that is
# added to an exporter later must need no change here.
_GPU_EXPORTERS = ("DCGM_", "nvidia_smi_", "npu_chip_info_")


def lines(survey: Survey, address: Address) -> str:
    def login() -> dict[str, Any]:
        authorization = {"credentials_file": PROMETHEUS_TOKEN}
        return {"authorization": authorization} if address.needs_tokens else {}

    keep = {"source_labels": ["__name__"], "regex": keep_pattern(survey.names), "action": "keep"}
    write = {"name": _NAME, "url": address.url + WRITE_PATH, **login()}
    write["write_relabel_configs"] = [keep]
    read = {"name": _NAME, "url": f"{address.url}/api/v1/read", **login(), "read_recent": True}
    if survey.external_labels:  # It would ask only for series that have them.
        read["filter_external_labels"] = False
    url = urlsplit(address.url)
    scrape: dict[str, Any] = {"job_name": _NAME}
    scrape |= {"scheme": url.scheme} if url.scheme != "http" else {}
    scrape |= {"metrics_path": f"{url.path}/metrics"} if url.path else {}
    scrape |= {**login(), "static_configs": [{"targets": [url.netloc]}]}
    parts = (
        ("remote_write", write, "Sends Rackwatch the series that it judges."),
        ("remote_read", read, "Lets Grafana query Rackwatch's history through Prometheus."),
        ("scrape_configs", scrape, "The fleet's health, and Rackwatch's own."),
    )
    return "".join(
        commented([comment, *_clash(survey, heading)], {heading: [entry]})
        for heading, entry, comment in parts
    )


def _clash(survey: Survey, heading: str) -> list[str]:
    """Prometheus refuses a file that has a heading, or a name under one, twice."""
    entries = survey.config.get(heading) or ()
    if any(_NAME in (each.get("name"), each.get("job_name")) for each in entries):
        return [f"This replaces the entry `{_NAME}` that you have under `{heading}`."]
    if entries or not survey.config:
        has = "You have" if entries else "If you have"
        return [f"{has} `{heading}` already: add only the entry, indented like the others there."]
    return []


def keep_pattern(names: Iterable[str]) -> str:
    others = (name.split("_") for name in names if not name.startswith(_GPU_EXPORTERS))
    return "|".join([*(f"{prefix}.+" for prefix in _GPU_EXPORTERS), *_alternatives(others)])


def _alternatives(names: Iterable[list[str]]) -> list[str]:
    """Patterns for exactly these names, in which words that several start with are said once."""
    rests = defaultdict(list)
    for first, *rest in names:
        rests[re.escape(first)].append(rest)
    patterns = []
    for first, own in sorted(rests.items()):
        if [] in own:
            patterns.append(first)
        if longer := _alternatives(filter(None, own)):
            patterns.append(
                f"{first}_({'|'.join(longer)})" if longer[1:] else f"{first}_{longer[0]}"
            )
    return patterns
