"""The ledger in Postgres, where intake, judging, publishing and operators meet.

Each module declares, as typed functions, the queries in the SQL file of the same name.
"""
