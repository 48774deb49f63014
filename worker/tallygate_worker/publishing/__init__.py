"""The third loop: from the ledger's outbox to the event topics, exactly once."""
