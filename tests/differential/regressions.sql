-- The type of round() changed when the cast of its second argument was folded.
SELECT a.k FROM t0 a JOIN (SELECT round(avg(m), 2) AS m FROM t1 b GROUP BY k) g ON a.k = g.m;
-- EXCEPT ALL and INTERSECT ALL did not count copies.
SELECT k FROM t2 a EXCEPT ALL SELECT k FROM t0 b;
SELECT s FROM t2 a INTERSECT ALL SELECT s FROM t1 b;
-- A null-safe join lost its meaning beside another join.
SELECT a.k FROM t0 a JOIN t0 b ON a.b IS NOT DISTINCT FROM b.b JOIN t0 c ON a.k = c.k;
-- Two columns of one name in a correlated subquery became one.
SELECT a.k FROM t2 a WHERE EXISTS (SELECT 1 FROM t0 b JOIN t1 c ON b.s = c.s WHERE a.k = b.k + 0 * c.b AND a.b <> c.k);
-- A column and its cast had one name.
SELECT m, CAST(m AS integer), sum(k), sum(CAST(k AS bigint)) FROM t1 a GROUP BY m, CAST(m AS integer);
-- The column of a subquery under OR was found twice.
SELECT a.k FROM t0 a WHERE a.s IS NOT NULL AND (a.k IN (SELECT DISTINCT b.k AS c0 FROM t0 b JOIN t0 c ON b.k = c.k WHERE b.s IS NULL) OR a.k IS NULL);
-- `k = 1 AND 1 = k` was taken for a contradiction.
SELECT g.k FROM (SELECT b.k FROM t0 a JOIN t0 b ON a.d = b.d WHERE a.s = (SELECT min(s) FROM t0 c) GROUP BY b.k) g RIGHT JOIN t0 e ON g.k = e.k AND 1 = e.k;
-- A count from the source was taken for nullable.
SELECT count(*) FROM t0 a GROUP BY s UNION SELECT count(*) FROM t0 b JOIN t1 c ON b.d = c.d;
-- A false condition was moved below an aggregate without groups, and left its row.
SELECT a.k, g.n FROM t0 a LEFT JOIN (SELECT count(*) AS n FROM t1 b) g ON 1 = 2;
-- A projection was moved below a filter that had one of its own.
SELECT b.b, b.c, a.m * b.m FROM t0 a FULL JOIN t0 b ON a.d = b.d AND a.s IS NULL WHERE coalesce(a.c, 'a') || 'a' = 'aa';
-- MariaDB's cache of subqueries took text that differs in case for the same.
SELECT b.k FROM t1 a JOIN t0 b ON a.k = b.k WHERE NOT EXISTS (SELECT c.k FROM t0 c WHERE a.s = c.s);
-- A subquery saw a column of a UNION in the type of its first part.
SELECT u.k FROM (SELECT a.k FROM t0 a UNION ALL SELECT b.b FROM t1 b) u WHERE EXISTS (SELECT c.k FROM t2 c WHERE u.k = c.k);
SELECT u.k FROM (SELECT a.k FROM t0 a UNION ALL SELECT b.m FROM t1 b) u WHERE NOT EXISTS (SELECT c.k FROM t2 c WHERE c.k = u.k);
-- Two lists were joined as if NULL were a value.
SELECT a.d FROM t2 a WHERE NOT (a.d IN (DATE '2024-03-01', DATE '2024-03-01', NULL) OR a.d NOT IN (DATE '2024-02-29'));
-- A cast took the name of the column that ORDER BY reads.
SELECT a.k FROM t0 a JOIN t0 b ON a.k = b.k WHERE a.k > 0 ORDER BY 1 LIMIT 3;
-- Two lists were joined as if their column were never NULL, and as if members that are spelled differently had to differ.
SELECT a.k, a.k IN (1, 2, 3, 4) AND a.k IN (5, 6, 7, 8), (a.k = 1 OR a.k = 2) AND (a.k = 3 OR a.k = 4) FROM t0 a;
SELECT a.k FROM t0 a WHERE a.k NOT IN (1, 2, 3, 4) OR a.k NOT IN (5, 6, 7, 8);
SELECT a.k FROM t0 a WHERE a.b IN (a.k, a.b, 7, 8) AND a.b IN (0, 1, 2, 3);
SELECT a.k FROM t0 a WHERE a.k IN (a.k, 7, 8, 9) AND a.k NOT IN (0, 1, 2, 3);
SELECT a.k FROM (SELECT * FROM t0 b WHERE b.k IN (b.k, 7, 8, 9)) a WHERE a.k IN (0, 1, 2, 3);
SELECT a.k, NOT ((a.k <> 1 AND a.k <> 2) OR (a.k <> 3 AND a.k <> 4)), a.k IN (1, 2, 3, 4) AND a.k NOT IN (1, 2, 3, 4, 5) FROM t1 a;
SELECT a.k IN (1, 2, 3, 4) AND a.k IN (5, 6, 7, 8), count(*) FROM t0 a GROUP BY a.k IN (1, 2, 3, 4) AND a.k IN (5, 6, 7, 8);
-- A key of a join was lost once it had been folded to a constant.
SELECT a.k FROM t0 a JOIN t0 b ON a.d = b.d AND CAST((CAST(NULL AS boolean) OR ((a.k NOT IN (1, 1, nullif(1, 1)) AND a.k = 1) AND a.k = 1)) AS integer) = b.k;
-- The result of a window was taken for ordered.
SELECT a.b, a.k FROM t0 a WHERE a.k <> 1 INTERSECT ALL SELECT c.k, max(c.k) OVER (PARTITION BY c.k) FROM t0 c JOIN t0 d ON coalesce(c.k, 1) = d.k;
-- Copies were counted by keys that were constant and equal.
SELECT a.k, a.k, CASE WHEN a.k = 1 THEN a.b ELSE a.k END FROM t0 a JOIN (SELECT b.k FROM t0 b WHERE b.k = 1) c ON a.k = c.k EXCEPT ALL SELECT d.k, d.k, d.k FROM t0 d;
-- A subquery with no row was taken for never NULL, as its column was.
SELECT a.k, (SELECT count(b.k) FROM t0 b HAVING count(*) > 99), (SELECT count(*) FROM t1 c LIMIT 0) IS NULL FROM t0 a;
-- The subject of NOT IN was folded to NULL, and then no longer made the answer unknown.
SELECT a.k FROM t0 a WHERE CAST(NOT (NOT (a.k = nullif(1, 1))) AS integer) NOT IN (SELECT b.k FROM t0 b);
-- The order of a LATERAL UNION was planned and then not recognized.
SELECT a.k FROM t0 a JOIN LATERAL (SELECT b.k AS c0, b.s AS c1, b.k AS c2 FROM t0 b JOIN t0 c ON b.k = c.k WHERE b.k = 1 AND a.k = b.k UNION ALL SELECT d.k, d.s, d.k FROM t0 d WHERE a.k = d.k ORDER BY 1, 2, 3 LIMIT 3) e ON a.k = e.c0;
-- Two rules made up the same name for a column.
SELECT a.k FROM t0 a WHERE EXISTS (SELECT 1 FROM t0 b WHERE b.k IN (SELECT count(*) FROM t0 c WHERE b.k = c.k) AND a.k = b.k);
-- Copies were counted across outer values that only one side of INTERSECT ALL reads.
SELECT a.k, a.s FROM t1 a WHERE a.k = ALL (SELECT b.m * b.m FROM t0 b WHERE b.k >= 1 AND a.s LIKE '%' INTERSECT ALL SELECT c.m FROM t0 c WHERE a.k = c.k);
-- A key of one side of a join was taken for a key of its groups.
SELECT count(DISTINCT b.m) FROM (SELECT DISTINCT a.k FROM t0 a) c JOIN t2 b ON c.k = b.m GROUP BY b.d, c.k;
-- From an equality or a constant, an order was planned for a window and then not found.
SELECT lag(a.k) OVER (PARTITION BY a.s ORDER BY a.k) FROM t0 a WHERE a.s = a.s || '';
SELECT a.k FROM t0 a WHERE a.x = (SELECT 1e0 FROM (SELECT b.k, b.s, max(b.k) OVER (ORDER BY b.k) FROM t0 b WHERE coalesce(b.k, 1) = 1 AND b.k IS NULL) c JOIN t0 d ON c.s = d.s AND c.k = 1 WHERE a.x = 1 ORDER BY 1 LIMIT 1);
-- In a window's argument, a subquery with a LATERAL table was taken for correlated.
SELECT max((SELECT count(*) FROM t0 b JOIN LATERAL (SELECT c.s FROM t0 c WHERE b.k = c.k LIMIT 30) d ON b.s = d.s)) OVER (ORDER BY a.k) FROM t0 a;
-- A running max, whose NULLs come first, was taken for sorted.
SELECT max(nullif(a.k, (SELECT min(b.k) FROM t0 b))) OVER (ORDER BY a.k) FROM t0 a ORDER BY 1 LIMIT 1;
