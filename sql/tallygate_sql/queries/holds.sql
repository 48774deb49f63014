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
       pending.attempt as pending_attempt,
       (select attempt from {schema}.holds where request_id = $1) as held_attempt
from {schema}.requests left join {schema}.pending using (request_id)
where request_id = $1;

-- name: story_decisions
select event, evidence, (select contents::json ->> 'policy' from {schema}.pipelines p
                         where p.pipeline_version = decisions.pipeline_version) as policy
from {schema}.decisions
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
       holds.attempt as held, holds.reason, pending.attempt as pending,
       exists (select from {schema}.decisions d
               where d.request_id = given.request_id and type <> 'held') as closed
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
select status from {schema}.live_workers;

-- name: waiting_requests
-- The $4 oldest after ($2, $3), or only the request $1.
select request_id, attempt, policy, document_id, since, live, waits_for,
       policy in (select policy from {schema}.paused_policies) as paused,
       ready_at > now() and worker in (select worker from {schema}.live_workers) as taken
from (
    select * from {schema}.pending
    where ($1::text is null or request_id = $1) and (since, request_id) > ($2, $3)
    order by since, request_id
    limit $4
) oldest
join {schema}.requests using (request_id)
order by since, request_id;

-- name: share_pending
-- `load --replace` locks this table and then holds. Taking them in that order cannot deadlock.
lock table {schema}.pending in row exclusive mode;

-- name: lock_hold
-- Until the transaction ends, nobody else can approve, reject or replay it.
select source_replaced from {schema}.holds where request_id = $1 and attempt = $2 for update;

-- name: reopen_attempt
-- Lets `decide` close the attempt. Both are in one transaction, so no worker sees the row.
with left_the_queue as (
    delete from {schema}.holds where request_id = $1 returning request_id, attempt
)
insert into {schema}.pending (request_id, attempt) table left_the_queue;

-- name: mark_proposed
update {schema}.holds set proposed_by = $2 where request_id = $1;

-- name: paused_policies
select policy, paused_at, last.operator, last.note
from {schema}.paused_policies
left join lateral (
    select operator, note from {schema}.actions
    where request_id is null and action = 'pause' and details::json ->> 'policy' = policy
    order by action_id desc
    limit 1
) last on true
order by policy;

-- name: policy_has_decisions
select exists (select from {schema}.decisions where policy = $1);

-- name: pause_policy
insert into {schema}.paused_policies (policy) values ($1) on conflict do nothing returning true;

-- name: outwait_accepts
-- Waits for each `decide` that read the table before the pause was committed.
do $$
begin
    set local lock_timeout = '2s';
    lock table {schema}.paused_policies in access exclusive mode;
exception when lock_not_available then
    null; -- A backup is reading the table, and two seconds were long enough for the others.
end
$$;

-- name: unpause_policy
delete from {schema}.paused_policies where policy = $1 returning paused_at;

-- name: unpark
with ready as (
    update {schema}.pending set ready_at = since
    from {schema}.requests
    where requests.request_id = pending.request_id and policy = $1 and ready_at = 'infinity'
    returning 1
)
select count(*) from ready;

-- name: open_refusals
select partition, "offset", refused_at, dismissed_at, event
from {schema}.refusals
where ($1 or dismissed_at is null) and ($2::text is null or reason = $2)
  and refused_at >= $3 and (refused_at, partition, "offset") > ($3, $4, $5)
order by refused_at, partition, "offset"
limit $6;

-- name: count_refusals
select count(*) from {schema}.refusals where dismissed_at is null;

-- name: unknown_refusals
select * from unnest($1::integer[], $2::bigint[]) as given (partition, "offset")
where not exists (select from {schema}.refusals r
                  where (r.partition, r."offset") = (given.partition, given."offset"));

-- name: dismiss_refusals
-- Those at the places $1 and $2, or all if these are null.
with dismissed as (
    update {schema}.refusals set dismissed_at = now()
    where dismissed_at is null and ($3::text is null or reason = $3)
      and ($1::integer[] is null
           or (partition, "offset") in (select * from unnest($1, $2::bigint[])))
    returning partition, "offset"
), recorded as (
    insert into {schema}.actions (operator, via, note, action, details)
    select $4, $5, $6, 'dismiss', json_build_object('record', partition || ':' || "offset")
    from dismissed
)
select count(*) from dismissed;
