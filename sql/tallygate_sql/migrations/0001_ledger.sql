-- A request's state is the table that it is in. Each transition is one statement that starts by
-- deleting the row of the state it leaves, so of two racing transitions exactly one happens.
--
--   from       by               to
--   (nothing)  intake           pending, attempt 1
--   pending    the gate         holds, or a final decision
--   holds      replay           pending, next attempt
--   holds      approve, reject  a final decision
--
-- Ids, content hashes and decisions are never deleted: that would free an id for a second payment.

create table {schema}.requests (
    request_id   text collate "C" primary key,
    request_hash bytea not null,
    policy       text collate "C" not null,
    document_id  text collate "C" not null,
    received_at  timestamptz not null default now(),
    traceparent  text,
    body         text -- the request as JSON; null once erased
);

-- The work queue. A worker claims a row by moving ready_at into the future, and keeps it there
-- while it lives. A grace wait is the same with no worker.
create table {schema}.pending (
    request_id text collate "C" primary key,
    attempt    integer not null default 1,
    live       boolean not null default true, -- false for replays, which wait behind live traffic
    fresh      boolean not null default false, -- ask the models again in spite of the cache
    since      timestamptz not null default now(),
    ready_at   timestamptz not null default now(),
    worker     uuid
) with (autovacuum_vacuum_scale_factor = 0, autovacuum_vacuum_threshold = 2000,
        autovacuum_vacuum_cost_delay = 0, vacuum_truncate = false);
create index pending_ready on {schema}.pending (live, ready_at);

create table {schema}.decisions (
    request_id       text collate "C" not null,
    attempt          integer not null check (attempt > 0),
    type             text not null check (type in ('accepted', 'held', 'rejected')),
    reason           text check ((reason is null) = (type = 'accepted')),
    pipeline_version text not null,
    decided_at       timestamptz not null,
    event            text not null, -- exactly as published
    evidence         text -- JSON from which the verdict can be derived again; null once erased
);
-- One hold for each attempt, and one final decision ever.
create unique index decisions_once
    on {schema}.decisions (request_id, (case when type = 'held' then attempt else 0 end));

create table {schema}.holds (
    request_id text collate "C" primary key,
    attempt    integer not null,
    reason     text not null,
    held_at    timestamptz not null
);
create index holds_oldest on {schema}.holds (held_at, request_id);

-- The primary key is what makes a row pay once.
create table {schema}.spent_rows (
    document_id text collate "C",
    policy      text collate "C",
    row_id      text collate "C",
    request_id  text collate "C" not null,
    constraint rows_pay_once primary key (document_id, policy, row_id)
);

create table {schema}.refusals (
    partition    integer,
    "offset"     bigint,
    payload_hash bytea,
    request_id   text collate "C",
    reason       text not null,
    refused_at   timestamptz not null default now(),
    event        text not null,
    primary key (partition, "offset", payload_hash)
);

-- Every record below next_offset is in requests or refusals, or was a duplicate.
create table {schema}.offsets (
    partition   integer primary key,
    next_offset bigint not null
) with (fillfactor = 20);

-- Workers park a paused policy's requests with a ready_at of infinity. Resuming deletes the row
-- here and then, in a second statement of the same transaction, makes them ready.
create table {schema}.paused_policies (
    policy    text collate "C" primary key,
    paused_at timestamptz not null default now()
);

create table {schema}.actions (
    action_id  bigint generated always as identity primary key,
    acted_at   timestamptz not null default now(),
    operator   text not null,
    action     text not null,
    request_id text collate "C",
    attempt    integer,
    note       text
);
create index actions_of_request on {schema}.actions (request_id);

-- Models

create table {schema}.pipelines (
    pipeline_version text primary key,
    first_used_at    timestamptz not null default now(),
    contents         text not null -- JSON: prompts, schema, policy, source and model settings
);

create table {schema}.calls (
    request_id text collate "C",
    attempt    integer,
    model      text collate "C",
    asked_at   timestamptz,
    calls      text not null, -- JSON: each HTTP call's reply, latency, tokens and parse result
    primary key (request_id, attempt, model, asked_at)
);

create table {schema}.answers (
    key        bytea primary key,
    expires_at timestamptz not null,
    answer     text not null
);
create index answers_expiry on {schema}.answers (expires_at);

-- Publishing

create table {schema}.outbox (
    position    bigint generated always as identity primary key,
    queued_at   timestamptz not null default now(),
    type        text not null,
    key         bytea,
    traceparent text,
    event       text not null check (octet_length(event) <= 950000)
) with (autovacuum_vacuum_scale_factor = 0, autovacuum_vacuum_threshold = 2000,
        autovacuum_vacuum_cost_delay = 0, vacuum_truncate = false);

-- A batch is stamped before it is sent and cleared once Kafka has committed it. Batch 1 is empty:
-- its marker claims the topics for this ledger.
create table {schema}.batches (
    only_row   boolean primary key default true check (only_row),
    ledger_id  uuid not null default gen_random_uuid(),
    cleared    bigint not null default 0,
    cleared_id uuid,
    stamped    bigint not null default 1 check (stamped - cleared in (0, 1)),
    stamped_id uuid not null default gen_random_uuid(),
    positions  bigint[] not null default '{}' -- the outbox rows of the stamped batch
);
insert into {schema}.batches default values;

create table {schema}.publisher (
    only_row   boolean primary key default true check (only_row),
    worker     uuid,
    expires_at timestamptz not null default now()
);
insert into {schema}.publisher default values;

create table {schema}.workers (
    worker  uuid primary key,
    seen_at timestamptz not null,
    wants   integer not null, -- how many requests it would take beyond what its partitions give it
    status  text not null -- JSON, for operators
);

-- The default source

create table {schema}.source_rows (
    document_id text not null,
    row_id      text not null,
    description text not null,
    amount      numeric not null,
    unit        text not null,
    position    bigint generated by default as identity,
    primary key (document_id, row_id)
);
