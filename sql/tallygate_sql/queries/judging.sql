-- name: register_pipelines
insert into {schema}.pipelines (pipeline_version, contents)
select * from unnest($1::text[], $2::text[]) order by 1
on conflict do nothing;

-- name: claim
-- Takes up to $4 requests, and about $5 bytes of them. Returns ids alone: a frozen worker that does
-- not read a large result would keep these locks.
with ready as (
    select ctid, request_id from {schema}.pending
    where live = $3 and ready_at <= now()
    order by ready_at
    limit $4
    for update skip locked
), sized as (
    select ctid, sum(size) over (rows unbounded preceding) - size as before
    from (
        select ctid, coalesce((select octet_length(body) from {schema}.requests r
                               where r.request_id = ready.request_id), 0) as size
        from ready
        offset 0 -- one look-up for each
    ) each
)
update {schema}.pending
set worker = $1, ready_at = now() + make_interval(secs => $2)
where ctid = any(array(select ctid from sized where before < $5))
returning request_id, attempt, fresh, extract(epoch from now() - since)::float8 as age_s;

-- name: claimed_requests
select request_id, request_hash, traceparent, body
from {schema}.requests
where request_id = any($1::text[]);

-- name: renew
update {schema}.pending
set ready_at = now() + make_interval(secs => $2)
where ctid = any(array(
    select ctid from {schema}.pending
    where request_id = any($3::text[]) and worker = $1
    for update skip locked
));

-- name: postpone
update {schema}.pending
set worker = null, ready_at = now() + make_interval(secs => given.delay_s), waits_for = given.cause
from unnest($2::text[], $3::float8[], $4::text[]) as given (request_id, delay_s, cause)
where pending.request_id = any($2) and pending.request_id = given.request_id and worker = $1;

-- name: park
-- The lock makes a resume wait for this statement, and then see the rows that it parked.
with paused as (
    select policy from {schema}.paused_policies where policy = any($3::text[]) for share
)
update {schema}.pending
set worker = null,
    ready_at = case when given.policy in (select policy from paused) then 'infinity'
                    else now() + interval '0.5 seconds' end
from unnest($2::text[], $3::text[]) as given (request_id, policy)
where pending.request_id = any($2) and pending.request_id = given.request_id and worker = $1;

-- name: heartbeat
-- Returns how many requests the other live workers would take, the paused policies, and whether the
-- ledger still has the worker's run $4.
with seen as (
    insert into {schema}.workers (worker, seen_at, wants, status) values ($1, now(), $2, $3)
    on conflict (worker) do update set seen_at = now(), wants = $2, status = $3
), running as (
    update {schema}.policy_runs set until = now() where run_id = $4 returning true
)
select coalesce(sum(wants), 0), array(select policy from {schema}.paused_policies),
       exists (table running)
from {schema}.live_workers
where worker <> $1;

-- name: leave
with released as (
    update {schema}.pending set worker = null, ready_at = now() where worker = $1
), resigned as (
    update {schema}.publisher set worker = null, expires_at = now() where worker = $1
)
delete from {schema}.workers where worker = $1 or seen_at < now() - interval '1 day';

-- name: recall_answers
select key, answer from {schema}.answers where key = any($1::bytea[]) and expires_at > now();

-- name: forget_answers
-- For the fresh replays $2. Each forgets once, however often its attempt has to be tried.
with done as (
    update {schema}.pending set fresh = false where request_id = any($2::text[])
)
delete from {schema}.answers where key = any($1::bytea[]);

-- name: remember_answers
-- Logs the calls, and caches each answer that has a key. The first writer wins: returns the cached
-- answer for each key where it is not the one given. A request can be rejected and erased while a
-- model is answering, and then nothing is written.
with given as (
    select * from unnest($1::{schema}.given_answer[]) g
    where (select erased_at from {schema}.requests r where r.request_id = g.request_id) is null
), logged as (
    insert into {schema}.calls (request_id, attempt, model, asked_at, calls, answer_key)
    select request_id, attempt, model, to_timestamp(asked_at), calls, key from given
    on conflict do nothing
), cached as (
    insert into {schema}.answers as old (key, expires_at, answer)
    select distinct on (key) key, now() + make_interval(secs => $2), answer
    from given
    where key is not null
    order by key
    on conflict (key) do update
    set answer = case when old.expires_at > now() then old.answer else excluded.answer end,
        expires_at = case when old.expires_at > now() then old.expires_at
                          else excluded.expires_at end
    returning key, answer
)
select distinct key, cached.answer
from cached join given using (key)
where cached.answer <> given.answer;

-- name: expire_answers
with expired as (
    delete from {schema}.answers
    where ctid = any(array(
        select ctid from {schema}.answers
        where expires_at <= now()
        order by expires_at
        limit $1
        for update skip locked
    ))
    returning 1
)
select count(*) from expired;

-- name: spent_rows
select spent.*
from unnest($1::text[], $2::text[]) as wanted (document_id, policy),
     lateral (select document_id, policy, row_id, request_id from {schema}.spent_rows
              where document_id = wanted.document_id and policy = wanted.policy
              offset 0) spent; -- one look-up for each, whatever the statistics say

-- name: decide
-- Writes each decision, the rows that it spends and its event, if its attempt is still
-- open and it is not an accept under a paused policy. A row that has paid before fails the whole
-- statement on rows_pay_once.
with given as (
    select * from unnest($1::{schema}.given_decision[])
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
