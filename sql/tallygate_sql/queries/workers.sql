-- name: heartbeat
-- Returns how many requests the other live workers would take, the paused policies, and whether the
-- ledger still has the worker's run $run_id.
with seen as (
    insert into {schema}.workers (worker, seen_at, wants, status)
    values ($worker, now(), $wants, $status)
    on conflict (worker) do update set seen_at = now(), wants = $wants, status = $status
), running as (
    update {schema}.policy_runs set until = now() where run_id = $run_id returning true
)
select coalesce(sum(wants), 0) as others_want,
       array(select policy from {schema}.paused_policies) as paused_policies,
       exists (table running) as run_is_recorded
from {schema}.live_workers
where worker <> $worker;

-- name: leave
with released as (
    update {schema}.pending set worker = null, ready_at = now() where worker = $worker
), resigned as (
    update {schema}.publisher set worker = null, expires_at = now() where worker = $worker
)
delete from {schema}.workers where worker = $worker or seen_at < now() - interval '1 day';

-- name: live_workers
select status from {schema}.live_workers;

-- name: evict
-- Postgres commits a statement only once its client has sent the last byte and taken the result. A
-- worker that is frozen or cut off in between keeps its row locks, and no server timeout covers
-- that. Ends this role's sessions named $application that have written to this ledger, and whose
-- transaction has been open for $stopped_s seconds and is waiting for its client.
with stopped as materialized (
    select pid from pg_stat_activity
    where application_name = $application and usename = session_user
      and datname = current_database()
      and backend_xid is not null and wait_event_type = 'Client'
      and xact_start < now() - make_interval(secs => $stopped_s)
), ours as materialized (
    select pid from stopped
    where exists (select from pg_locks join pg_class on pg_class.oid = relation
                  where pg_locks.pid = stopped.pid and relnamespace = to_regnamespace('{schema}'))
)
select pid from ours where pg_terminate_backend(pid);
