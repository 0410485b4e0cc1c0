-- A live copy of a PostgreSQL table: farjoin --db mart -f sql/subscribe.sql
-- It reads the table that headline-source.sql makes, in the database that the PG* variables name.
-- That server needs wal_level = logical.
ATTACH IF NOT EXISTS 'postgresql://' AS shop (READ_WRITE);
CREATE SUBSCRIPTION IF NOT EXISTS live FROM shop FOR TABLE trans;
SYNC SUBSCRIPTION live;

INSERT INTO shop.trans VALUES (0, '2025-01-01', 0, 0, 0);
SYNC SUBSCRIPTION live;
SELECT state, (SELECT day FROM live.trans WHERE id = 0) AS day FROM system.subscriptions;

-- Without this, the source keeps its log until the next SYNC.
DROP SUBSCRIPTION live;
