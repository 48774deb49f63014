-- name: recovery_own_numbering
-- A rollback does not take back the numbers drawn from a sequence, unless the transaction has
-- altered it first. This alteration changes nothing else.
alter sequence {schema}.outbox_position_seq increment by 1;
