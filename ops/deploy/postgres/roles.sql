-- Run once, as an administrator connected to the ledger's database. These roles cannot log in:
-- give each service and person a login that is a member of the one it needs.

create role tallygate_migrator;      -- owns the ledger: migrate, recover
create role tallygate_worker;        -- worker, doctor
create role tallygate_operator;      -- the hold queue, the console, audit, erase, prune
create role tallygate_loader;        -- load
create role tallygate_source_reader; -- a source's own dsn; grant it select on your tables

create schema tallygate authorization tallygate_migrator;

do $$ begin
    execute format('grant connect on database %I to tallygate_migrator, tallygate_worker, '
                   'tallygate_operator, tallygate_loader, tallygate_source_reader',
                   current_database());
    execute format('grant temporary on database %I to tallygate_migrator, tallygate_loader',
                   current_database());
end $$;
