-- name: register_pipelines
insert into {schema}.pipelines (pipeline_version, contents)
select * from unnest($pipelines.version::text[], $pipelines.contents::text[]) order by 1
on conflict do nothing;

-- name: pipeline_contents
select contents from {schema}.pipelines where pipeline_version = $version;

-- name: record_run
insert into {schema}.policy_runs (run_id, worker, policies, sources)
values ($run_id, $worker, $policies, $sources)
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
select run.*, exists (select from live) as live
from counted, lateral (
    select * from {schema}.policy_runs where worker = counted.worker order by since desc limit 1
) run
order by run.since desc;

-- name: policy_runs
select *, false as live from {schema}.policy_runs order by since;

-- name: policy_has_decisions
select exists (select from {schema}.decisions where policy = $policy);

-- name: paused_policies
select policy, paused_at, last.operator, last.note
from {schema}.paused_policies
left join lateral (
    select operator, note from {schema}.actions
    where request_id is null and action = 'pause' and details::json ->> 'policy' = policy
    order by action_id desc
    limit 1
) last on true
order by policy;

-- name: pause_policy
insert into {schema}.paused_policies (policy) values ($policy)
on conflict do nothing returning true;

-- name: outwait_accepts
-- Waits for each `decide` that read the table before the pause was committed.
do $$
begin
    set local lock_timeout = '2s';
    lock table {schema}.paused_policies in access exclusive mode;
exception when lock_not_available then
    null; -- A backup is reading the table, and two seconds were long enough for the others.
end
$$;

-- name: unpause_policy
delete from {schema}.paused_policies where policy = $policy returning paused_at;
