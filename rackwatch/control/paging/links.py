"""Where a page links to."""

import re
from collections.abc import Mapping
from urllib.parse import quote

from rackwatch.core.findings import Finding
from rackwatch.core.kinds import kind_of
from rackwatch.core.pages import ALERT_RULE
from rackwatch.core.settings.site import Site

_FIELD = re.compile(r"{(incident|kind|target|rack|node)}")
_IN_EVIDENCE = {"Runbook": "runbook_url", "Source": "source_url"}


def links_of(site: Site, names: Mapping[str, str], lead: Finding | None = None) -> dict[str, str]:
    """The site's links, the console, a runbook, and those that came with a site's alert.

    Of two with one label, in whatever letter case, the alert's wins, and then the site's.
    """
    templates = list(site.actions.paging.links.items())
    if url := site.server.link_url:
        anchor = kind_of(names["kind"]).runbook.replace(".", "")
        templates.append(
            ("Console", url + ("/incidents/{incident}" if "incident" in names else "/"))
        )
        templates.append(("Runbook", f"{url}/docs/runbooks.md#{anchor}"))
    links: dict[str, tuple[str, str]] = {}
    for label, template in templates:
        filled = _FIELD.sub(lambda field: quote(names.get(field[1], ""), safe=""), template)
        links.setdefault(label.lower(), (label, filled))
    for label, name in _IN_EVIDENCE.items():
        if lead and lead.rule == ALERT_RULE and name in lead.evidence:
            links[label.lower()] = label, str(lead.evidence[name])
    return dict(links.values())
