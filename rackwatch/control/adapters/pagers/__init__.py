"""One pager a file."""

from collections.abc import Callable
from functools import partial
from typing import Any

from rackwatch.control.adapters.http import Sender
from rackwatch.control.adapters.pagers.alertmanager import Alertmanager
from rackwatch.control.adapters.pagers.pagerduty import PagerDuty
from rackwatch.control.adapters.pagers.slack import Slack
from rackwatch.control.adapters.pagers.webhook import WebhookPager
from rackwatch.control.adapters.protocols import Pager
from rackwatch.core.settings.site import Site

_PAGERS: dict[str, Callable[[Any], Pager]] = {
    "alertmanager": Alertmanager,
    "pagerduty": PagerDuty,
    "slack": Slack,
    "webhook": WebhookPager,
}


def build_pagers(site: Site) -> dict[str, Pager]:
    return {name: _PAGERS[each.type](each) for name, each in site.pagers.items()}


def build_heartbeat(site: Site) -> Callable[[], object] | None:
    """A call tells the outside watcher that the controller works, and fails as a pager's does."""
    if site.heartbeat is None:
        return None
    return partial(Sender.to("the heartbeat's watcher", site.heartbeat).post, b"{}")
