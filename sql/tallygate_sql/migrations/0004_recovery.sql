-- Set on a decision that `tallygate recover` rebuilt from its published event. Such a decision has
-- no evidence, and perhaps no pipeline or request body: it can be compared with the event topics,
-- but not derived again.
alter table {schema}.decisions add column recovered_at timestamptz;
alter table {schema}.decisions
    add constraint recovered_without_evidence check (recovered_at is null or evidence is null);

-- Set on a proposal, approval or rejection when a recovery withdraws a decision of its attempt.
alter table {schema}.actions add column withdrawn_at timestamptz;
