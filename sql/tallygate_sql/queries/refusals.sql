-- name: open_refusals
select partition, "offset", refused_at, dismissed_at, event
from {schema}.refusals
where ($dismissed_too or dismissed_at is null) and ($reason::text is null or reason = $reason)
  and refused_at >= $after.refused_at
    and (refused_at, partition, "offset") > ($after.refused_at, $after.partition, $after.offset)
order by refused_at, partition, "offset"
limit $limit;

-- name: count_refusals
select count(*) from {schema}.refusals where dismissed_at is null;

-- name: unknown_refusals
select * from unnest($places.partition::integer[], $places.offset::bigint[])
    as given (partition, "offset")
where not exists (select from {schema}.refusals r
                  where (r.partition, r."offset") = (given.partition, given."offset"));

-- name: dismiss_refusals
with dismissed as (
    update {schema}.refusals set dismissed_at = now()
    where dismissed_at is null and ($reason::text is null or reason = $reason)
      and ($every_place
           or (partition, "offset") in (select * from unnest($places.partition::integer[],
               $places.offset::bigint[])))
    returning partition, "offset"
), recorded as (
    insert into {schema}.actions (operator, via, note, action, details)
    select $by.operator, $by.via, nullif($by.note, ''), 'dismiss', json_build_object('record',
        partition || ':' || "offset")
    from dismissed
)
select count(*) from dismissed;
