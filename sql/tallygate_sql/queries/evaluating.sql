-- name: approved_cases
-- The next $4 approvals after action $3, under policy $1 and since $2. Erased requests are left
-- out, and so are those that were recovered without their evidence.
select a.action_id, a.request_id, r.body, d.event, d.evidence
from {schema}.actions a
join {schema}.requests r using (request_id)
join {schema}.decisions d using (request_id, attempt)
where a.action = 'approve' and a.withdrawn_at is null and a.acted_at >= $2 and a.action_id > $3
  and d.type = 'accepted' and d.evidence is not null
  and r.body is not null and ($1::text is null or r.policy = $1)
order by a.action_id
limit $4;
