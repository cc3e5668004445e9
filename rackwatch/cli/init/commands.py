"""`rackwatch init`."""

from __future__ import annotations

import shlex
from contextlib import closing
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Option

from rackwatch.cli.shared.render import say
from rackwatch.cli.topology.commands import Label
from rackwatch.core.errors import InputError

if TYPE_CHECKING:
    from rackwatch.cli.init.address import Address
    from rackwatch.cli.init.prometheus import Survey
    from rackwatch.cli.topology.found import Warn

SITE_FILE, LINES_FILE, BLIND_FILE = "site.yaml", "prometheus-lines.yml", "blind.txt"


def command(
    prometheus: Annotated[
        str | None, Option(metavar="URL", help="The Prometheus that scrapes the GPUs.")
    ] = None,
    slurm: Annotated[bool, Option("--slurm", help="The Slurm that scontrol finds.")] = False,
    slurm_conf: Annotated[
        Path | None, Option(metavar="FILE", help="The Slurm of this slurm.conf.")
    ] = None,
    kubeconfig: Annotated[
        Path | None, Option(metavar="FILE", help="The Kubernetes of this kubeconfig.")
    ] = None,
    context: Annotated[
        str | None, Option(metavar="NAME", help="Its context, if not the current one.")
    ] = None,
    label: Label = None,
    config: Annotated[
        Path | None, Option(metavar="FILE", help="Has Prometheus's login, under agent.federate.")
    ] = None,
    listen: Annotated[
        str | None, Option(metavar="HOST:PORT", help="Where the service will listen.")
    ] = None,
    url: Annotated[
        str | None, Option("--url", metavar="URL", help="How other hosts will reach the service.")
    ] = None,
    output: Annotated[
        Path, Option("--output", "-o", metavar="DIR", help="Where to write the files.")
    ] = Path(),
    force: Annotated[bool, Option("--force", help="Replace the files, but no token.")] = False,
) -> None:
    """Look at a Prometheus, a Slurm or a Kubernetes, and write a site file that fits."""
    from rackwatch.cli.init import address, blind, files, fleet, prometheus_lines, schedulers
    from rackwatch.cli.init.site_file import site_file
    from rackwatch.cli.init.wording import wrapped

    if not (prometheus or slurm or slurm_conf or kubeconfig):
        raise InputError("say what to look at: --prometheus URL, --slurm or --kubeconfig FILE")
    if (context or label) and not kubeconfig:
        raise InputError("--context and --label are for Kubernetes; give --kubeconfig too")
    if config and not prometheus:
        raise InputError("--config is for Prometheus's login; give --prometheus too")
    address.check(listen, url)
    if not force:
        files.check_free(output, [SITE_FILE, BLIND_FILE, *([LINES_FILE] if prometheus else [])])

    notes: list[str] = []
    survey = _survey(prometheus, config, notes.append) if prometheus else None
    clusters = [schedulers.ask_slurm(slurm_conf, notes.append)] if slurm or slurm_conf else []
    if kubeconfig:
        clusters.append(schedulers.ask_kubernetes(kubeconfig, context, label or (), notes.append))
    machines = fleet.join(survey, clusters, notes.append)
    where = address.choose(listen, url, survey.own_host if survey else "", notes.append)

    site, site_text = site_file(machines, survey, clusters, where, notes)
    texts = {SITE_FILE: site_text, BLIND_FILE: blind.describe(site, machines, survey)}
    if survey:
        texts[LINES_FILE] = prometheus_lines.lines(survey, where)
    tokens = [token.file.name for token in site.server.tokens.values()]
    kept = files.write(output, texts, tokens, replaces=force)
    notes += (f"{path} was there already, and keeps its token" for path in kept)

    _section("Found", wrapped(fleet.describe(machines, survey, clusters)))
    _section("Check", wrapped(notes, "- "))
    _section("What will be blind", texts[BLIND_FILE].splitlines())
    if survey:
        _section("Add to prometheus.yml", texts[LINES_FILE].splitlines(), indent="")
    written = [str(output / name) for name in (*texts, *tokens) if output / name not in kept]
    _section("Wrote", written)
    _section("Next", _steps(output, where, has_prometheus=bool(survey)))


def _survey(url: str, config: Path | None, warn: Warn) -> Survey:
    from rackwatch.cli.init.prometheus import Surveyor
    from rackwatch.collectors.sources.endpoints import endpoints
    from rackwatch.core.settings.sources import FederateSettings
    from rackwatch.core.settings.urls import check_url
    from rackwatch.models.registry import load_site

    try:
        check_url(url)
    except ValueError as error:
        raise InputError(f"--prometheus: {error}") from None
    [settings] = endpoints(FederateSettings, load_site(config).agent.federate, [url])
    with closing(Surveyor(settings, warn)) as surveyor:
        return surveyor.look()


def _steps(output: Path, where: Address, *, has_prometheus: bool) -> list[str]:
    from rackwatch.cli.init.address import AGENT_TOKEN, OPERATOR_TOKEN, PROMETHEUS_TOKEN

    def path(name: str) -> str:
        return shlex.quote(str(output / name))

    steps = [f"Start the service:  rackwatch serve --config {path(SITE_FILE)}"]
    if not has_prometheus:
        copied = f"{SITE_FILE} and {AGENT_TOKEN}" if where.needs_tokens else SITE_FILE
        steps.append(f"With {copied} on each node:  rackwatch collect --config {SITE_FILE}")
    else:
        if where.needs_tokens:
            steps.append(
                f"Copy {path(PROMETHEUS_TOKEN)} next to prometheus.yml, for Prometheus's user alone"
            )
        steps.append(f"Add {path(LINES_FILE)} to prometheus.yml, and reload Prometheus")
    login = f'RACKWATCH_TOKEN="$(cat {path(OPERATOR_TOKEN)})" ' if where.needs_tokens else ""
    steps.append(f"See it arrive:  {login}rackwatch status --url {shlex.quote(where.url)}")
    return [f"{number}. {step}" for number, step in enumerate(steps, 1)]


def _section(heading: str, lines: list[str], indent: str = "  ") -> None:
    if lines:
        say(heading, bold=True)
        for line in lines:
            say(f"{indent}{line}".rstrip())
        say("")
