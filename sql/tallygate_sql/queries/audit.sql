-- name: audit_stretch
-- Where the stretch after $after ends: at $most requests or about $most_bytes bytes. Null if no
-- request is left.
select max(request_id)
from (
    select request_id, sum(size) over (order by request_id) - size as before
    from (
        select request_id,
               coalesce(octet_length(body), 0)
               + (select coalesce(sum(octet_length(evidence)), 0) from {schema}.decisions
                  where request_id = requests.request_id) as size
        from {schema}.requests
        where request_id > $after
        order by request_id
        limit $most
    ) next
) sized
where before < $most_bytes;

-- name: audit_refusals
select refused_at, partition, "offset", payload_hash, event
from {schema}.refusals
where (partition, "offset", payload_hash) > ($after.partition, $after.offset, $after.payload_hash)
order by partition, "offset", payload_hash
limit $limit;

-- name: audit_outbox
select position, event from {schema}.outbox where position > $after order by position limit $limit;

-- name: audit_latecomers
select event from {schema}.decisions where request_id = any($request_ids::text[])
union all
select event from {schema}.refusals
where (partition, "offset") in (select * from unnest($places.partition::integer[],
    $places.offset::bigint[]));

-- name: audit_size
select coalesce(sum(decisions), 0)::bigint from {schema}.tallies;
