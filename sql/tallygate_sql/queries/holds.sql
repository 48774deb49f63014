-- In a query that takes a filter, $1-$6 are its reasons, policy, document, pipeline version, since
-- and until.

-- name: begin_action
begin isolation level read committed; set local idle_in_transaction_session_timeout = '10s'

-- name: begin_snapshot
begin isolation level repeatable read read only; set local jit = off

-- name: commit
commit

-- name: roll_back
rollback

-- name: record_action
insert into {schema}.actions (operator, via, note, action, request_id, attempt, details)
values ($1, $2, $3, $4, $5, $6, $7);

-- name: open_holds
select page.*, decisions.event
from (
    select request_id, attempt, reason, held_at, policy, document_id, pipeline_version, proposed_by
    from {schema}.matching_holds($1, $2, $3, $4, $5, $6, $7)
    where (held_at, request_id) > ($8, $9)
    order by held_at, request_id
    limit $10
) page
join {schema}.decisions using (request_id, attempt)
where type = 'held'
order by held_at, request_id;

-- name: holds_by_reason
select reason, count(*), min(held_at)
from {schema}.matching_holds($1, $2, $3, $4, $5, $6, $7)
group by reason
order by count(*) desc, reason;

-- name: story_request
select request_id, policy, document_id, request_hash, traceparent, received_at, erased_at, body,
       policy in (select policy from {schema}.paused_policies) as paused,
       pending.attempt as pending_attempt
from {schema}.requests left join {schema}.pending using (request_id)
where request_id = $1;

-- name: story_decisions
select event, evidence from {schema}.decisions
where request_id = $1
order by attempt, type <> 'held';

-- name: story_actions
select * from {schema}.actions where request_id = $1 order by action_id;

-- name: story_calls
select attempt, model, calls from {schema}.calls where request_id = $1 order by asked_at;

-- name: pipeline
select contents from {schema}.pipelines where pipeline_version = $1;

-- name: replay_by_id
select request_id, requests.request_id is not null as known, body is not null as has_text,
       holds.attempt as held, holds.reason, pending.attempt as pending
from unnest($1::text[]) with ordinality as given (request_id, place)
left join {schema}.requests using (request_id)
left join {schema}.holds using (request_id)
left join {schema}.pending using (request_id)
order by place;

-- name: replay_by_filter
select request_id, attempt, reason, body is not null
from {schema}.matching_holds($1, $2, $3, $4, $5, $6, $7)
join {schema}.requests using (request_id)
order by held_at, request_id;

-- name: replay
-- Locks in one order, so that two replays of the same holds cannot deadlock.
with given as (
    select * from unnest($1::text[], $2::integer[]) as g (request_id, attempt)
), locked as (
    select request_id
    from {schema}.holds
    join given using (request_id, attempt)
    join {schema}.requests using (request_id)
    where holds.request_id = any($1) and body is not null
    order by holds.request_id
    for update of holds
), left_the_queue as (
    delete from {schema}.holds
    where request_id = any(array(select request_id from locked))
    returning request_id, attempt
), recorded as (
    insert into {schema}.actions (operator, via, note, action, request_id, attempt, details)
    select $4, $5, $6, 'replay', request_id, attempt, $7 from left_the_queue
)
insert into {schema}.pending (request_id, attempt, live, fresh)
select request_id, attempt + 1, false, $3 from left_the_queue
returning request_id, attempt;

-- name: replay_outcomes
select given.request_id, given.attempt, decided.type, decided.reason,
       (select ready_at = 'infinity' from {schema}.pending
        where pending.request_id = given.request_id) as parked
from unnest($1::text[], $2::integer[]) as given (request_id, attempt)
left join lateral (
    select type, reason from {schema}.decisions
    where request_id = given.request_id and attempt = given.attempt
    order by type <> 'held'
    limit 1
) decided on true;

-- name: live_workers
select status from {schema}.workers where seen_at > now() - interval '10 seconds';
