"""Rebuild a ledger from the topics after a disaster."""
