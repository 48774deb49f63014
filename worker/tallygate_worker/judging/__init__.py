"""The second loop: from a request that waits in the ledger to its decision."""
