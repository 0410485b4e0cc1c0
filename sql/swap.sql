-- Refreshes a table while others read it: farjoin --db mart -f sql/swap.sql
CREATE TABLE IF NOT EXISTS prices AS SELECT n AS product, 1.00 AS price FROM generate_series(1, 100000) s(n);

-- Readers of prices see none of this, however long it takes.
CREATE OR REPLACE TABLE prices_staged AS SELECT n AS product, 1.10 AS price FROM generate_series(1, 120000) s(n);

-- The swap moves no rows. The old ones are now in prices_staged, so swapping again undoes it.
ALTER TABLE prices SWAP WITH prices_staged;
SELECT count(*) AS products, max(price) AS price FROM prices;
DROP TABLE prices_staged;
