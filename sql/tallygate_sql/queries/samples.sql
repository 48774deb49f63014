-- name: add_document
insert into {schema}.source_rows (document_id, row_id, description, amount, unit)
select $1, given.*, $5 from unnest($2::text[], $3::text[], $4::text[]::numeric[]) as given;
