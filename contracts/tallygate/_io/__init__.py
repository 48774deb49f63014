"""How the client, the consumer and the worker reach Kafka and Postgres. Not for applications."""
