-- SQLite. Each event is entered once for every place in which it was seen.

-- name: create
pragma journal_mode = off;
pragma synchronous = off;
pragma cache_size = -16000;
pragma temp_store = file;
create table seen (
    name   blob not null,    -- what there may be only one of
    side   integer not null, -- 0 the ledger, 1 the outbox, 2 the topics
    digest blob not null,
    place  text              -- topic, partition and offset
);

-- name: enter
insert into seen values (?, ?, ?, ?);

-- name: unreconciled
-- All is well if the ledger and the topics each have it once, or it still waits in the outbox.
select name,
       group_concat(case when side = 0 then hex(digest) end, ' '),
       group_concat(case when side = 1 then hex(digest) end, ' '),
       group_concat(case when side = 2 then hex(digest) || '@' || place end, ' ')
from seen
group by name
having min(digest) <> max(digest) or sum(side = 0) <> 1 or sum(side = 1) > 1 or sum(side = 2) > 1
    or sum(side > 0) = 0;
