"""The ledger in Postgres, where intake, judging, publishing and operators meet."""
