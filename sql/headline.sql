-- The headline join three ways: farjoin -f sql/headline.sql
-- It reads the table that headline-source.sql makes, in the database that the PG* variables name.
ATTACH 'postgresql://' AS shop;
CREATE SCHEMA work;
CREATE TABLE work.customers AS SELECT n * 97 AS id FROM generate_series(1, 1000) s(n);

SET join_reduction = 'off';
CREATE TABLE work.unreduced AS
SELECT a.id, b.day, b.var2, b.var3, b.var4 FROM work.customers a LEFT JOIN shop.trans b ON a.id = b.id;

RESET join_reduction;
CREATE TABLE work.reduced AS
SELECT a.id, b.day, b.var2, b.var3, b.var4 FROM work.customers a LEFT JOIN shop.trans b ON a.id = b.id;

CREATE TABLE work.hinted AS
SELECT a.id, b.day, b.var2, b.var3, b.var4 FROM work.customers a LEFT JOIN shop.trans (dblargetable=yes) b ON a.id = b.id;

SELECT table_name, rows FROM system.tables WHERE table_name <> 'customers' ORDER BY table_name DESC;
SELECT purpose, keys, count(*) AS statements, sum(rows) AS rows, round(sum(elapsed_ms)) AS ms
FROM system.remote_queries GROUP BY purpose, keys ORDER BY purpose, keys;
