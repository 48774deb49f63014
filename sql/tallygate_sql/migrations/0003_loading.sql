-- Set by `load --replace`. An approval is conditional on it, so one that read the old rows cannot
-- spend them afterwards. A replay opens a new attempt, whose hold starts without it.
alter table {schema}.holds add column source_replaced boolean not null default false;

-- Stops every attempt from opening or closing until the caller's transaction ends. The lock needs
-- the right to change the queue, which a loader should not have.
create function {schema}.lock_pending() returns void
language sql security definer set search_path = pg_catalog, pg_temp
as 'lock table {schema}.pending in share mode';
revoke execute on function {schema}.lock_pending() from public;
