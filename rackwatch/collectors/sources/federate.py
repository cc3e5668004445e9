"""Many nodes' exporters at once, through the `/federate` route of a site's own Prometheus."""

from urllib.parse import urlencode

from rackwatch.collectors.setup import Polled, Setup
from rackwatch.collectors.sources.scrape import Scrape, polled
from rackwatch.core.settings.sources import FederateSettings


class Federate(Scrape):
    """The source that reads many nodes' exporters through a Prometheus's `/federate` route."""

    name = "federate"
    empty_cure = "check that `match` selects series that this Prometheus has scraped lately"

    def __init__(self, settings: FederateSettings, node: str) -> None:
        super().__init__(settings, node)
        self._may_be_filtered = "match" in settings.model_fields_set
        base = settings.url.partition("?")[0].rstrip("/").removesuffix("/federate")
        self._url = f"{base}/federate?{urlencode({'match[]': settings.match}, doseq=True)}"


def make(setup: Setup) -> list[Polled]:
    return polled([Federate(each, setup.node) for each in setup.site.agent.federate])
