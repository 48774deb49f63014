-- name: search_decisions
-- Newest first, from before the decision $before. The tallies tell how far back a page can reach
-- and which kinds of decision are in that stretch; the index gives each kind's newest.
with reach as (
    select coalesce((
        select hour
        from (
            select hour, sum(decisions) over (order by hour desc) as newer
            from {schema}.matching_tallies($wanted.any_reason, $wanted.policy,
                                           $wanted.pipeline_version, $wanted.start, $wanted.end,
                                           $wanted.type)
            where hour <= least($wanted.end, $before.decided_at) - interval '1 hour'
        ) whole_hours
        where newer >= $limit
        limit 1
    ), $wanted.start) as since
), kinds as (
    select distinct policy, pipeline_version, type, reason
    from {schema}.matching_tallies($wanted.any_reason, $wanted.policy, $wanted.pipeline_version,
                                   $wanted.start, $wanted.end, $wanted.type)
    where hour >= (select since from reach) - interval '1 hour' and hour <= $before.decided_at
)
select found.*
from kinds, lateral (
    select decided_at, request_id, event
    from {schema}.decisions_of_kind(policy, pipeline_version, type, reason, $wanted.start,
                                    $wanted.end)
    where decided_at between (select since from reach) and $before.decided_at
      and (decided_at, request_id, event collate "C") < ($before.decided_at, $before.request_id,
          $before.event)
    order by decided_at desc, request_id desc, event collate "C" desc
    limit $limit
) found
order by decided_at desc, request_id desc, event collate "C" desc
limit $limit;

-- name: search_document
select decided_at, request_id, event
from {schema}.decisions_of_document($wanted.any_reason, $wanted.policy, $wanted.document_id,
                                    $wanted.pipeline_version, $wanted.start, $wanted.end,
                                    $wanted.type)
where (decided_at, request_id, event collate "C") < ($before.decided_at, $before.request_id,
    $before.event)
order by decided_at desc, request_id desc, event collate "C" desc
limit $limit;

-- name: count_decisions
-- Whole hours come from the tallies. Only the hours at either end are counted one by one.
with hours as not materialized (
    select *, hour >= $wanted.start::timestamptz
      and hour <= $wanted.end::timestamptz - interval '1 hour' as whole
    from {schema}.matching_tallies($wanted.any_reason, $wanted.policy, $wanted.pipeline_version,
                                   $wanted.start, $wanted.end, $wanted.type)
), counts as (
    select type, reason, decisions from hours where whole
    union all
    select type, reason,
           (select count(*)
            from {schema}.decisions_of_kind(policy, pipeline_version, type, reason,
                                            greatest(hour, $wanted.start),
                                            least(hour + interval '1 hour', $wanted.end)))
    from (
        select distinct hour, policy, pipeline_version, type, reason
        from hours
        where hour in (date_trunc('hour', $wanted.start, 'UTC'), date_trunc('hour', $wanted.end,
            'UTC')) and not whole
    ) ends
)
select type, nullif(reason, '') as reason, sum(decisions)::bigint as decisions
from counts
group by type, reason
having sum(decisions) > 0
order by 3 desc, type, reason;

-- name: count_document
select type, reason, count(*) as decisions
from {schema}.decisions_of_document($wanted.any_reason, $wanted.policy, $wanted.document_id,
                                    $wanted.pipeline_version, $wanted.start, $wanted.end,
                                    $wanted.type)
group by type, reason
order by 3 desc, type, reason;

-- name: decisions_by_hour
select hour, type, sum(decisions)::bigint
from {schema}.tallies
where hour >= $since
group by hour, type;
