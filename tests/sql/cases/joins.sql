## keys of different types meet
CREATE TABLE a AS SELECT CAST(n AS INTEGER) AS k FROM range(-15, 15) AS s(n);
CREATE TABLE b AS SELECT n AS wide, CAST(n AS DOUBLE) AS floating, CAST(n AS DECIMAL(9, 2)) AS exact FROM range(-15, 15) AS s(n);
SELECT (SELECT count(*) FROM a JOIN b ON k = wide), (SELECT count(*) FROM a JOIN b ON k = floating),
    (SELECT count(*) FROM a JOIN b ON k = exact);
-- => [(30, 30, 30)]

## NOT IN sees a NULL, or an empty side, in any task
CREATE TABLE a AS SELECT unnest([3, 6, 9, NULL]) AS x;
CREATE TABLE b AS FROM (VALUES (0, 6), (1, NULL)) AS v(part, y);
SELECT count(*) FROM a WHERE x NOT IN (SELECT y FROM b);
-- => [(0,)]
SELECT count(*) FROM a WHERE x NOT IN (SELECT y FROM b WHERE part = 0);
-- => [(2,)]
SELECT count(*) FROM a WHERE x NOT IN (SELECT y FROM b WHERE part = 9);
-- => [(4,)]
SELECT x, x IN (SELECT y FROM b), (x, 0) IN (SELECT y, part FROM b), [x] IN (SELECT [y] FROM b), x > ALL (SELECT y FROM b) FROM a;
SELECT x, x IN (SELECT y FROM b WHERE part = x % 2), EXISTS (FROM b WHERE y = x), EXISTS (FROM b WHERE y < x) FROM a;

## an unmatched row of a small side comes out once
CREATE TABLE few AS SELECT unnest(['hit', 'miss']) AS k;
CREATE TABLE many AS FROM (VALUES (0, 'hit'), (1, 'other'), (2, 'other')) AS v(id, k);
SELECT few.k, id FROM few LEFT JOIN many USING (k) ORDER BY ALL;
-- => [('hit', 0), ('miss', None)]
FROM few FULL JOIN many USING (k);
FROM few RIGHT JOIN many USING (k);
FROM few SEMI JOIN many USING (k);
FROM few ANTI JOIN many USING (k);
FROM many ANTI JOIN few USING (k);

## conditions that are not equalities
CREATE TABLE a AS SELECT n AS x, nullif(n % 4, 0) AS k FROM range(12) AS s(n);
CREATE TABLE b AS SELECT n * 3 AS y, nullif(n % 3, 0) AS k FROM range(6) AS s(n);
FROM a, b;
FROM a JOIN b ON x < y;
FROM a LEFT JOIN b ON x + y = 7;
FROM a RIGHT JOIN b ON x BETWEEN y AND y + 1;
FROM a FULL JOIN b ON a.k = b.k AND x < y;
FROM a FULL JOIN b ON a.k IS NOT DISTINCT FROM b.k;
FROM a LEFT JOIN b ON a.k = b.k AND x > 5;
FROM a FULL JOIN b ON x > y + 9;
-- serial: FULL join
FROM a POSITIONAL JOIN b;
-- serial: positional

## subqueries and lateral joins
CREATE TABLE a AS SELECT n AS x, n % 4 AS k FROM range(12) AS s(n);
CREATE TABLE b AS SELECT n AS y, n % 3 AS k FROM range(6) AS s(n);
SELECT x, (SELECT k FROM b WHERE y = x), (SELECT sum(y) FROM b WHERE b.k = a.k AND y < x) FROM a;
SELECT x, (SELECT y FROM b WHERE b.k = a.k) FROM a;
-- error: More than one row
FROM a, unnest([x, -x]) AS u(item), LATERAL (SELECT max(y) FROM b WHERE y < item);
SELECT x, unnest(range(k)) + 1, unnest([{'p': x, 'q': k}], recursive := true) FROM a;
SELECT list_transform([x], lambda c1: c1 + k), x IS NULL, (x > 3) IS NOT NULL, x + 1 BETWEEN k AND 5, ')' || x IN ('(', ')1') FROM a;
WITH RECURSIVE up(n) AS (SELECT y FROM b WHERE k = 0 UNION SELECT x + 4 FROM up JOIN a ON x = n) FROM up;
-- serial: recursion

## set operations
CREATE TABLE a AS SELECT nullif(n % 5, 0) AS k, 'v' || n % 2 AS s FROM range(18) AS s(n);
CREATE TABLE b AS SELECT nullif(n % 3, 0) AS k, 'V' || n % 2 AS s FROM range(9) AS s(n);
FROM a UNION FROM b;
SELECT k FROM a INTERSECT SELECT k FROM b;
SELECT k FROM a INTERSECT ALL SELECT k FROM b;
SELECT k FROM a EXCEPT SELECT k FROM b;
SELECT k FROM a EXCEPT ALL SELECT k FROM b;
SELECT lower(s) FROM (SELECT s COLLATE nocase AS s FROM a INTERSECT SELECT s FROM b);
SELECT k FROM a UNION ALL SELECT 77 UNION ALL SELECT count(*) FROM b UNION ALL SELECT count(*) FROM a GROUP BY s;
SELECT count(*) FROM (FROM a UNION ALL FROM b);
SELECT u.k, count(*) FROM (FROM a UNION ALL FROM b) AS u JOIN b USING (k) GROUP BY ALL;
SELECT list(k) FROM ((SELECT k FROM a ORDER BY k) UNION ALL (SELECT k FROM b ORDER BY k DESC));

## a shared expression has one value
CREATE TABLE t AS SELECT n FROM range(12) AS s(n);
WITH drawn AS MATERIALIZED (SELECT n, random() AS r FROM t) SELECT count(*) FROM drawn AS a JOIN drawn AS b USING (n, r);
-- => [(12,)]
SELECT count(DISTINCT r) FROM t, (SELECT random() AS r FROM t WHERE n = 3);
-- => [(1,)]

## values that are equal but spelt differently
CREATE TABLE t AS SELECT CAST(n AS INTEGER) AS n, chr(CAST(97 + n AS INTEGER)) AS s FROM range(18) AS s(n);
SELECT count(*) FROM (SELECT to_months(n) FROM t INTERSECT SELECT to_days(30 * n) FROM t);
-- => [(18,)]
SELECT count(*) FROM (SELECT s COLLATE de.nocase, n::VARCHAR COLLATE posix FROM t INTERSECT SELECT upper(s), n::VARCHAR FROM t);
-- => [(18,)]
SELECT count(*) FROM (SELECT [s COLLATE nocase] FROM t INTERSECT SELECT [upper(s) COLLATE nocase] FROM t);
-- serial: nested strings

## a condition on a hot key tells zero from minus zero
CREATE TABLE t AS SELECT n, n // 1100 AS k, CAST(if(n % 2 = 0, '0', '-0') AS DOUBLE) AS zero FROM range(1200) AS s(n);
SELECT count(*) FROM t AS a SEMI JOIN t AS b ON a.k = b.k AND a.zero::VARCHAR || b.n = '0.07';
-- => [(550,)]

## a recursion that reads its earlier rounds
WITH RECURSIVE r(n) AS (SELECT 1 UNION SELECT n + 1 FROM recurring.r WHERE n < 4) FROM r;
-- serial: earlier rounds
