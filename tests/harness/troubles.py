"""A source that fails on chosen documents, or on all of them."""

SECRET = "Mrs Example's hearing aid"


def add_troubled_source(deployment, *, timeout_s=1, policies=("refunds",)):
    """It reads `source_rows`. A row of `troubles` names a document, or * for all, and a trouble."""
    schema = deployment.name
    deployment.sql("create table troubles (document_id text, trouble text)")
    deployment.sql(
        f"""create function checked(id text, amount numeric) returns numeric language plpgsql as $$
            declare
                found text := (select max(trouble) from {schema}.troubles
                               where document_id in (id, '*'));
            begin
                if found = 'raises' then
                    raise 'cannot price %', $text${SECRET}$text$;
                elsif found = 'hangs' then
                    perform pg_sleep(3600);
                end if;
                return amount;
            end $$"""
    )
    query = f"""select document_id, row_id, description,
                       {schema}.checked(document_id, amount) as amount, unit
                from {schema}.source_rows where document_id = any($1) order by position"""
    deployment.settings["sources"] = {"shop": {"query": query, "timeout_s": timeout_s}}
    for name in policies:
        deployment.settings["policies"][name] = deployment.settings["policies"][name] | {
            "source": "shop"
        }


def make_trouble(deployment, trouble, document_ids):
    deployment.sql("insert into troubles select unnest($1::text[]), $2", document_ids, trouble)
