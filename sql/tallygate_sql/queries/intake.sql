-- name: offsets_reached
select partition, next_offset from {schema}.offsets;

-- name: admit
-- Writes one batch of records: the $requests, of which $worker leases those so marked, and the
-- refusals. Then it moves each partition over its stretch of offsets, but only if
--   * every request was new, since a known id may be a conflict that still needs its refusal, and
--   * the ledger had reached the stretch and has the $known requests, which a failover can undo.
with given as (
    select * from unnest($requests::{schema}.given_request[])
        as g (request_id, request_hash, policy, document_id, traceparent, body, leased)
), admitted as (
    insert into {schema}.requests (request_id, request_hash, policy, document_id, traceparent, body)
    select request_id, request_hash, policy, document_id, traceparent, body
    from given
    order by request_id collate "C" -- one order for all workers, so that they cannot deadlock
    on conflict do nothing
    returning request_id
), queued as (
    insert into {schema}.pending (request_id, ready_at, worker)
    select request_id,
           now() + make_interval(secs => case when leased then $lease_s::float8 else 0 end),
           case when leased then $worker::uuid end
    from given
    where request_id in (select request_id from admitted)
), refusal as (
    select * from unnest($refusals.event.partition::integer[], $refusals.event.offset::bigint[],
                         $refusals.payload_hash::bytea[], $refusals.event.request_id::text[],
                         $refusals.event.reason::text[], $refusals.key::bytea[],
                         $refusals.text::text[], $refusals.traceparent::text[])
        as r (partition, "offset", payload_hash, request_id, reason, key, event, traceparent)
), refused as (
    insert into {schema}.refusals (partition, "offset", payload_hash, request_id, reason, event)
    select partition, "offset", payload_hash, request_id, reason, event
    from refusal
    order by partition, "offset"
    on conflict do nothing
    returning partition, "offset"
), announced as (
    insert into {schema}.outbox (type, key, traceparent, event)
    select 'refused', key, traceparent, event
    from refusal join refused using (partition, "offset")
    order by partition, "offset"
), reached as (
    select partition, next_offset
    from unnest($stretches.partition::integer[], $stretches.first::bigint[],
                $stretches.next_offset::bigint[]) as p (partition, first, next_offset)
    where first <= coalesce((select o.next_offset from {schema}.offsets o
                             where o.partition = p.partition), 0)
      and (select count(*) from admitted) = cardinality($requests)
      and (select count(*) from {schema}.requests where request_id = any($known::text[]))
          = cardinality($known)
      and (select count(*) from refused) >= 0 -- takes these locks last
), moved as (
    insert into {schema}.offsets (partition, next_offset)
    select * from reached order by partition
    on conflict (partition) do update set next_offset = excluded.next_offset
    returning partition
)
select array(select request_id from admitted) as admitted,
       array(select (partition, "offset") from refused) as refused,
       (select count(*) from moved) = cardinality($stretches.partition) as moved;

-- name: request_hashes
select request_id, request_hash from {schema}.requests where request_id = any($request_ids::text[]);
