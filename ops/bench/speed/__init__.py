"""The worker against its peers, on the same Kafka, Postgres and scripted endpoints."""
