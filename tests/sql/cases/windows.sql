## equal floats with different bits are peers
CREATE TABLE t AS FROM (VALUES (1, 0.0::DOUBLE), (2, '-0.0'::DOUBLE), (3, 0), (4, 6), (5, 'nan'::DOUBLE), (6, -'nan'::DOUBLE)) AS v(id, x);
SELECT id, rank() OVER (ORDER BY x), dense_rank() OVER (ORDER BY x), sum(id) OVER (ORDER BY x) FROM t ORDER BY id;
-- => [(1, 1, 1, 6), (2, 1, 1, 6), (3, 1, 1, 6), (4, 4, 2, 10), (5, 5, 3, 21), (6, 5, 3, 21)]
SELECT id FROM t QUALIFY rank() OVER (ORDER BY x) = 1 ORDER BY id;
-- => [(1,), (2,), (3,)]

## equal floats with different bits share a partition
CREATE TABLE t AS FROM (VALUES (1, '-0.0'::DOUBLE), (2, 0), (3, 'nan'::DOUBLE), (4, -'nan'::DOUBLE), (5, NULL), (6, NULL)) AS v(id, x);
SELECT id, sum(id) OVER (PARTITION BY x) FROM t ORDER BY id;
-- => [(1, 3), (2, 3), (3, 7), (4, 7), (5, 11), (6, 11)]
SELECT sum(id) AS total FROM t GROUP BY x ORDER BY total;
SELECT count(*) FROM t AS a JOIN t AS b USING (x);

## a carry crosses ranges with no values
CREATE TABLE t AS FROM (VALUES (10, NULL), (20, 4), (50, NULL), (60, NULL), (90, -1)) AS v(k, v);
SELECT k, sum(v) OVER so_far, min(v) OVER so_far, count(v) OVER so_far FROM t WINDOW so_far AS (ORDER BY k) ORDER BY k;
-- => [(10, None, None, 0), (20, 4, 4, 1), (50, 4, 4, 1), (60, 4, 4, 1), (90, 3, -1, 2)]

## a halo spans many ranges
CREATE TABLE t AS SELECT n AS k, if(n = 1, 70, NULL) AS v FROM range(1, 7) AS s(n);
SELECT k, lag(k, 4) OVER (ORDER BY k), sum(k) OVER (ORDER BY k ROWS 3 PRECEDING), last_value(v IGNORE NULLS) OVER (ORDER BY k)
    FROM t ORDER BY k;
-- => [(1, None, 1, 70), (2, None, 3, 70), (3, None, 6, 70), (4, None, 10, 70), (5, 1, 14, 70), (6, 2, 18, 70)]

## a descending frame borrows larger keys
CREATE TABLE t AS SELECT unnest([30, 28, 27, 20, 19]) AS k;
SELECT k, sum(k) OVER (ORDER BY k DESC RANGE 2 PRECEDING) FROM t ORDER BY k DESC;
-- => [(30, 30), (28, 58), (27, 55), (20, 20), (19, 39)]

## an offset never reaches the NULL keys
CREATE TABLE t AS FROM (VALUES (-1, 1), (1, 2), (9, 4), (NULL, 8), (NULL, 16)) AS v(k, v);
SELECT v, sum(v) OVER (ORDER BY k NULLS LAST RANGE BETWEEN 2 PRECEDING AND 2 FOLLOWING) FROM t ORDER BY v;
-- => [(1, 3), (2, 3), (4, 4), (8, 24), (16, 24)]

## a halo saturates at the end of its type
CREATE TABLE t AS SELECT 9223372036854775790 + unnest([0, 5, 8]) AS k;
SELECT count(*) OVER (ORDER BY k RANGE BETWEEN CURRENT ROW AND 9 FOLLOWING) FROM t ORDER BY k;
-- => [(3,), (2,), (1,)]
SELECT count(*) OVER (ORDER BY k RANGE BETWEEN CURRENT ROW AND 99 FOLLOWING) FROM t;
-- error: Out of Range Error

## a huge value leaves no trace in a sliding sum
CREATE TABLE t AS SELECT unnest(range(1, 7)) AS k, CAST(unnest(['1e30', '3', '4', 'inf', '5', '6']) AS DOUBLE) AS v;
SELECT k, sum(v) OVER (ORDER BY k ROWS 1 PRECEDING) FROM t ORDER BY k;
-- => [(1, 1e+30), (2, 1e+30), (3, 7.0), (4, inf), (5, inf), (6, 11.0)]

## an ASOF match lies many ranges back
CREATE TABLE quotes AS FROM (VALUES ('ash', 1, 11), ('elm', 2, 22), ('elm', 55, 33)) AS v(tree, ts, price);
CREATE TABLE orders AS FROM (VALUES ('ash', 95), ('elm', 96), ('oak', 97)) AS v(tree, ts);
SELECT tree, price FROM orders ASOF LEFT JOIN quotes USING (tree, ts) ORDER BY tree;
-- => [('ash', 11), ('elm', 33), ('oak', None)]
