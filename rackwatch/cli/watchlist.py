"""`rackwatch watchlist`."""

from rackwatch.cli.shared import options
from rackwatch.cli.shared.render import counted, print_json, say
from rackwatch.core.times import now_ms


def command(
    url: options.Url = options.DEFAULT_URL,
    data_dir: options.StoppedDataDir = None,
    config: options.Config = None,
    json: options.Json = False,
) -> None:
    """List the GPUs that look likeliest to fail, and why. The list never drains or pages."""
    from rackwatch.api.client import Client
    from rackwatch.cli.shared.sources import own_store
    from rackwatch.models.registry import load_site
    from rackwatch.pipeline.workers.trends import run_trends

    site = load_site(config)
    with own_store(site, data_dir) as store, Client(url) as client:
        ranked = (
            run_trends(store, site, now_ms()).rank().to_dict() if store else client.get("watchlist")
        )
    if json:
        print_json(ranked)
        return
    for item in ranked["items"]:
        risk = (
            "" if item["risk"] is None else f"  {item['risk']:.1%} in {ranked['horizon_days']} days"
        )
        serial = f"  serial {item['serial']}" if item["serial"] else ""
        say(f"{item['rank']:>3}  {item['device']}{risk}{serial}", bold=True)
        say(f"     {'; '.join(item['reasons'])}")
    gpus = counted(len(ranked["items"]), "GPU")
    say(f"{gpus} to watch, ranked at {ranked['at'][:19]}Z by the {ranked['ranked_by']}.")
