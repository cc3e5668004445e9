"""What the kernel log says of the node and its parts, by the table of patterns."""

from dataclasses import replace

from rackwatch.core.kernel_patterns import pattern_table
from rackwatch.core.records import Event
from rackwatch.core.settings.site import Site
from rackwatch.models.rule import SiteEventRule
from rackwatch.models.xid_catalogue import Diagnosis, Escalation

_BURST_S = 2


def _diagnose(event: Event, site: Site, is_gpu: bool) -> Diagnosis | None:
    pattern = pattern_table(site.kernel_patterns).by_name.get(event.code)
    if not pattern or not (pattern.kind or pattern.name.startswith("site.")):
        return None
    kind = pattern.kind or pattern.name
    if is_gpu and kind == "node.hardware_error":
        kind = "gpu.hardware_error"
    meaning = pattern.meaning or f"a kernel line that matches {pattern.name}"
    part = event.details.get("disk") or event.device.partition("/")[2]
    if part and kind.startswith("node."):  # The summary would not name it otherwise.
        meaning = f"{meaning} ({part})"
    advice = pattern.advice.rstrip(".")
    found = Diagnosis(
        kind,
        pattern.severity,
        meaning,
        advice,
        pattern.consequence,
        pattern.lasts_s,
        rung=pattern.repair,
    )
    if pattern.times == 1:
        return found
    repeated = Escalation(
        found,
        pattern.times,
        pattern.within_s,
        _BURST_S,
        spot=event.details.get("address", ""),
        per_boot=True,
        quiet_until_then=True,
    )
    return replace(found, escalation=repeated)


RULES = (SiteEventRule("kernel.log", _diagnose),)
