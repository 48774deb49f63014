-- These run in a consumer's own database, where {schema} is the schema that the consumer names.

-- name: consumer_tables_exist
select to_regclass('{schema}.tallygate_handled') is not null
   and to_regclass('{schema}.tallygate_offsets') is not null;

-- name: create_consumer_tables
-- "if not exists" alone fails when two instances start together.
select pg_advisory_xact_lock(hashtext('tallygate_handled'));
create table if not exists {schema}.tallygate_handled (
    consumer   text collate "C",
    event_id   text collate "C",
    handled_at timestamptz not null default now(),
    primary key (consumer, event_id)
);
create table if not exists {schema}.tallygate_offsets (
    group_id    text collate "C",
    partition   integer,
    next_offset bigint not null,
    primary key (group_id, partition)
);

-- name: consumer_offsets
select partition, next_offset from {schema}.tallygate_offsets where group_id = $1;

-- name: move_consumer_offset
-- Moves partition $2 on to $4. Gives no row if it had not reached $3 after all, as when a failover
-- has lost commits.
insert into {schema}.tallygate_offsets as o (group_id, partition, next_offset)
select $1, $2, $4
where $3::bigint <= coalesce((select next_offset from {schema}.tallygate_offsets
                              where group_id = $1 and partition = $2), 0)
on conflict (group_id, partition)
    do update set next_offset = greatest(o.next_offset, excluded.next_offset)
returning true;

-- name: handled_events
-- One probe of the index for each id, whatever the planner believes about the table's size.
select event_id
from unnest($2::text[]) as given (event_id),
     lateral (select from {schema}.tallygate_handled h
              where h.consumer = $1 and h.event_id = given.event_id limit 1) found;

-- name: record_events
-- Gives the ids that are new. A second instance waits here for the first one's transaction, so a
-- frozen instance must lose its transaction: after $3 milliseconds.
insert into {schema}.tallygate_handled (consumer, event_id)
select $1, unnest($2::text[])
where set_config('idle_in_transaction_session_timeout', $3, true) is not null
on conflict do nothing
returning event_id;

-- name: forbid_commit
-- A cursor with hold is read at commit, and reading this one fails.
declare tallygate_guard cursor with hold for
select ('a handler must not commit' || left(random()::text, 0))::integer;

-- name: commit_and_begin
-- Closing fails if a statement has failed, after which a commit would roll back and raise nothing.
close tallygate_guard;
commit and chain;
