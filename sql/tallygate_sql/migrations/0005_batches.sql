-- What a worker passes to the three statements that every request goes through. The driver writes
-- an array of rows several times faster than an array for each column.

create type {schema}.given_request as (
    request_id text, request_hash bytea, policy text, document_id text, traceparent text, body text,
    claim boolean
);

create type {schema}.given_answer as (
    request_id text, attempt integer, model text, asked_at float8, calls text, key bytea,
    answer text
);

create type {schema}.given_decision as (
    request_id text, attempt integer, type text, reason text, pipeline_version text,
    decided_at timestamptz, traceparent text, event text, evidence text, policy text,
    document_id text, spends text[]
);

-- No query searches these long texts. ANALYZE would sort them all the same, and keep samples of
-- customers' words where `erase` cannot reach.
alter table {schema}.requests alter body set statistics 0;
alter table {schema}.decisions alter event set statistics 0, alter evidence set statistics 0;
alter table {schema}.calls alter calls set statistics 0;
alter table {schema}.answers alter answer set statistics 0;
alter table {schema}.outbox alter event set statistics 0, alter key set statistics 0;
alter table {schema}.source_rows alter description set statistics 0;
