-- What workers run. Operators take the rules from here, never from a file of their own. A worker
-- adds a row when it starts and at each reload, and moves `until` on with each heartbeat.
create table {schema}.policy_runs (
    run_id   uuid primary key,
    worker   uuid not null,
    since    timestamptz not null default now(),
    until    timestamptz not null default now(),
    policies text not null, -- JSON: each policy's pipeline_version
    sources  text not null -- JSON: each source's timeout_s, and whether it has a dsn of its own
) with (fillfactor = 50);
create index policy_runs_of_worker on {schema}.policy_runs (worker, since);

-- Earlier workers left no such record. The last that is known of each policy is the version under
-- which the gate last decided. An operator's decision, which follows a hold, says nothing of that.
insert into {schema}.policy_runs (run_id, worker, since, until, policies, sources)
select gen_random_uuid(), gen_random_uuid(), max(decided_at), max(decided_at),
       json_object_agg(policy, pipeline_version), '{}'
from (
    select distinct on (policy) policy, pipeline_version, decided_at, reason
    from {schema}.decisions d
    where pipeline_version in (select pipeline_version from {schema}.pipelines)
      and (type = 'held'
           or not exists (select from {schema}.decisions hold
                          where hold.request_id = d.request_id and hold.attempt = d.attempt
                            and hold.type = 'held'))
    order by policy, decided_at desc
) last
where reason is distinct from 'unknown_policy'
having count(*) > 0;

-- Workers beat at least once a second.
create view {schema}.live_workers as
select worker, wants, status from {schema}.workers where seen_at > now() - interval '5 seconds';

-- Why the request's last try was postponed.
alter table {schema}.pending add column waits_for text;

-- A request's state is the table that it is in. A sound ledger has one row here for each request.
create view {schema}.request_states as
select request_id, 'pending' as state, attempt from {schema}.pending
union all
select request_id, 'held', attempt from {schema}.holds
union all
select request_id, type, attempt from {schema}.decisions where type <> 'held';
