"""The ledger's migrations and named queries."""
