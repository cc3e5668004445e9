"""The ladder of repairs on a held node: reset, reboot, power cycle, a person."""
