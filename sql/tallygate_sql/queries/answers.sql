-- name: recall_answers
select key, answer from {schema}.answers where key = any($keys::bytea[]) and expires_at > now();

-- name: forget_answers
-- For the fresh replays $request_ids. Each forgets once, however often its attempt has to be tried.
with done as (
    update {schema}.pending set fresh = false where request_id = any($request_ids::text[])
)
delete from {schema}.answers where key = any($keys::bytea[]);

-- name: remember_answers
-- Logs the calls, and caches each answer that has a key. The first writer wins: returns the cached
-- answer for each key where it is not the one given. A request can be rejected and erased while a
-- model is answering, and then nothing is written.
with given as (
    select * from unnest($answers::{schema}.given_answer[]) g
    where (select erased_at from {schema}.requests r where r.request_id = g.request_id) is null
), logged as (
    insert into {schema}.calls (request_id, attempt, model, asked_at, calls, answer_key)
    select request_id, attempt, model, to_timestamp(asked_at), calls, key from given
    on conflict do nothing
), cached as (
    insert into {schema}.answers as old (key, expires_at, answer)
    select distinct on (key) key, now() + make_interval(secs => $ttl_s), answer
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
        limit $limit
        for update skip locked
    ))
    returning 1
)
select count(*) from expired;

-- name: calls_of_request
select attempt, model, calls from {schema}.calls where request_id = $request_id order by asked_at;
