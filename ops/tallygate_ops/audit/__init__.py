"""Audit: derive every stored decision again, and reconcile the ledger with the event topics."""
