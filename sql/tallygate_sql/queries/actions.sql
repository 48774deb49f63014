-- name: record_action
insert into {schema}.actions (operator, via, note, action, request_id, attempt, details)
values ($by.operator, $by.via, nullif($by.note, ''), $action, $request_id, $attempt, $details);

-- name: search_actions
select * from {schema}.actions
where ($request_id::text is null or request_id = $request_id)
  and ($operator::text is null or operator = $operator)
  and ($action::text is null or action = $action)
    and acted_at >= coalesce($since::timestamptz, '-infinity')
  and acted_at < coalesce($until::timestamptz, 'infinity')
    and action_id < $before
order by action_id desc
limit $limit;
