"""Models over days of history. Like the detectors, they do no I/O and read no clock."""
