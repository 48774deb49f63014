-- name: lease_publisher
update {schema}.publisher
set worker = $worker, expires_at = now() + make_interval(secs => $lease_s)
where worker = $worker or expires_at <= now()
returning true;

-- name: resign_publisher
update {schema}.publisher set worker = null, expires_at = now() where worker = $worker;

-- name: batches
select ledger_id, cleared, cleared_id, stamped, stamped_id from {schema}.batches;

-- name: advance
-- Given that Kafka has committed the batch $last: clears it, and stamps the
-- oldest waiting events, up to $most of them and about $most_bytes bytes, as the next batch. It
-- does nothing unless that batch is still the last stamped. positions outlives the clearing, so
-- that a statement whose snapshot still shows the cleared rows cannot stamp them again.
with current as (
    select cleared, positions from {schema}.batches where stamped = $last.batch
      and stamped_id = $last.batch_id
), waiting as (
    select position, sum(size) over (order by position) - size as before
    from (
        select position, octet_length(event) as size
        from {schema}.outbox
        where position not in (select unnest(positions) from current)
        order by position
        limit $most
    ) oldest
), next as (
    select array_agg(position order by position) as positions from waiting
    where before < $most_bytes
), advanced as (
    update {schema}.batches
    set cleared = $last.batch,
        cleared_id = $last.batch_id,
        stamped = case when next.positions is null then $last.batch else $last.batch + 1 end,
        stamped_id = case when next.positions is null then $last.batch_id
                          else gen_random_uuid() end,
        positions = coalesce(next.positions, batches.positions)
    from next
    where stamped = $last.batch and stamped_id = $last.batch_id
      and (cleared < $last.batch or next.positions is not null)
    returning stamped, stamped_id
), cleared as (
    delete from {schema}.outbox
    where position = any((select positions from current where cleared < $last.batch)::bigint[])
      and exists (select from advanced)
)
select stamped, stamped_id from advanced
union all
select $last.batch, $last.batch_id from current where not exists (select from advanced);

-- name: stamped_events
-- No row if the batch has been cleared since; one row of nulls if it is empty.
select outbox.type, outbox.key, outbox.traceparent, convert_to(outbox.event, 'UTF8') as event
from {schema}.batches
left join lateral (
    select * from {schema}.outbox where position = any(batches.positions) order by position
) outbox on true
where stamped = $last.batch and stamped_id = $last.batch_id and cleared < stamped
order by outbox.position;
