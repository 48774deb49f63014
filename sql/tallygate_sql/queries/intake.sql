-- name: offsets
select partition, next_offset from {schema}.offsets;

-- name: admit
-- Writes one batch of records: requests ($1), of which the worker $2 claims those so marked for $3
-- seconds, and refusals ($4-$11). Then it moves each partition $12 from offset $13 to $14, but only
-- if
--   * every request was new, since a known id may be a conflict that still needs its refusal, and
--   * the ledger had reached $13 and has the requests $15, as it may not after a failover.
with given as (
    select * from unnest($1::{schema}.given_request[])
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
           now() + make_interval(secs => case when claim then $3::float8 else 0 end),
           case when claim then $2::uuid end
    from given
    where request_id in (select request_id from admitted)
), refusal as (
    select * from unnest($4::integer[], $5::bigint[], $6::bytea[], $7::text[], $8::text[],
                         $9::bytea[], $10::text[], $11::text[])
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
    from unnest($12::integer[], $13::bigint[], $14::bigint[]) as p (partition, first, next_offset)
    where first <= coalesce((select o.next_offset from {schema}.offsets o
                             where o.partition = p.partition), 0)
      and (select count(*) from admitted) = cardinality($1)
      and (select count(*) from {schema}.requests where request_id = any($15::text[]))
          = cardinality($15)
      and (select count(*) from refused) >= 0 -- takes these locks last
), moved as (
    insert into {schema}.offsets (partition, next_offset)
    select * from reached order by partition
    on conflict (partition) do update set next_offset = excluded.next_offset
    returning partition
)
select array(select request_id from admitted) as admitted,
       array(select partition from refused) as refused_partitions,
       array(select "offset" from refused) as refused_offsets,
       (select count(*) from moved) = cardinality($12) as moved;

-- name: request_hashes
select request_id, request_hash from {schema}.requests where request_id = any($1::text[]);

-- name: count_unclaimed
select count(*) from (
    select from {schema}.pending where live and ready_at <= now() order by ready_at limit $1
) waiting;
