"""`rackwatch job`."""

from typing import Annotated

from typer import Argument

from rackwatch.cli.shared import options
from rackwatch.cli.shared.answers import amount, in_a_line, path_of, print_answer, print_part
from rackwatch.cli.shared.render import Json, counted, moment, print_json, say
from rackwatch.core import hostlist


def command(
    job_id: Annotated[
        str, Argument(metavar="ID", help="Such as 4711, slurm:4711 or pod:NAMESPACE/NAME.")
    ],
    url: options.Url = options.DEFAULT_URL,
    json: options.Json = False,
) -> None:
    """Say why a job was slow or died, or that its hardware was fine."""
    from rackwatch.api.client import Client

    with Client(url) as client:
        job = client.get(path_of("job", job_id), brief=not json)
    if json:
        print_json(job)
    else:
        _print(job)


def _print(job: Json) -> None:
    user = f"  of {job['user']}" if job["user"] else ""
    end = f" to {moment(job['ended_at'])}" if job["ended_at"] else ""
    state = job["state"].replace("_", " ")
    say(f"{job['id']}{user}  {state}  from {moment(job['started_at'])}{end}", bold=True)
    print_answer(job["answer"])
    lost = job["gpu_hours_lost"]
    cost = "not known" if lost is None else f"about {amount(lost)} of {amount(job['gpu_hours'])}"
    print_part(f"GPU-hours lost: {cost}", job["cost_method"])
    print_part("Not seen", job["unseen"])
    incidents = list(map(in_a_line, job["incidents"]))
    print_part("Incidents while it ran", incidents + ["There are more."] * job["truncated"])
    gpus = f", {counted(job['gpu_count'], 'GPU')}" if job["gpu_count"] else ""
    print_part(counted(len(job["nodes"]), "node") + gpus, [hostlist.compact(job["nodes"])])
