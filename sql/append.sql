-- Adds to a partitioned table at the cost of the new rows: farjoin --db mart -f sql/append.sql
CREATE TABLE IF NOT EXISTS visits PARTITION BY (city) ORDER BY (day) AS
SELECT 'city ' || n % 3 AS city, DATE '2024-01-01' + n % 365 AS day, n AS visitor FROM generate_series(1, 90000) s(n);

INSERT INTO visits
SELECT 'city ' || n % 4, DATE '2025-01-01', n FROM generate_series(1, 1000) s(n);

SELECT partition, rows FROM system.partitions WHERE table_name = 'visits' ORDER BY partition;
