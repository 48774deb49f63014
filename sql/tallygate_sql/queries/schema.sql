-- name: begin_migrating
select pg_advisory_xact_lock(hashtextextended('tallygate migrate {schema}', 0));
-- `if not exists` would still need the right to create schemas.
do $$ begin
    if to_regnamespace('{schema}') is null then create schema {schema}; end if;
end $$;
create table if not exists {schema}.migrations (
    number     integer primary key,
    applied_at timestamptz not null default now()
);

-- name: applied_migrations
select number from {schema}.migrations;

-- name: record_migration
insert into {schema}.migrations (number) values ($number);

-- name: server_settings
select current_setting('synchronous_commit') as synchronous_commit,
       current_setting('fsync') as fsync,
       current_setting('server_encoding') as encoding,
       pg_is_in_recovery() or current_setting('transaction_read_only')::boolean as read_only;

-- name: is_migrated
select to_regclass('{schema}.migrations') is not null;

-- name: begin_action
begin isolation level read committed; set local idle_in_transaction_session_timeout = '10s'

-- name: begin_snapshot
begin isolation level repeatable read read only; set local jit = off

-- name: commit
commit

-- name: roll_back
rollback
