"""`rackwatch train`."""

from rackwatch.cli.shared import options
from rackwatch.cli.shared.render import print_json, say
from rackwatch.core.times import now_ms

_PATIENCE_S = 3600  # The first run may have months of rollups to summarise.


def command(
    url: options.Url = options.DEFAULT_URL,
    data_dir: options.StoppedDataDir = None,
    config: options.Config = None,
    json: options.Json = False,
) -> None:
    """Fit the watch list's model on the site's own history, and keep it if it passes its test."""
    from rackwatch.api.client import Client
    from rackwatch.cli.shared.sources import own_store
    from rackwatch.models.registry import load_site
    from rackwatch.pipeline.workers.trends import train_watch_list

    site = load_site(config)
    with own_store(site, data_dir) as store, Client(url, _PATIENCE_S) as client:
        if store:
            result = train_watch_list(store, site, now_ms()).to_dict()
        else:
            result = client.post("watchlist/train")
    if json:
        print_json(result)
        return
    if result["scores"]:
        say(
            f"Learned from {result['learning_faults']} faults, and tested on the "
            f"{result['test_faults']} after {result['test_start'][:10]}."
        )
        say(f"{'':16}{'average precision':>20}{'faults listed before':>24}", bold=True)
        for name, score in result["scores"].items():
            figures = f"{score['average_precision']:20.3f}{score['faults_listed']:24}"
            say(f"{name.replace('_', ' '):16}{figures}")
        say(f"{'chance':16}{result['chance']:20.3f}")
    say(result["verdict"])
