-- Keys of every kind, where half of the rows share one value of hot. A wide table has a tenth of the rows, and 100 columns.
DROP TABLE IF EXISTS varied_{rows}, wide_{rows};
CREATE UNLOGGED TABLE varied_{rows} AS
SELECT n AS id, 'customer-' || md5(n::text) AS code, md5(n::text)::uuid AS token, n % 97 AS region, n / 97 AS place,
    CASE WHEN n % 2 = 0 THEN 0 ELSE n END AS hot, (n % 10000 / 100.0)::numeric(9, 2) AS amount
FROM generate_series(1, {rows}) n;
CREATE INDEX ON varied_{rows} (code);
CREATE INDEX ON varied_{rows} (token);
CREATE INDEX ON varied_{rows} (region, place);
SELECT format('CREATE UNLOGGED TABLE wide_{rows} AS SELECT %s FROM generate_series(1, {rows} / 10) n',
    string_agg(format('n + %1$s AS i%1$s, n / 7.0::float8 AS x%1$s, ''text '' || n AS s%1$s, DATE ''2020-01-01'' + n %% 999 AS d%1$s', c), ', '))
FROM generate_series(1, 25) c \gexec
VACUUM (FREEZE, ANALYZE) varied_{rows}, wide_{rows};
