"""The telemetry and control logs: one protocol, kept in SQLite or in Kafka."""
