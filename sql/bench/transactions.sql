-- A table in the shape of SAS's published example: ids from 1 to 100,000, a date, three integers and no index.
CREATE UNLOGGED TABLE {table} (id integer, day date, var2 integer, var3 integer, var4 integer);
SELECT setseed(0.5);
INSERT INTO {table}
SELECT 1 + floor(random() * 100000), DATE '2020-01-01' + n % 1461, n % 97, n % 1009, n
FROM (SELECT generate_series(1, {rows}) AS n) numbers;
VACUUM (FREEZE, ANALYZE) {table};
