-- name: create_source
drop schema if exists bench cascade;
create schema bench;
create table bench.order_lines (
    order_id text not null,
    line_no  integer not null,
    title    text not null,
    amount   numeric(12, 2) not null,
    currency text not null
);

-- name: index_source
alter table bench.order_lines add primary key (order_id, line_no);

-- name: settle_source
vacuum (freeze, analyze) bench.order_lines;

-- name: checkpoint
checkpoint;

-- name: source
select order_id as document_id, line_no as row_id, title as description, amount, currency as unit
from bench.order_lines where order_id = any($1) order by line_no

-- name: table_bytes
select relname, pg_total_relation_size(oid) from pg_class
where relnamespace = to_regnamespace($1) and relkind = 'r';

-- name: wal_position
select pg_current_wal_lsn() - '0/0';

-- name: drop_schema
drop schema if exists {name} cascade;
