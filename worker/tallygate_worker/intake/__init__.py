"""The first loop: from the request topic into the ledger."""
