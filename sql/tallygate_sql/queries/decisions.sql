-- name: spent_rows
select spent.*
from unnest($requests.document_id::text[], $requests.policy::text[])
    as wanted (document_id, policy),
     lateral (select document_id, policy, row_id, request_id from {schema}.spent_rows
              where document_id = wanted.document_id and policy = wanted.policy
              offset 0) spent; -- one look-up for each, whatever the statistics say

-- name: decide
-- Writes each decision, the rows that it spends and its event, if its attempt is still
-- open and it is not an accept under a paused policy. A row that has paid before fails the whole
-- statement on rows_pay_once. Returns the attempts that it closed.
with given as (
    select * from unnest($decisions::{schema}.given_decision[])
    where type <> 'accepted' or policy not in (select policy from {schema}.paused_policies)
), closed as (
    delete from {schema}.pending
    using given
    where pending.request_id = any(array(select request_id from given))
      and pending.request_id = given.request_id and pending.attempt = given.attempt
    returning given.*
), decided as (
    insert into {schema}.decisions (request_id, attempt, type, reason, pipeline_version, decided_at,
                                    event, evidence, policy)
    select request_id, attempt, type, reason, pipeline_version, decided_at, event, evidence, policy
    from closed
), held as (
    insert into {schema}.holds (request_id, attempt, reason, held_at, policy, pipeline_version,
                                document_id)
    select request_id, attempt, reason, decided_at, policy, pipeline_version, document_id
    from closed
    where type = 'held'
), spent as (
    insert into {schema}.spent_rows (document_id, policy, row_id, request_id)
    select document_id, policy, row_id, request_id
    from closed, unnest(spends) as row_id
    order by document_id collate "C", policy collate "C", row_id collate "C"
), announced as (
    insert into {schema}.outbox (type, key, traceparent, event)
    select type, convert_to(request_id, 'UTF8'), traceparent, event from closed
)
select request_id, attempt from closed;

-- name: approvals
-- The next $limit approvals after action $after, under policy $policy and since $since. Erased
-- requests are left out, and so are those that were recovered without their evidence.
select a.action_id, a.request_id, r.body, d.event, d.evidence
from {schema}.actions a
join {schema}.requests r using (request_id)
join {schema}.decisions d using (request_id, attempt)
where a.action = 'approve' and a.withdrawn_at is null and a.acted_at >= $since
  and a.action_id > $after
  and d.type = 'accepted' and d.evidence is not null
  and r.body is not null and ($policy::text is null or r.policy = $policy)
order by a.action_id
limit $limit;
