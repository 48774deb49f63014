-- name: default_source
select document_id, row_id, description, amount, unit
from {schema}.source_rows
where document_id = any($1)
order by position

-- name: read_source
-- Wraps a source's own query. Values are cut just past their limits, so that an oversized one is
-- noticed without being sent, and so is the whole result: is_last marks the row at which it reaches
-- its most bytes. coalesce turns a domain into its base type.
select document_id, inexact_type, bytes_so_far >= {most_bytes} as is_last,
       row_id, description, amount, unit
from (
    select *, sum(bytes) over (rows unbounded preceding) as bytes_so_far
    from (
        select *, octet_length(concat(row_id, description, amount, unit)) as bytes
        from (
            select substr(document_id::text, 1, {id_characters}) as document_id,
                   case when pg_typeof(coalesce(amount, null))
                             <> all('{{{exact_types}}}'::regtype[])
                        then pg_typeof(coalesce(amount, null))::text end as inexact_type,
                   substr(row_id::text, 1, {id_characters}) as row_id,
                   substr(description::text, 1, {description_characters}) as description,
                   substr(amount::text, 1, 20000) as amount,
                   substr(unit::text, 1, {id_characters}) as unit
            from (
{query}
            ) source
            limit {most_rows}
        ) cut
    ) sized
) counted
where bytes_so_far - bytes < {most_bytes}

-- name: begin_source
begin read only; set local statement_timeout = {milliseconds}

-- name: end_source
rollback
