-- name: document_requests
select request_id,
       case when exists (select from {schema}.pending where request_id = r.request_id) then 'pending'
            when exists (select from {schema}.holds where request_id = r.request_id) then 'held'
            when exists (select from {schema}.decisions
                         where request_id = r.request_id and type <> 'held') then 'closed' end
from {schema}.requests r
where document_id = $1
order by request_id;

-- name: prunable_requests
-- Looks at the $3 requests after $1. Gives the last of them, and those that were closed before $2.
with next as (
    select request_id, erased_at, received_at from {schema}.requests
    where request_id > $1
    order by request_id
    limit $3
)
select max(request_id),
       array(select request_id from next
             where erased_at is null
               and (select decided_at from {schema}.decisions
                    where request_id = next.request_id and type <> 'held') < $2)
from next;

-- name: erase_requests
-- Only closed requests may be given. They stay closed, so no worker or operator needs their text.
with bodies as (
    update {schema}.requests set body = null, erased_at = now()
    where request_id = any($1::text[]) and erased_at is null
    returning request_id
), evidence as (
    update {schema}.decisions set evidence = null
    where request_id = any($1) and evidence is not null
), replies as (
    delete from {schema}.calls where request_id = any($1) returning answer_key
), cached as (
    delete from {schema}.answers where key = any(array(select answer_key from replies))
)
select request_id from bodies;

-- name: erase_descriptions
with erased as (
    update {schema}.source_rows set description = '[erased]'
    where document_id = $1 and description <> '[erased]'
    returning 1
)
select count(*) from erased;

-- name: count_source_rows
select count(*) as all_rows, count(*) filter (where description <> '[erased]') as with_text
from {schema}.source_rows
where document_id = $1;
