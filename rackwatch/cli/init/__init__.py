"""`rackwatch init`: from what a site already runs to a site file that fits it."""

from rackwatch.cli.init.commands import command

__all__ = ["command"]
