-- What operators need in order to search a large ledger, to sign what they do and to log in.

-- The queue is filtered and counted without touching the large tables.
alter table {schema}.holds
    add column policy           text collate "C" not null,
    add column document_id      text collate "C" not null,
    add column pipeline_version text not null,
    add column proposed_by      text; -- the operator whose approval waits for a second one
create index holds_of_document on {schema}.holds (document_id);

-- What a filter means, for listing, counting and replaying alike. The planner inlines it.
create function {schema}.matching_holds(
    reasons text[], policy text, document_id text, pipeline_version text,
    since timestamptz, until timestamptz, only_proposed boolean
) returns setof {schema}.holds language sql stable as $$
    select * from {schema}.holds
    where ($1 is null or holds.reason = any($1))
      and ($2 is null or holds.policy = $2)
      and ($3 is null or holds.document_id = $3)
      and ($4 is null or holds.pipeline_version = $4)
      and held_at >= $5 and held_at < $6
      and (not $7 or proposed_by is not null)
$$;

alter table {schema}.requests add column erased_at timestamptz;
create index requests_of_document on {schema}.requests (document_id);

-- The cached answer that these calls led to, so that it is erased with them.
alter table {schema}.calls add column answer_key bytea;

alter table {schema}.refusals add column dismissed_at timestamptz;
create index refusals_open on {schema}.refusals (refused_at) where dismissed_at is null;

alter table {schema}.actions
    add column via     text, -- the console, or the account and host that ran the command
    add column details text not null default '{}'; -- JSON

-- Every decision pays for each index, so one serves all searches: tallies says which kinds of
-- decision there are in a stretch of time, and this index gives each kind in order of time.
alter table {schema}.decisions add column policy text collate "C" not null;
create index decisions_of_kind on {schema}.decisions
    (policy, pipeline_version collate "C", type collate "C", coalesce(reason, '') collate "C",
     decided_at);

create table {schema}.tallies (
    hour             timestamptz,
    policy           text collate "C",
    pipeline_version text collate "C",
    type             text collate "C",
    reason           text collate "C", -- empty for accepts
    slot             integer,
    decisions        bigint not null,
    primary key (hour, policy, pipeline_version, type, reason, slot)
) with (fillfactor = 70);

-- Each transaction counts in the first slot that no other is using, so none waits for another.
create function {schema}.tally() returns trigger
language plpgsql security definer set search_path = pg_catalog, pg_temp as $$
declare
    free integer := 0;
begin
    while not pg_try_advisory_xact_lock(tg_relid::integer, free) loop
        free := free + 1;
    end loop;
    insert into {schema}.tallies as tally
    select date_trunc('hour', decided_at, 'UTC'), policy, pipeline_version, type,
           coalesce(reason, ''), free, case tg_op when 'INSERT' then count(*) else -count(*) end
    from changed
    group by 1, 2, 3, 4, 5
    on conflict (hour, policy, pipeline_version, type, reason, slot)
        do update set decisions = tally.decisions + excluded.decisions;
    return null;
end
$$;
create trigger tally after insert on {schema}.decisions
    referencing new table as changed for each statement execute function {schema}.tally();
-- A recovery withdraws unpublished decisions that contradict the topics.
create trigger untally after delete on {schema}.decisions
    referencing old table as changed for each statement execute function {schema}.tally();

-- Likewise for decisions. The hours at either end may be only partly within the filter.
create function {schema}.matching_tallies(
    reasons text[], policy text, pipeline_version text, since timestamptz, until timestamptz,
    type text
) returns setof {schema}.tallies language sql stable as $$
    select * from {schema}.tallies
    where ($1 is null or reason = any($1))
      and ($2 is null or tallies.policy = $2)
      and ($3 is null or tallies.pipeline_version = $3)
      and hour > $4 - interval '1 hour' and hour < $5
      and ($6 is null or tallies.type = $6)
$$;

create function {schema}.decisions_of_kind(
    policy text, pipeline_version text, type text, reason text, since timestamptz, until timestamptz
) returns setof {schema}.decisions language sql stable as $$
    select * from {schema}.decisions d
    where d.policy = $1 and d.pipeline_version collate "C" = $2 and d.type collate "C" = $3
      and coalesce(d.reason, '') collate "C" = $4 and decided_at >= $5 and decided_at < $6
$$;

create function {schema}.decisions_of_document(
    reasons text[], policy text, document_id text, pipeline_version text,
    since timestamptz, until timestamptz, type text
) returns setof {schema}.decisions language sql stable as $$
    select * from {schema}.decisions d
    where request_id in (select request_id from {schema}.requests r where r.document_id = $3)
      and ($1 is null or reason = any($1))
      and ($2 is null or d.policy = $2)
      and ($4 is null or d.pipeline_version = $4)
      and decided_at >= $5 and decided_at < $6
      and ($7 is null or d.type = $7)
$$;

-- Tokens and cookies are random, and only their SHA-256 is kept.
create table {schema}.operators (
    operator   text primary key,
    token_hash bytea not null unique,
    added_at   timestamptz not null default now()
);

create table {schema}.logins (
    cookie_hash bytea primary key,
    operator    text not null references {schema}.operators on delete cascade,
    expires_at  timestamptz not null
);
