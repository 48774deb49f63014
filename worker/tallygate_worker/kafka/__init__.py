"""What the worker keeps in Kafka besides events: the topics' settings and the marker."""
