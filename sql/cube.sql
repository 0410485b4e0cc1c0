-- A cube of 60 months, of which one changes: farjoin -f sql/cube.sql
-- sales may as well be a source's table, such as shop.sales.
CREATE OR REPLACE TABLE sales PARTITION BY (date_trunc('month', day)) AS
SELECT DATE '2020-01-01' + n % 1827 AS day, n % 7 AS product, n % 100 AS amount FROM generate_series(1, 100000) s(n);

CREATE OR REPLACE MATERIALIZED VIEW cube PARTITION BY (month) AS
SELECT month, product, sum(amount) AS total
FROM (SELECT date_trunc('month', day) AS month, product, amount FROM sales) GROUP BY month, ROLLUP (product);

UPDATE sales SET amount = amount + 1 WHERE day = '2022-06-15';
REFRESH MATERIALIZED VIEW cube PRUNE;

-- A query can name the months instead, as one of a log table would.
INSERT INTO sales VALUES ('2024-12-24', 1, 50);
REFRESH MATERIALIZED VIEW cube PRUNE USING (SELECT DATE '2024-12-01');

SELECT partitions_rebuilt, rows FROM system.refreshes ORDER BY id;
