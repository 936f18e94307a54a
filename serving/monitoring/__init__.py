"""What replicas count and log, and how that is shown to Prometheus. `flows.monitoring` acts on it."""
