"""Runs the rules over a stream of telemetry, and remembers what they have learned."""
