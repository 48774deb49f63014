-- name: lease_requests
-- Takes up to $most requests, and about $most_bytes bytes of them. Returns ids alone: a frozen
-- worker that does not read a large result would keep these locks.
with ready as (
    select ctid, request_id from {schema}.pending
    where live = $live and ready_at <= now()
    order by ready_at
    limit $most
    for update skip locked
), sized as (
    select ctid, sum(size) over (rows unbounded preceding) - size as before
    from (
        select ctid, coalesce((select octet_length(body) from {schema}.requests r
                               where r.request_id = ready.request_id), 0) as size
        from ready
        offset 0 -- one look-up for each
    ) each
)
update {schema}.pending
set worker = $worker, ready_at = now() + make_interval(secs => $lease_s)
where ctid = any(array(select ctid from sized where before < $most_bytes))
returning request_id, attempt, fresh, extract(epoch from now() - since)::float8 as age_s;

-- name: leased_requests
select request_id, request_hash, traceparent, body
from {schema}.requests
where request_id = any($request_ids::text[]);

-- name: renew
update {schema}.pending
set ready_at = now() + make_interval(secs => $lease_s)
where ctid = any(array(
    select ctid from {schema}.pending
    where request_id = any($request_ids::text[]) and worker = $worker
    for update skip locked
));

-- name: postpone
-- Gives up the leases. A request of a paused policy is parked until `unpark`: the lock makes a
-- resume wait for this statement, and then see the rows that it parked.
with paused as (
    select policy from {schema}.paused_policies where policy = any($waits.policy::text[]) for share
)
update {schema}.pending
set worker = null, waits_for = given.cause,
    ready_at = case when given.policy in (select policy from paused) then 'infinity'
                    else now() + make_interval(secs => given.delay_s) end
from unnest($waits.request_id::text[], $waits.policy, $waits.delay_s::float8[],
            $waits.cause::text[])
    as given (request_id, policy, delay_s, cause)
where pending.request_id = any($waits.request_id) and pending.request_id = given.request_id
  and worker = $worker;

-- name: unpark
with ready as (
    update {schema}.pending set ready_at = since
    from {schema}.requests
    where requests.request_id = pending.request_id and policy = $policy and ready_at = 'infinity'
    returning 1
)
select count(*) from ready;

-- name: count_unleased
select count(*) from (
    select from {schema}.pending where live and ready_at <= now() order by ready_at limit $most
) waiting;

-- name: count_pending
select kind, count(pending.request_id)
from unnest(array['live', 'replays', 'parked']) with ordinality as kinds (kind, place)
left join {schema}.pending
    on kind = case when ready_at = 'infinity' then 'parked' when live then 'live' else 'replays' end
group by kind, place
order by place;

-- name: waiting_requests
select request_id, attempt, policy, document_id, since, live, waits_for,
       policy in (select policy from {schema}.paused_policies) as paused,
       ready_at > now() and worker in (select worker from {schema}.live_workers) as taken
from (
    select * from {schema}.pending
    where ($request_id::text is null or request_id = $request_id)
      and (since, request_id) > ($after.since, $after.request_id)
    order by since, request_id
    limit $limit
) oldest
join {schema}.requests using (request_id)
order by since, request_id;

-- name: requested_documents
-- Up to $limit documents that requests under the policies $policies have named: first of those that
-- wait, the newest first.
with asked as (
    (select request_id, since from {schema}.pending order by since desc limit 1000)
    union all
    (select request_id, '-infinity' from {schema}.requests limit 1000)
)
select document_id
from (
    select since, (select document_id from {schema}.requests r
                   where r.request_id = asked.request_id and policy = any($policies::text[]))
    from asked
) named
where document_id is not null
group by document_id
order by max(since) desc, random()
limit $limit;

-- name: queue_gauges
-- Each queue's size and its oldest member's age. No part reads more than $most rows. Past that, a
-- count is Postgres's own estimate.
with counted (name, counted) as (
    values ('pending', (select count(*) from (select from {schema}.pending limit $most) first)),
           ('outbox', (select count(*) from (select from {schema}.outbox limit $most) first)),
           ('holds', (select count(*) from (select from {schema}.holds limit $most) first))
), sizes as (
    select name,
           case when counted < $most then counted else greatest(counted, reltuples) end::float8
               as size
    from counted
    join pg_class on pg_class.oid = ('{schema}.' || name)::regclass
), oldest (name, since) as (
    -- Replays and parked requests wait by design.
    values ('pending', (select min(since) from (select since from {schema}.pending
                                                where live and ready_at < 'infinity'
                                                order by ready_at limit $most) first)),
           ('outbox', (select queued_at from {schema}.outbox order by position limit 1)),
           ('holds', (select min(held_at) from {schema}.holds))
)
select name, size, greatest(0, extract(epoch from now() - since))::float8 as age_s
from sizes join oldest using (name);

-- name: count_paused_policies
select count(*) from {schema}.paused_policies;
