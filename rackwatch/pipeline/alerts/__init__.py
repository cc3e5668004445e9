"""Turns a site's own alerts, as Alertmanager sends them, into findings."""
