-- name: lock_migrations
select pg_advisory_xact_lock(hashtextextended('tallygate migrate {schema}', 0));

-- name: schema_exists
select to_regnamespace('{schema}') is not null;

-- name: create_schema
create schema {schema};

-- name: create_migrations
create table if not exists {schema}.migrations (
    number     integer primary key,
    applied_at timestamptz not null default now()
);

-- name: applied_migrations
select array(select number from {schema}.migrations);

-- name: record_migration
insert into {schema}.migrations (number) values ($1);

-- name: server_settings
select current_setting('synchronous_commit') as synchronous_commit,
       current_setting('fsync') as fsync,
       current_setting('server_encoding') as encoding,
       pg_is_in_recovery() or current_setting('transaction_read_only')::boolean as read_only;

-- name: is_migrated
select to_regclass('{schema}.migrations') is not null;

-- name: evict
-- Ends this role's sessions named $1 that have written to this ledger, and whose transaction has
-- been open for $2 seconds and is waiting for its client.
with stopped as materialized (
    select pid from pg_stat_activity
    where application_name = $1 and usename = session_user and datname = current_database()
      and backend_xid is not null and wait_event_type = 'Client'
      and xact_start < now() - make_interval(secs => $2)
), ours as materialized (
    select pid from stopped
    where exists (select from pg_locks join pg_class on pg_class.oid = relation
                  where pg_locks.pid = stopped.pid and relnamespace = to_regnamespace('{schema}'))
)
select pid from ours where pg_terminate_backend(pid);

-- name: set_up_session
-- If this is the process $1, and no pooler stands between: sets each of $2 to $3, and returns a row.
select array(select set_config(name, value, false)
             from unnest($2::text[], $3::text[]) as setting (name, value))
where pg_backend_pid() = $1::bigint;
