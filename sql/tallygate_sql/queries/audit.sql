-- The ledger is read a stretch of request ids at a time: those after $1, up to and including $2.

-- name: audit_stretch
-- Where the stretch after $1 ends: at $2 requests or about $3 bytes. Null if no request is left.
select max(request_id)
from (
    select request_id, sum(size) over (order by request_id) - size as before
    from (
        select request_id,
               coalesce(octet_length(body), 0)
               + (select coalesce(sum(octet_length(evidence)), 0) from {schema}.decisions
                  where request_id = requests.request_id) as size
        from {schema}.requests
        where request_id > $1
        order by request_id
        limit $2
    ) next
) sized
where before < $3;

-- name: audit_requests
select request_id, request_hash, policy, document_id, body, erased_at
from {schema}.requests
where request_id > $1 and request_id <= $2;

-- name: audit_decisions
select request_id, attempt, type, reason, policy, pipeline_version, decided_at, event, evidence,
       recovered_at
from {schema}.decisions
where request_id > $1 and request_id <= $2
order by request_id, attempt, type <> 'held';

-- name: audit_holds
select request_id, attempt, reason, held_at, policy, document_id, pipeline_version, proposed_by
from {schema}.holds
where request_id > $1 and request_id <= $2;

-- name: audit_pending
select request_id, attempt from {schema}.pending where request_id > $1 and request_id <= $2;

-- name: audit_actions
select * from {schema}.actions where request_id > $1 and request_id <= $2 order by action_id;

-- name: audit_spent
select r.request_id, row_id
from {schema}.requests r,
     lateral (select row_id from {schema}.spent_rows s
              where s.document_id = r.document_id and s.policy = r.policy
                and s.request_id = r.request_id
              offset 0) spent -- one look-up for each request, whatever the statistics say
where r.request_id > $1 and r.request_id <= $2;

-- name: audit_refusals
select partition, "offset", payload_hash, event
from {schema}.refusals
where (partition, "offset", payload_hash) > ($1, $2, $3)
order by partition, "offset", payload_hash
limit $4;

-- name: audit_outbox
select position, event from {schema}.outbox where position > $1 order by position limit $2;

-- name: audit_latecomers
select event from {schema}.decisions where request_id = any($1::text[])
union all
select event from {schema}.refusals
where (partition, "offset") in (select * from unnest($2::integer[], $3::bigint[]));

-- name: audit_size
select coalesce(sum(decisions), 0)::bigint from {schema}.tallies;
