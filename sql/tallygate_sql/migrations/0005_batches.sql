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
