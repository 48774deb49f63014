-- name: lease_publisher
update {schema}.publisher
set worker = $1, expires_at = now() + make_interval(secs => $2)
where worker = $1 or expires_at <= now()
returning true;

-- name: resign_publisher
update {schema}.publisher set worker = null, expires_at = now() where worker = $1;

-- name: batches
select ledger_id, cleared, cleared_id, stamped, stamped_id from {schema}.batches;

-- name: advance
-- Given that Kafka has committed batch $1 with the id $2: clears it, and stamps the oldest waiting
-- events, up to $3 of them and about $4 bytes, as the next batch. It does nothing unless that batch
-- is still the last stamped. positions outlives the clearing, so that a statement whose snapshot
-- still shows the cleared rows cannot stamp them again.
with current as (
    select cleared, positions from {schema}.batches where stamped = $1 and stamped_id = $2
), waiting as (
    select position, sum(size) over (order by position) - size as before
    from (
        select position, octet_length(event) as size
        from {schema}.outbox
        where position not in (select unnest(positions) from current)
        order by position
        limit $3
    ) oldest
), next as (
    select array_agg(position order by position) as positions from waiting where before < $4
), advanced as (
    update {schema}.batches
    set cleared = $1,
        cleared_id = $2,
        stamped = case when next.positions is null then $1 else $1 + 1 end,
        stamped_id = case when next.positions is null then $2 else gen_random_uuid() end,
        positions = coalesce(next.positions, batches.positions)
    from next
    where stamped = $1 and stamped_id = $2 and (cleared < $1 or next.positions is not null)
    returning stamped, stamped_id
), cleared as (
    delete from {schema}.outbox
    where position = any((select positions from current where cleared < $1)::bigint[])
      and exists (select from advanced)
)
select stamped, stamped_id from advanced
union all
select $1, $2 from current where not exists (select from advanced);

-- name: stamped_events
-- No row if the batch has been cleared since; one row of nulls if it is empty.
select outbox.type, outbox.key, outbox.traceparent, convert_to(outbox.event, 'UTF8') as event
from {schema}.batches
left join lateral (
    select * from {schema}.outbox where position = any(batches.positions) order by position
) outbox on true
where stamped = $1 and stamped_id = $2 and cleared < stamped
order by outbox.position;
