"""The threads of a service. Each has one job, and a runner that keeps it going."""
