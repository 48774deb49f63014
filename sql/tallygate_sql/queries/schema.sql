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

-- name: last_migration
select coalesce(max(number), 0) from {schema}.migrations;

-- name: record_migration
insert into {schema}.migrations (number) values ($1);

-- name: server_settings
select current_setting('synchronous_commit') as synchronous_commit,
       current_setting('fsync') as fsync,
       current_setting('server_encoding') as encoding,
       current_setting('default_transaction_isolation') as isolation,
       current_setting('server_version') as version;

-- name: is_migrated
select to_regclass('{schema}.migrations') is not null;
