"""`rackwatch topology`: reads where nodes are from what a site already has."""

from rackwatch.cli.topology.commands import command

__all__ = ["command"]
