"""How the clients reach Kafka. Nothing here is for applications to import."""
