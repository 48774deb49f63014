-- name: grow
-- Adds the requests numbered $1 to $2 out of $3, spread over the last $4. Each is a copy of one of
-- the gate's own decisions in `samples`, with its number in place of @ and its hashes made good.
with numbered as (
    select lpad(n::text, 7, '0') as number, samples.*,
           date_trunc('second', $5::timestamptz - $4::interval * (1 - n::float8 / $3::integer)) as at
    from generate_series($1::integer, $2::integer) n
    join samples on place = n % 1000 and era = (n - 1)::bigint * $6::integer / $3
), made as materialized (
    select 'refund-' || number as request_id, 'order-' || number as document_id, policy, type,
           reason, pipeline_version, at, evidence, replace(body, '@', number) as body,
           replace(event, '@', number) as event,
           encode(sha256(convert_to(replace(event_name, '@', number), 'UTF8')), 'hex') as h
    from numbered
), requested as (
    insert into requests (request_id, request_hash, policy, document_id, received_at, body)
    select request_id, sha256(convert_to(body, 'UTF8')), policy, document_id, at, body from made
), held as (
    insert into holds (request_id, attempt, reason, held_at, policy, document_id, pipeline_version)
    select request_id, 1, reason, at, policy, document_id, pipeline_version
    from made where type = 'held'
), spent as (
    insert into spent_rows (document_id, policy, row_id, request_id)
    select document_id, policy, row_id, request_id
    from made, unnest(array['kettle', 'mug']) row_id where type = 'accepted'
)
insert into decisions (request_id, attempt, type, reason, policy, pipeline_version, decided_at,
                       evidence, event)
select request_id, 1, type, reason, policy, pipeline_version, at, evidence,
       format(event,
              concat(left(h, 8), '-', substr(h, 9, 4), '-8', substr(h, 13, 3), '-8',
                     substr(h, 16, 3), '-', substr(h, 19, 12)),
              to_char(at at time zone 'UTC', 'YYYY-MM-DD"T"HH24:MI:SS"Z"'),
              encode(sha256(convert_to(body, 'UTF8')), 'hex'))
from made
returning type, request_id, event;

-- name: create_samples
create temporary table samples (
    era integer, place integer, policy text, type text, reason text, pipeline_version text,
    body text, evidence text, event text, event_name text
);

-- name: add_samples
insert into samples select * from json_populate_recordset(null::samples, $1::json);

-- name: add_pipeline
insert into pipelines (pipeline_version, contents) values ($1, $2) on conflict do nothing;

-- name: add_hold_rows
insert into source_rows (document_id, row_id, description, amount, unit)
select document_id, row_id, description, amount::numeric, 'USD'
from holds, unnest($1::text[], $2::text[], $3::text[]) as r (row_id, description, amount)
order by document_id;
