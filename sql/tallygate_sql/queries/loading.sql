-- name: begin_load
-- A file's rows wait in Postgres, so that the loader's memory does not grow with the file.
set local idle_in_transaction_session_timeout = 0;
create temporary table read_rows (
    line        bigint,
    document_id text collate "C",
    row_id      text collate "C",
    description text,
    amount      text,
    unit        text
) on commit drop;

-- name: compare_loaded_documents
-- One load at a time from here on, so that two cannot mix their rows in one document.
select pg_advisory_xact_lock(hashtextextended('tallygate load {schema}', 0));
set local jit = off;
set local work_mem = '64MB';
analyze pg_temp.read_rows (document_id, line);

-- It goes when read_rows does.
create temporary view loaded_rows as
select document_id, line, place, coalesce(row_id, place::text) as row_id, description,
       amount::numeric, unit
from (
    select *, row_number() over (partition by document_id order by line) as place
    from pg_temp.read_rows
) numbered;

create temporary table loaded_documents on commit drop as
select document_id,
       'new' as state,
       count(*) as row_count,
       max(length(description)) as longest_description,
       sum(length(description)) as description_characters,
       coalesce(sum(octet_length(row_id)), 0) as row_id_bytes
from pg_temp.read_rows
group by document_id;
analyze pg_temp.loaded_documents (document_id);

with stored as (
    select document_id collate "C", row_id collate "C", description, amount, unit,
           row_number() over (partition by document_id collate "C" order by position) as place
    from {schema}.source_rows
    where document_id in (select document_id collate "default" from pg_temp.loaded_documents)
), compared as (
    select document_id,
           count(*) as row_count,
           bool_and((stored.row_id, stored.description, stored.amount, stored.unit)
                    is not distinct from
                    (loaded.row_id, loaded.description, loaded.amount, loaded.unit)) as alike
    from stored left join pg_temp.loaded_rows loaded using (document_id, place)
    group by document_id
)
update pg_temp.loaded_documents document
set state = case when alike and compared.row_count = document.row_count then 'same'
                 else 'changed' end
from compared
where compared.document_id = document.document_id;
analyze pg_temp.loaded_documents (state);

-- name: spent_loaded_documents
-- Even a document that is gone from the source: its items could come back under other ids.
select distinct on (document_id) document_id, row_id, request_id
from pg_temp.loaded_documents join {schema}.spent_rows using (document_id)
where state <> 'same'
order by document_id, row_id
limit $limit;

-- name: changed_documents
select document_id from pg_temp.loaded_documents where state = 'changed' order by 1 limit $limit;

-- name: count_loaded_documents
select state, count(*) from pg_temp.loaded_documents group by state;

-- name: oversized_documents
select document_id, row_count, longest_description, description_characters, row_id_bytes
from pg_temp.loaded_documents
where row_count > ($limits::integer[])[1] or longest_description > ($limits)[2]
   or description_characters > ($limits)[3] or row_id_bytes > ($limits)[4]
order by document_id
limit $limit;

-- name: write_loaded_rows
-- A row id that is repeated fails on the primary key, which saves every other load a search for it.
savepoint before_writing;
delete from {schema}.source_rows
where document_id in (select document_id collate "default" from pg_temp.loaded_documents
                      where state = 'changed');

insert into {schema}.source_rows (document_id, row_id, description, amount, unit)
select document_id, row_id, description, amount, unit
from pg_temp.loaded_rows
where not exists (select from pg_temp.loaded_documents document
                  where document.document_id = loaded_rows.document_id and state = 'same')
order by document_id, line;

-- name: undo_writing
rollback to before_writing;

-- name: repeated_row_ids
select line, row_id, first_line
from (
    select line, row_id, min(line) over (partition by document_id, row_id) as first_line
    from pg_temp.read_rows
    where row_id is not null
) numbered
where line > first_line
order by line
limit $limit;

-- name: hold_decisions_still
-- Workers wait from here to the commit, so neither a queue for the lock nor a frozen loader may
-- last. The lock also waits for any approval that is being written.
set local lock_timeout = '3s';
set local idle_in_transaction_session_timeout = '5s';
select {schema}.lock_pending();

update {schema}.holds
set source_replaced = true
from {schema}.requests join pg_temp.loaded_documents using (document_id)
where holds.request_id = requests.request_id and state = 'changed';

-- name: documents_being_judged
-- Requests that are parked under a paused policy will read the source when it is resumed.
select document_id, request_id
from {schema}.pending
join {schema}.requests using (request_id)
join pg_temp.loaded_documents using (document_id)
where state = 'changed' and ready_at < 'infinity'
limit $limit;

-- name: add_document
insert into {schema}.source_rows (document_id, row_id, description, amount, unit)
select $document_id, *
from unnest($rows.row_id::text[], $rows.description::text[], $rows.amount::text[]::numeric[],
            $rows.unit::text[]);
