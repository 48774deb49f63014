-- Run as the migrator after every `tallygate migrate`. Safe to repeat.
-- No role here can delete a request, a decision, a spent row or an action, or change an event.

begin;
set local search_path = tallygate;

revoke all on all tables in schema tallygate
    from tallygate_worker, tallygate_operator, tallygate_loader;
grant usage on schema tallygate to tallygate_worker, tallygate_operator, tallygate_loader;
grant select on migrations to tallygate_worker, tallygate_operator, tallygate_loader;

-- The worker cannot close a hold, resume a policy or read a decision's evidence back.
grant select on source_rows to tallygate_worker;
grant insert on pipelines, calls, decisions, holds to tallygate_worker;
grant select (held_at) on holds to tallygate_worker;
grant select, insert on requests, refusals, spent_rows to tallygate_worker;
grant select, insert, update on offsets to tallygate_worker;
grant select, insert, update (until) on policy_runs to tallygate_worker;
grant select on live_workers to tallygate_worker, tallygate_operator;
grant select, update on batches, publisher to tallygate_worker;
grant select, insert, delete on outbox to tallygate_worker;
grant select, insert, update, delete on pending, answers, workers to tallygate_worker;
grant select, update (paused_at) on paused_policies to tallygate_worker; -- for its row lock

-- The operator cannot change an amount in the source, or the rules.
grant select on requests, pending, decisions, holds, spent_rows, refusals, offsets, paused_policies,
                actions, pipelines, policy_runs, calls, outbox, batches, workers, tallies,
                source_rows, request_states
    to tallygate_operator;
grant insert on actions, decisions, spent_rows, outbox to tallygate_operator;
grant insert, update, delete on pending, holds, paused_policies to tallygate_operator;
grant update (dismissed_at) on refusals to tallygate_operator;
grant select, insert, delete on operators, logins to tallygate_operator;
-- To erase text.
grant update (body, erased_at) on requests to tallygate_operator;
grant update (evidence) on decisions to tallygate_operator;
grant update (description) on source_rows to tallygate_operator;
grant delete on calls to tallygate_operator;
grant select (key), delete on answers to tallygate_operator;

-- The loader sees which documents are in use, and nothing of any request's text.
grant select, insert, delete on source_rows to tallygate_loader;
grant select on spent_rows to tallygate_loader;
grant select (request_id, document_id) on requests to tallygate_loader;
grant select (request_id, ready_at) on pending to tallygate_loader;
grant select (request_id), update (source_replaced) on holds to tallygate_loader;
grant execute on function lock_pending to tallygate_loader;

commit;
