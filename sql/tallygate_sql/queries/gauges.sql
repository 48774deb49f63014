-- name: ledger_gauges
-- No part reads more than $1 rows. Past that, a count is Postgres's own estimate.
with counted (name, counted) as (
    values ('pending', (select count(*) from (select from {schema}.pending limit $1) first)),
           ('outbox', (select count(*) from (select from {schema}.outbox limit $1) first)),
           ('holds', (select count(*) from (select from {schema}.holds limit $1) first))
), sizes as (
    select name,
           case when counted < $1 then counted else greatest(counted, reltuples) end::float8 as size
    from counted
    join pg_class on pg_class.oid = ('{schema}.' || name)::regclass
), oldest (name, since) as (
    -- Replays and parked requests wait by design.
    values ('pending', (select min(since) from (select since from {schema}.pending
                                                where live and ready_at < 'infinity'
                                                order by ready_at limit $1) first)),
           ('outbox', (select queued_at from {schema}.outbox order by position limit 1)),
           ('holds', (select min(held_at) from {schema}.holds))
)
select name, size, greatest(0, extract(epoch from now() - since))::float8 as age_s
from sizes join oldest using (name);

-- name: count_paused_policies
select count(*) from {schema}.paused_policies;
