-- The large table of the headline example. Run this in PostgreSQL: psql -f sql/headline-source.sql
CREATE TABLE trans AS
SELECT (n::bigint * 7919 % 100000 + 1)::integer AS id, DATE '2024-01-01' + n % 365 AS day, n % 7 AS var2, n % 11 AS var3, n AS var4
FROM generate_series(1, 10000000) n;
-- Only subscribe.sql needs this.
ALTER TABLE trans REPLICA IDENTITY FULL;
VACUUM ANALYZE trans;
