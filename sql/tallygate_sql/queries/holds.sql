-- name: open_holds
select page.*, decisions.event as detail
from (
    select request_id, attempt, reason, held_at, policy, document_id, pipeline_version, proposed_by
    from {schema}.matching_holds($wanted.any_reason, $wanted.policy, $wanted.document_id,
                                 $wanted.pipeline_version, $wanted.start, $wanted.end,
                                 $wanted.proposed)
    where (held_at, request_id) > ($after.held_at, $after.request_id)
    order by held_at, request_id
    limit $limit
) page
join {schema}.decisions using (request_id, attempt)
where type = 'held'
order by held_at, request_id;

-- name: count_holds
-- The commonest reason first.
select reason, count(*) as holds, min(held_at) as oldest
from {schema}.matching_holds($wanted.any_reason, $wanted.policy, $wanted.document_id,
                             $wanted.pipeline_version, $wanted.start, $wanted.end, $wanted.proposed)
group by reason
order by count(*) desc, reason;

-- name: holds_to_replay
select request_id, attempt, reason, body is not null as has_text
from {schema}.matching_holds($wanted.any_reason, $wanted.policy, $wanted.document_id,
                             $wanted.pipeline_version, $wanted.start, $wanted.end, $wanted.proposed)
join {schema}.requests using (request_id)
order by held_at, request_id;

-- name: open_replays
-- Locks in one order, so that two replays of the same holds cannot deadlock.
with given as (
    select * from unnest($attempts.request_id::text[], $attempts.attempt::integer[])
        as g (request_id, attempt)
), locked as (
    select request_id
    from {schema}.holds
    join given using (request_id, attempt)
    join {schema}.requests using (request_id)
    where holds.request_id = any($attempts.request_id) and body is not null
    order by holds.request_id
    for update of holds
), left_the_queue as (
    delete from {schema}.holds
    where request_id = any(array(select request_id from locked))
    returning request_id, attempt
), recorded as (
    insert into {schema}.actions (operator, via, note, action, request_id, attempt, details)
    select $by.operator, $by.via, nullif($by.note, ''), 'replay', request_id, attempt, $details
    from left_the_queue
)
insert into {schema}.pending (request_id, attempt, live, fresh)
select request_id, attempt + 1, false, $fresh from left_the_queue
returning request_id, attempt;

-- name: replay_outcomes
select given.request_id, given.attempt, decided.type, decided.reason,
       (select ready_at = 'infinity' from {schema}.pending
        where pending.request_id = given.request_id) as parked
from unnest($attempts.request_id::text[], $attempts.attempt::integer[])
    as given (request_id, attempt)
left join lateral (
    select type, reason from {schema}.decisions
    where request_id = given.request_id and attempt = given.attempt
    order by type <> 'held'
    limit 1
) decided on true;

-- name: share_pending
-- `load --replace` locks this table and then holds. Taking them in that order cannot deadlock.
lock table {schema}.pending in row exclusive mode;

-- name: lock_hold
-- Until the transaction ends, nobody else can approve, reject or replay it. Returns whether its
-- rows have been replaced.
select source_replaced from {schema}.holds where request_id = $request_id and attempt = $attempt
for update;

-- name: reopen_attempt
-- Lets `decide` close the attempt. Both are in one transaction, so no worker sees the row.
with left_the_queue as (
    delete from {schema}.holds where request_id = $request_id returning request_id, attempt
)
insert into {schema}.pending (request_id, attempt) table left_the_queue;

-- name: mark_proposed
update {schema}.holds set proposed_by = $operator where request_id = $request_id;
