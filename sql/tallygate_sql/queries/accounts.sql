-- name: remove_operator
-- Their logins go with them.
delete from {schema}.operators where operator = $operator returning true;

-- name: add_operator
insert into {schema}.operators (operator, token_hash) values ($operator, $token_hash);

-- name: list_operators
select operator, added_at from {schema}.operators order by operator;

-- name: log_in
with expired as (
    delete from {schema}.logins where expires_at <= now()
)
insert into {schema}.logins (cookie_hash, operator, expires_at)
select $cookie_hash, operator, now() + $lasts::interval from {schema}.operators
where token_hash = $token_hash
returning operator;

-- name: logged_in
select operator from {schema}.logins where cookie_hash = $cookie_hash and expires_at > now();

-- name: log_out
delete from {schema}.logins where cookie_hash = $cookie_hash;
