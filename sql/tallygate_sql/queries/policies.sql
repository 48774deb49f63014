-- name: record_run
insert into {schema}.policy_runs (run_id, worker, policies, sources) values ($1, $2, $3, $4)
on conflict do nothing;

-- name: runs_in_force
-- The latest run of each live worker, or with none, of the worker that was seen last. Newest first.
with live as (
    select worker from {schema}.live_workers
    where worker in (select worker from {schema}.policy_runs)
), counted as (
    select worker from live
    union all
    (select worker from {schema}.policy_runs
     where not exists (select from live)
     order by until desc
     limit 1)
)
select run.policies, run.sources, exists (select from live) as live
from counted, lateral (
    select * from {schema}.policy_runs where worker = counted.worker order by since desc limit 1
) run
order by run.since desc;

-- name: policy_runs
select since, until, policies from {schema}.policy_runs order by since;
