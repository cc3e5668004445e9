"""`rackwatch bundle`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from rackwatch.cli.shared import options
from rackwatch.cli.shared.render import counted
from rackwatch.core.errors import InputError


def command(
    incident_id: Annotated[str, Argument(metavar="ID", help="The incident.")],
    output: Annotated[Path, Option("--output", "-o", metavar="FILE", help="Ends in .zip.")],
    files: Annotated[
        list[Path] | None, Argument(help="The recordings whose replay gave the incident.")
    ] = None,
    config: options.Config = None,
    url: options.Url = options.DEFAULT_URL,
    data_dir: options.StoppedDataDir = None,
    node: options.Node = None,
    rack: options.Rack = None,
    columns: options.Columns = None,
    column: options.Column = None,
    interval: options.Interval = None,
    timezone: options.Timezone = "UTC",
    date_order: options.DateOrder = None,
) -> None:
    """Pack an incident's serials, Xids, ECC counts, remaps and kernel lines for the vendor."""
    from rackwatch.api.client import Client, incident_path
    from rackwatch.cli.shared.sources import own_store, recorded
    from rackwatch.cli.shared.transfer import download, warn
    from rackwatch.core.topology import Topology
    from rackwatch.models.registry import load_site
    from rackwatch.traces import bundle
    from rackwatch.traces.replay import replay_files

    if output.suffix.lower() != ".zip":
        raise InputError(f"{output}: end the name in .zip")
    if files and data_dir:
        raise InputError("give recordings or --data-dir, not both")
    site = load_site(config)
    if files:
        hints = options.hints(node, rack, columns, column, interval, timezone, date_order)
        found = {each.id: each.to_dict() for each in replay_files(files, site, hints).incidents}
        if not (incident := found.get(incident_id)):
            raise InputError(
                f"these recordings give no incident {incident_id!r}; use the files, --config and"
                " flags of the replay that showed it"
            )
        document = bundle.write(incident, bundle.around(incident, recorded(files, hints)), output)
    else:
        with own_store(site, data_dir) as store, Client(url) as client:
            if store is None:
                path = incident_path(incident_id)
                incident, evidence = client.get(path), download(client, f"{path}/evidence")
            elif stored := store.incident(incident_id):
                incident, evidence = stored.to_dict(), store.evidence(incident_id, Topology(site))
            else:
                raise InputError(f"the store has no incident {incident_id!r}")
            document = bundle.write(incident, evidence, output)
    gpus, events = counted(len(document["gpus"]), "GPU"), counted(len(document["events"]), "event")
    print(f"Wrote {gpus} and {events} to {output}.")
    if not any(gpu.get("serial") for gpu in document["gpus"]):
        warn("no source gave a serial number; add the output of nvidia-bug-report.sh")
