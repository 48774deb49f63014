-- name: default_source
select document_id, row_id, description, amount, unit
from {schema}.source_rows
where document_id = any($1)
order by position

-- name: read_source
-- Wraps a source's own query. Values are cut just past their limits, so that an oversized one is
-- noticed without being sent. coalesce turns a domain into its base type.
select document_id::text,
       case when pg_typeof(coalesce(amount, null))
                 <> all('{{exact_types}}'::regtype[])
            then pg_typeof(coalesce(amount, null))::text end as inexact_type,
       substr(row_id::text, 1, 257),
       substr(description::text, 1, 10001),
       substr(amount::text, 1, 20000),
       substr(unit::text, 1, 65)
from (
{query}
) source
limit $2

-- name: begin_source
begin read only; set local statement_timeout = {milliseconds}

-- name: end_source
rollback
