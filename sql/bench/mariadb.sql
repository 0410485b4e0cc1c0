-- The transactions table in MariaDB, with no index.
CREATE DATABASE bench;
USE bench;
CREATE TABLE transactions (id integer, day date, var2 integer, var3 integer, var4 integer);
INSERT INTO transactions
SELECT 1 + FLOOR(RAND(5) * 100000), DATE '2020-01-01' + INTERVAL seq % 1461 DAY, seq % 97, seq % 1009, seq
FROM seq_1_to_{rows};
ANALYZE TABLE transactions;
