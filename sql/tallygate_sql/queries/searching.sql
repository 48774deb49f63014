-- $1-$7 are a filter's reasons, policy, document, pipeline version, since, until and type.

-- name: search_decisions
-- Newest first, from before the decision ($8, $9, $10). The tallies tell how far back a page can
-- reach and which kinds of decision are in that stretch; the index gives each kind's newest.
with reach as (
    select coalesce((
        select hour
        from (
            select hour, sum(decisions) over (order by hour desc) as newer
            from {schema}.matching_tallies($1, $2, $4, $5, $6, $7)
            where hour <= least($6, $8) - interval '1 hour'
        ) whole_hours
        where newer >= $11 and $3::text is null
        limit 1
    ), $5) as since
), kinds as (
    select distinct policy, pipeline_version, type, reason
    from {schema}.matching_tallies($1, $2, $4, $5, $6, $7)
    where hour >= (select since from reach) - interval '1 hour' and hour <= $8
)
select found.*
from kinds, lateral (
    select decided_at, request_id, event
    from {schema}.decisions_of_kind(policy, pipeline_version, type, reason, $5, $6)
    where decided_at between (select since from reach) and $8
      and (decided_at, request_id, event collate "C") < ($8, $9, $10)
    order by decided_at desc, request_id desc, event collate "C" desc
    limit $11
) found
order by decided_at desc, request_id desc, event collate "C" desc
limit $11;

-- name: search_document
select decided_at, request_id, event
from {schema}.decisions_of_document($1, $2, $3, $4, $5, $6, $7)
where (decided_at, request_id, event collate "C") < ($8, $9, $10)
order by decided_at desc, request_id desc, event collate "C" desc
limit $11;

-- name: count_decisions
-- Whole hours come from the tallies. Only the hours at either end are counted one by one.
with hours as not materialized (
    select *, hour >= $5::timestamptz and hour <= $6::timestamptz - interval '1 hour' as whole
    from {schema}.matching_tallies($1, $2, $4, $5, $6, $7)
    where $3::text is null
), counts as (
    select type, reason, decisions from hours where whole
    union all
    select type, reason,
           (select count(*)
            from {schema}.decisions_of_kind(policy, pipeline_version, type, reason,
                                            greatest(hour, $5),
                                            least(hour + interval '1 hour', $6)))
    from (
        select distinct hour, policy, pipeline_version, type, reason
        from hours
        where hour in (date_trunc('hour', $5, 'UTC'), date_trunc('hour', $6, 'UTC')) and not whole
    ) ends
)
select type, nullif(reason, ''), sum(decisions)::bigint
from counts
group by type, reason
having sum(decisions) > 0
order by 3 desc, type, reason;

-- name: count_document
select type, reason, count(*)
from {schema}.decisions_of_document($1, $2, $3, $4, $5, $6, $7)
group by type, reason
order by 3 desc, type, reason;

-- name: decisions_by_hour
select hour, type, sum(decisions)::bigint
from {schema}.tallies
where hour >= $1
group by hour, type;

-- name: count_pending
select count(*) filter (where live and ready_at <> 'infinity') as live,
       count(*) filter (where not live and ready_at <> 'infinity') as replays,
       count(*) filter (where ready_at = 'infinity') as parked
from {schema}.pending;

-- name: search_actions
select * from {schema}.actions
where ($1::text is null or request_id = $1) and ($2::text is null or operator = $2)
  and ($3::text is null or action = $3) and acted_at >= $4 and acted_at < $5 and action_id < $6
order by action_id desc
limit $7;
