-- name: prunable_requests
-- Looks at the $limit requests after $after. Gives the last of them, and those that were closed
-- before $closed_before.
with next as (
    select request_id, erased_at, received_at from {schema}.requests
    where request_id > $after
    order by request_id
    limit $limit
)
select max(request_id),
       array(select request_id from next
             where erased_at is null
               and (select decided_at from {schema}.decisions
                    where request_id = next.request_id and type <> 'held') < $closed_before)
from next;

-- name: erase_requests
-- Only closed requests may be given. They stay closed, so no worker or operator needs their text.
with bodies as (
    update {schema}.requests set body = null, erased_at = now()
    where request_id = any($request_ids::text[]) and erased_at is null
    returning request_id
), evidence as (
    update {schema}.decisions set evidence = null
    where request_id = any($request_ids) and evidence is not null
), replies as (
    delete from {schema}.calls where request_id = any($request_ids) returning answer_key
), cached as (
    delete from {schema}.answers where key = any(array(select answer_key from replies))
)
select request_id from bodies;

-- name: erase_descriptions
with erased as (
    update {schema}.source_rows set description = '[erased]'
    where document_id = $document_id and description <> '[erased]'
    returning 1
)
select count(*) from erased;

-- name: count_source_rows
-- All of them, and those that still have their text.
select count(*) as all_rows, count(*) filter (where description <> '[erased]') as with_text
from {schema}.source_rows
where document_id = $document_id;
