"""What a worker tells its operators: logs, metrics, health and traces."""
