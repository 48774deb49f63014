-- name: offsets
select partition, next_offset from {schema}.offsets;

-- name: admit
-- Writes one batch of records: requests ($1-$6), of which the worker $8 claims those marked in $7
-- for $9 seconds, and refusals ($10-$16, $21). Then it moves each partition $17 from offset $18 to
-- $19, but only if
--   * every request was new, since a known id may be a conflict that still needs its refusal, and
--   * the ledger had reached $18 and has the requests $20, as it may not after a failover.
with given as (
    select * from unnest($1::text[], $2::bytea[], $3::text[], $4::text[], $5::text[], $6::text[],
                         $7::boolean[])
        with ordinality as g (request_id, request_hash, policy, document_id, traceparent, body,
                              claim, place)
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
           now() + make_interval(secs => case when claim then $9::float8 else 0 end),
           case when claim then $8::uuid end
    from given
    where request_id in (select request_id from admitted)
), refusal as (
    select * from unnest($10::integer[], $11::bigint[], $12::bytea[], $13::text[], $14::text[],
                         $15::bytea[], $16::text[], $21::text[])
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
    from unnest($17::integer[], $18::bigint[], $19::bigint[]) as p (partition, first, next_offset)
    where first <= coalesce((select o.next_offset from {schema}.offsets o
                             where o.partition = p.partition), 0)
      and (select count(*) from admitted) = cardinality($1)
      and (select count(*) from {schema}.requests where request_id = any($20::text[]))
          = cardinality($20)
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
       (select count(*) from moved) = cardinality($17) as moved;

-- name: request_hashes
select request_id, request_hash from {schema}.requests where request_id = any($1::text[]);

-- name: count_unclaimed
select count(*) from (
    select from {schema}.pending where live and ready_at <= now() order by ready_at limit $1
) waiting;
