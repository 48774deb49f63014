"""How the worker reads Kafka, and what it keeps there besides events: settings and the marker."""
