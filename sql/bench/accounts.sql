-- Two unique columns in scattered order. Only the first has an index.
CREATE UNLOGGED TABLE {table} (id bigint NOT NULL, code bigint NOT NULL, opened date, balance integer);
INSERT INTO {table}
SELECT n, n * 7919 % {rows} + 1, DATE '2020-01-01' + CAST(n % 1461 AS integer), n % 100003
FROM (SELECT generate_series(1::bigint, {rows}) AS n) numbers;
ALTER TABLE {table} ADD PRIMARY KEY (id);
VACUUM (FREEZE, ANALYZE) {table};
