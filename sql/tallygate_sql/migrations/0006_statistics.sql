-- No query searches these long texts. ANALYZE would sort them all the same, and keep samples of
-- customers' words where `erase` cannot reach.
alter table {schema}.requests alter body set statistics 0;
alter table {schema}.decisions alter event set statistics 0, alter evidence set statistics 0;
alter table {schema}.calls alter calls set statistics 0;
alter table {schema}.answers alter answer set statistics 0;
alter table {schema}.outbox alter event set statistics 0, alter key set statistics 0;
alter table {schema}.source_rows alter description set statistics 0;
