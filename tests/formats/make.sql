CREATE SCHEMA work;
CREATE TABLE work.fact PARTITION BY (n % 2) ORDER BY (day) AS
SELECT n, DATE '2024-01-01' + CAST(n % 30 AS int) AS day, 'row ' || n AS note FROM generate_series(1, 9990) g(n);
INSERT INTO work.fact SELECT n, DATE '2024-02-01', 'row ' || n FROM generate_series(9991, 10000) g(n);
DELETE FROM work.fact WHERE n % 5 = 0;
INSERT INTO work.fact VALUES (0, DATE '2024-01-01', NULL);
DELETE FROM work.fact WHERE n = 0;
CREATE VIEW named (word, odd) AS SELECT 'it''s', count(*) FROM work.fact WHERE n % 2 = 1;
CREATE MATERIALIZED VIEW totals PARTITION BY (odd) AS SELECT n % 2 AS odd, sum(n) AS total FROM work.fact GROUP BY 1;
REFRESH MATERIALIZED VIEW totals WHERE odd = 0;
ATTACH 'sqlite:${SHOP}' AS shop (READ_WRITE);
