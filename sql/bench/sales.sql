-- Sixty months of sales in the order of their days, and a log that names one month.
CREATE UNLOGGED TABLE {table} AS
SELECT DATE '2020-01-01' + ((n - 1)::bigint * 1827 / {rows})::integer AS day, n % 499 AS product, n % 20 AS store, (n % 10000 / 100.0)::numeric(9, 2) AS amount
FROM generate_series(1, {rows}) n;
CREATE INDEX ON {table} (day);
VACUUM (FREEZE, ANALYZE) {table};
DROP TABLE IF EXISTS {table}_log;
CREATE TABLE {table}_log AS SELECT DATE '2022-06-01' AS month;
