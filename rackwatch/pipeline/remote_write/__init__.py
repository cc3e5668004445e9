"""Prometheus remote write, from a request's bytes to telemetry. Only the service has it."""
