"""Scripted model endpoints, and a deployment on real Kafka and Postgres."""
