-- `tallygate recover` runs these in one transaction, in this order. Its working tables:
--
--   published   every event on the topics
--   forgotten   those of them that the ledger lacks
--   found       records on the request topic that a forgotten event is about
--   mistaken    ids that the ledger gave to other content than the topics did
--   withdrawn   decisions, never published, that contradict a forgotten event

-- name: recovery_begin
set local idle_in_transaction_session_timeout = '5min';
set local statement_timeout = 0;
create temporary table published (
    event_id text, type text, request_id text collate "C", reason text, decided_at timestamptz,
    event text, oldest boolean, attempt integer, pipeline_version text, request_hash bytea,
    policy text collate "C", document_id text collate "C", row_ids jsonb,
    partition integer, "offset" bigint
) on commit drop;
create temporary table found (
    place bigint generated always as identity, event_id text, payload_hash bytea,
    request_id text collate "C", request_hash bytea, policy text, document_id text,
    traceparent text, body text
) on commit drop;

-- name: recovery_add_published
insert into published
select * from unnest($events.event_id::text[], $events.type::text[], $events.request_id::text[],
                     $events.reason::text[], $events.decided_at::timestamptz[],
                     $events.event::text[], $events.oldest::boolean[], $events.attempt::integer[],
                     $events.pipeline_version::text[], $events.request_hash::bytea[],
                     $events.policy::text[], $events.document_id::text[],
                     $events.row_ids::text[]::jsonb[], $events.partition::integer[],
                     $events.offset::bigint[]);

-- name: recovery_compare
lock table {schema}.requests, {schema}.pending, {schema}.decisions, {schema}.holds,
    {schema}.spent_rows, {schema}.refusals, {schema}.outbox, {schema}.offsets, {schema}.batches
    in exclusive mode;
-- This changes nothing, except that a rollback then takes back the numbers that were drawn.
alter sequence {schema}.outbox_position_seq increment by 1;
analyze published;
create temporary table forgotten on commit drop as
select * from published p
where not exists (select from {schema}.decisions d where d.event = p.event)
  and not exists (select from {schema}.refusals r where r.event = p.event);
analyze forgotten;

-- name: recovery_gaps_covered
-- Counts the partitions whose oldest remaining event the ledger knows that it published. It then
-- knows the expired ones too.
select count(*) from published p
where oldest
  and not exists (select from forgotten f where f.event = p.event)
  and not exists (select from {schema}.outbox o where o.event = p.event);

-- name: recovery_wanted
-- The ids whose text is needed: open holds, and ids that were refused as taken but never decided.
select request_id from forgotten f
where (type = 'held' or reason = 'request_conflict')
  and not exists (select from published p
                  where p.request_id = f.request_id and p.type in ('accepted', 'rejected'))
union
select request_id
from {schema}.holds
join {schema}.decisions using (request_id, attempt)
join {schema}.requests using (request_id)
where recovered_at is not null and body is null;

-- name: recovery_refused_places
select partition, "offset" from forgotten where type = 'refused';

-- name: recovery_add_found
insert into found (event_id, payload_hash, request_id, request_hash, policy, document_id,
                   traceparent, body)
select * from unnest($records.event_id::text[], $records.payload_hash::bytea[],
                     $records.request_id::text[], $records.request_hash::bytea[],
                     $records.policy::text[], $records.document_id::text[],
                     $records.traceparent::text[], $records.body::text[]);

-- name: recovery_withdraw
analyze found;
delete from {schema}.outbox o where exists (select from published p where p.event = o.event);

-- A refusal as a conflict says that other content has the id, even if no decision has come yet.
create temporary table refused_content on commit drop as
select found.request_id, found.request_hash
from found join published using (event_id)
where published.reason = 'request_conflict';

create temporary table rightful on commit drop as
select distinct on (request_id) request_id, request_hash, policy, document_id, received_at
from (
    select request_id, request_hash, policy, document_id, decided_at as received_at,
           0 as rank, attempt as place
    from forgotten where type <> 'refused'
    union all
    select request_id, request_hash, policy, document_id, now(), 1, place
    from found
    where body is not null
      and request_id in (select request_id from refused_content)
      and not exists (select from refused_content c
                      where (c.request_id, c.request_hash) = (found.request_id, found.request_hash))
      and not exists (select from {schema}.requests r
                      where r.request_id = found.request_id
                        and (r.request_id, r.request_hash) not in (table refused_content))
) candidates
order by request_id, rank, place;

create temporary table mistaken on commit drop as
select request_id
from {schema}.requests join rightful using (request_id)
where requests.request_hash <> rightful.request_hash;

create temporary table forgotten_rows on commit drop as
select document_id, policy, row_id collate "C", request_id, pipeline_version
from forgotten, jsonb_array_elements_text(row_ids) as row_id;

create temporary table withdrawn on commit drop as
with contradicted as (
    select request_id, false as only_the_accept from rightful
    union all
    select spent_rows.request_id, true
    from {schema}.spent_rows join forgotten_rows using (document_id, policy, row_id)
)
select distinct d.request_id, d.attempt, d.type, d.event
from {schema}.decisions d
join contradicted using (request_id)
join {schema}.outbox using (event)
where d.type = 'accepted' or not only_the_accept;

delete from {schema}.decisions d using withdrawn w
where d.request_id = w.request_id and d.event = w.event;
delete from {schema}.spent_rows
where request_id in (select request_id from withdrawn where type = 'accepted');
delete from {schema}.outbox where event in (select event from withdrawn);
update {schema}.actions set withdrawn_at = now()
where action in ('propose', 'approve', 'reject') and withdrawn_at is null
  and (request_id, attempt) in (select request_id, attempt from withdrawn);

-- So are refusals that were made a second time, and those that a mistaken request caused.
with unsaid as (
    delete from {schema}.refusals r
    using {schema}.outbox o
    where o.event = r.event
      and (substring(r.event from '"event_id":"([^"]+)"')
           in (select event_id from forgotten where type = 'refused')
           or r.reason = 'request_conflict' and r.request_id in (table mistaken))
    returning o.position
)
delete from {schema}.outbox where position in (table unsaid);

-- name: recovery_forks
-- Requests for which the ledger has published one thing and the topics hold another.
select request_id
from {schema}.decisions d join forgotten f using (request_id)
where f.type <> 'refused'
  and (case when d.type = 'held' then d.attempt else 0 end)
    = (case when f.type = 'held' then f.attempt else 0 end)
  and not exists (select from published p where p.event = d.event)
union
select request_id from {schema}.decisions join mistaken using (request_id)
order by 1
limit 5;

-- name: recovery_republish
-- Queues what the ledger has published and the topics lack. If events have expired ($expired), only
-- those newer than any that remain can be told to be missing. They go ahead of what is waiting.
with known as (
    select type, request_id, traceparent, event, decided_at as made_at
    from {schema}.decisions join {schema}.requests using (request_id)
    union all
    select 'refused', request_id, null, event, refused_at from {schema}.refusals
), missing as (
    select * from known k
    where not exists (select from published p where p.event = k.event)
      and not exists (select from {schema}.outbox o where o.event = k.event)
      and (not $expired or made_at > (select max(decided_at) from published))
), waiting as (
    delete from {schema}.outbox where exists (select from missing) returning *
), queued as (
    insert into {schema}.outbox (type, key, traceparent, event)
    select type, key, traceparent, event
    from (
        select type, convert_to(request_id, 'UTF8') as key, traceparent, event, made_at,
               0 as position
        from missing
        union all
        select type, key, traceparent, event, null, position from waiting
    ) everything
    order by position, made_at
)
select count(*) from missing;

-- name: recovery_spend
-- Spends the forgotten rows, unless the ledger has their pipeline and that let rows be reused.
with spent as (
    insert into {schema}.spent_rows (document_id, policy, row_id, request_id)
    select document_id, policy, row_id, request_id
    from forgotten_rows
    where pipeline_version not in (select pipeline_version from {schema}.pipelines
                                   where contents::json -> 'policy' ->> 'rows' = 'reusable')
    on conflict do nothing
    returning 1
)
select count(*) from spent;

-- name: recovery_restore
insert into {schema}.requests (request_id, request_hash, policy, document_id, received_at)
select * from rightful
on conflict (request_id) do update
set request_hash = excluded.request_hash, policy = excluded.policy,
    document_id = excluded.document_id, traceparent = null, body = null
where requests.request_hash <> excluded.request_hash;

insert into {schema}.decisions (request_id, attempt, type, reason, pipeline_version, decided_at,
                                event, policy, recovered_at)
select request_id, attempt, type, reason, pipeline_version, decided_at, event, policy, now()
from forgotten
where type <> 'refused'
order by decided_at
on conflict do nothing; -- an event that is on the topics twice is for audit to report

-- A record that has expired cannot be read again, so any unique stand-in will do for its hash.
insert into {schema}.refusals (partition, "offset", payload_hash, request_id, reason, refused_at,
                               event)
select partition, "offset", coalesce(found.payload_hash, convert_to(event_id, 'UTF8')),
       f.request_id, reason, decided_at, event
from forgotten f left join found using (event_id)
where type = 'refused'
on conflict do nothing;

-- Each request that was touched gets the state that its last decision leaves it in.
create temporary table restated on commit drop as
select distinct on (request_id) request_id, type, coalesce(attempt, 0) as attempt, reason,
       decided_at, pipeline_version
from (select request_id from rightful union select request_id from withdrawn) touched
left join {schema}.decisions using (request_id)
order by request_id, type = 'held', attempt desc;

delete from {schema}.holds where request_id in (select request_id from restated);
delete from {schema}.pending p using restated r
where p.request_id = r.request_id
  and (r.type in ('accepted', 'rejected') or p.attempt <> r.attempt + 1
       or p.request_id in (table mistaken));
insert into {schema}.holds (request_id, attempt, reason, held_at, policy, document_id,
                            pipeline_version)
select request_id, attempt, reason, decided_at, policy, document_id, pipeline_version
from restated r join {schema}.requests using (request_id)
where type = 'held' and not exists (select from {schema}.pending where request_id = r.request_id);
insert into {schema}.pending (request_id)
select request_id from restated where type is null
on conflict do nothing;

-- Only requests that are still open get their text back: a closed one's may have been erased.
update {schema}.requests r
set body = found.body, traceparent = found.traceparent
from (select distinct on (request_id, request_hash) * from found where body is not null
      order by request_id, request_hash, place) found
where (r.request_id, r.request_hash) = (found.request_id, found.request_hash)
  and r.body is null and r.erased_at is null
  and r.request_id in (select request_id from {schema}.holds
                       union all select request_id from {schema}.pending);

-- name: recovery_summary
select (select count(*) from forgotten where type = 'accepted') as accepted,
       (select count(*) from forgotten where type = 'held') as held,
       (select count(*) from forgotten where type = 'rejected') as rejected,
       (select count(*) from forgotten where type = 'refused') as refused,
       array(select distinct request_id from withdrawn order by 1) as withdrawn,
       (select count(*) from {schema}.holds join {schema}.requests using (request_id)
        where body is null) as holds_without_text;

-- name: recovery_read_again
-- A mistaken request's record still needs its refusal.
delete from {schema}.offsets where $other_offsets or exists (table mistaken);

-- name: recovery_set_batch
update {schema}.batches
set cleared = $last.batch, cleared_id = $last.batch_id, stamped = $last.batch,
stamped_id = $last.batch_id,
positions = '{}';
