-- Each `between` query reads the requests whose ids are from $first to $last, inclusive.

-- name: requests_between
select request_id, request_hash, policy, document_id, traceparent, received_at, erased_at, body
from {schema}.requests
where request_id between $first and $last;

-- name: decisions_between
select request_id, attempt, type, reason, policy, pipeline_version, decided_at, event, evidence,
       recovered_at
from {schema}.decisions
where request_id between $first and $last
order by request_id, attempt, type <> 'held';

-- name: holds_between
select request_id, attempt, reason, held_at, policy, document_id, pipeline_version, proposed_by
from {schema}.holds
where request_id between $first and $last;

-- name: states_between
select * from {schema}.request_states where request_id between $first and $last;

-- name: actions_between
select * from {schema}.actions where request_id between $first and $last order by action_id;

-- name: spent_between
select r.request_id, row_id
from {schema}.requests r,
     lateral (select row_id from {schema}.spent_rows s
              where s.document_id = r.document_id and s.policy = r.policy
                and s.request_id = r.request_id
              offset 0) spent -- one look-up for each request, whatever the statistics say
where r.request_id between $first and $last;

-- name: request_summaries
-- Of the requests $request_ids, and of those for the document $document_id.
select request_id, body is not null as has_text,
       (select reason from {schema}.holds where request_id = r.request_id),
       array(select (state, attempt) from {schema}.request_states
             where request_id = r.request_id) as states
from {schema}.requests r
where request_id = any($request_ids::text[]) or document_id = $document_id
order by request_id;
