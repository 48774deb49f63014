-- Set on a decision that `tallygate recover` rebuilt from its published event. Such a decision has
-- no evidence, and perhaps no pipeline or request body: it can be compared with the event topics,
-- but not derived again.
alter table {schema}.decisions add column recovered_at timestamptz;
alter table {schema}.decisions
    add constraint recovered_without_evidence check (recovered_at is null or evidence is null);
