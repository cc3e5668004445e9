"""`rackwatch config`: check a site file, and see what it comes to."""

from pathlib import Path
from typing import Annotated

import typer

from rackwatch.cli.shared import options
from rackwatch.cli.shared.render import counted, say

command = typer.Typer(help="Check and inspect the site file.", no_args_is_help=True)


@command.command()
def check(
    file: Annotated[Path | None, typer.Argument(help="The site file.")] = None,
    config: options.Config = None,
) -> None:
    """Check a site file, and name any setting that is wrong."""
    from rackwatch.core.errors import InputError
    from rackwatch.models.registry import load_site
    from rackwatch.models.rules.site import stored_name

    path = file or config
    if path is None:
        raise InputError("name the site file: rackwatch config check FILE")
    site = load_site(path)
    nodes = counted(sum(len(rack.nodes) for rack in site.racks), "node")
    own = f", {counted(len(site.site_rules), 'site rule')}" if site.site_rules else ""
    print(f"{path} is valid: {counted(len(site.racks), 'rack')}, {nodes}{own}.")
    if not site.model_fields_set:
        say("But it is empty: it has no racks, no pagers and no scheduler.", fg="yellow")
    for name, token in site.server.tokens.items():
        if "ingest" in token.rights and not token.model_fields_set & {"speaks_for", "owners"}:
            say(f"The token {name} may speak for any rack; give it a `speaks_for`.", fg="yellow")
    for rule in site.site_rules:
        if ours := stored_name(rule):
            say(f"{rule.name} may be blind: {rule.metric_name} is stored as {ours}.", fg="yellow")
        if rule.drain and rule.severity != "critical":
            say(f"{rule.name} drains only where its severity is set to critical.", fg="yellow")


@command.command()
def rules(
    name: Annotated[str, typer.Argument(help="A node, rack or CDU; the site if omitted.")] = "",
    config: options.Config = None,
) -> None:
    """Print every rule's settings as they apply to one node, rack or CDU."""
    import yaml

    from rackwatch.core.topology import Topology
    from rackwatch.models.registry import load_site, resolve

    topology = Topology(load_site(config))
    resolved = resolve(topology.rule_layers(topology.place(name, "host")), topology.site.site_rules)
    document = {"rules": {rule: settings.model_dump() for rule, settings in resolved.items()}}
    print(yaml.safe_dump(document, sort_keys=False), end="")
