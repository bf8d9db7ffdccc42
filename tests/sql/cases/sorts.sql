## keys past a double's precision keep their order
CREATE TABLE big AS SELECT 4611686018427388903 + n AS k FROM range(4) AS s(n);
SELECT k - 4611686018427388903, rank() OVER (ORDER BY k) FROM big ORDER BY k;
-- => [(0, 1), (1, 2), (2, 3), (3, 4)]
SELECT k FROM big ORDER BY make_timestamp_ns(k) DESC;
SELECT k FROM big ORDER BY CAST(k AS DECIMAL(38, 0)) + 10000000000000000000000000000000000000 DESC;
SELECT CAST(k AS HUGEINT) * 36000000000000000000 AS wide FROM big ORDER BY wide DESC;

## some files hold only NULL keys
CREATE TABLE t AS FROM (VALUES (0, NULL, 7), (0, NULL, NULL), (1, 40, NULL), (1, 40, 2), (2, -6, 9)) AS v(part, a, b);
SELECT a, b FROM t ORDER BY a NULLS FIRST, b DESC NULLS LAST;
-- => [(None, 7), (None, None), (-6, 9), (40, 2), (40, None)]
SELECT b FROM t WHERE part = 0 ORDER BY a, b;
-- => [(7,), (None,)]
SELECT a FROM t WHERE part = 0 ORDER BY a;
SELECT a FROM t WHERE part * b = 5 ORDER BY a;

## NaN and NULL at both ends, in both directions
CREATE TABLE t AS SELECT CAST(unnest(['2.5', NULL, 'nan', '-inf', 'inf', '-8']) AS DOUBLE) AS x;
SELECT x FROM t ORDER BY x DESC NULLS LAST;
-- => [(nan,), (inf,), (2.5,), (-8.0,), (-inf,), (None,)]
SELECT x FROM t ORDER BY x DESC NULLS FIRST;
SELECT x FROM t ORDER BY x NULLS FIRST;
SELECT x FROM t ORDER BY x NULLS LAST;
SELECT x FROM t WHERE x > 5 ORDER BY x;

## an ENUM sorts by its members, not its text
CREATE TABLE t AS SELECT unnest(['large', 'small', 'medium', 'small']) AS size;
SELECT size FROM t ORDER BY CAST(size AS ENUM('small', 'medium', 'large'));
-- => [('small',), ('small',), ('medium',), ('large',)]
SELECT max(e), min([e]) FROM (SELECT CAST(size AS ENUM('small', 'medium', 'large')) AS e FROM t);
SELECT CAST(size AS ENUM('small', 'medium', 'large')) AS e, count(*) FROM t GROUP BY e ORDER BY e DESC;

## OFFSET counts through the ranges in order
CREATE TABLE t AS SELECT n * 7 % 20 AS k FROM range(20) AS s(n);
SELECT k FROM (FROM t ORDER BY k OFFSET 17) ORDER BY k;
-- => [(17,), (18,), (19,)]
SELECT k FROM t WHERE k > 2 ORDER BY k LIMIT 3 OFFSET 4;
-- => [(7,), (8,), (9,)]
SELECT k FROM t ORDER BY k DESC LIMIT 50000 OFFSET 2;
SELECT list(k) FROM (FROM t LIMIT 5 OFFSET 6);
SELECT list(k) FROM (FROM t OFFSET 6);
SELECT count(*) FROM (FROM t LIMIT 20000 OFFSET 3);
SELECT k FROM t ORDER BY k LIMIT 25%;
-- serial: percent
SELECT k FROM t ORDER BY k LIMIT (SELECT count(*) // 5 FROM t);
-- serial: whole query

## slices that start inside a byte
CREATE TABLE t AS SELECT n AS k, if(n % 4 = 0, NULL, n % 3 = 0) AS flag, [n, -n] AS pair, {'z': nullif(n, 5)} AS box
    FROM range(12) AS s(n);
FROM t ORDER BY k LIMIT 4 OFFSET 3;
-- => [(3, True, [3, -3], {'z': 3}), (4, None, [4, -4], {'z': 4}), (5, False, [5, -5], {'z': None}), (6, True, [6, -6], {'z': 6})]
FROM t ORDER BY k DESC OFFSET 3;

## keys that DuckDB must encode
CREATE TABLE t AS SELECT n, n * 5 % 7 AS m, ['b', 'A', 'é', 'a', 'B', NULL, 'E'][n % 7 + 1] AS word FROM range(14) AS s(n);
SELECT n FROM t ORDER BY word COLLATE nocase, n;
SELECT n FROM t ORDER BY word COLLATE de DESC, n;
SELECT n FROM t ORDER BY [nullif(m, 3), n] DESC;
SELECT n FROM t ORDER BY if(m = 2, NULL, {'a': nullif(m, 4), 'b': word}) DESC NULLS FIRST, n;
SELECT n FROM t ORDER BY to_days(CAST(m * 15 AS INTEGER)) - to_months(CAST(n % 3 AS INTEGER)), n;
SELECT n FROM t ORDER BY CAST(md5(CAST(n AS VARCHAR)) AS UUID);
SELECT n FROM t ORDER BY CAST('10:00:00+0' || m AS TIMETZ), n;
SELECT n FROM t ORDER BY CAST(m AS BIT), -n;

## values that Arrow would change cross an exchange whole
CREATE TABLE t AS SELECT n FROM range(6) AS s(n);
SELECT CAST(COLUMNS(*) AS VARCHAR) FROM (
    SELECT CAST('10:00:00+0' || n AS TIMETZ) AS a, CAST(n AS BIT) AS b, to_hours(3000000 + n) AS c,
        [{'at': CAST('01:02:03-0' || n AS TIMETZ)}] AS d, MAP {n: to_days(CAST(n AS INTEGER))} AS e, (n, 'x') AS f,
        CAST(n AS UHUGEINT) + 340282366920938463463374607431768211440 AS g, CAST(n AS BIGNUM) AS h,
        CAST(union_value(i := n) AS UNION(i BIGINT, s VARCHAR)) AS i, to_json([n]) AS k, NULL AS l
    FROM t ORDER BY n DESC OFFSET 1);
SELECT n, n, 'a' || chr(0) || n AS "odd ""name""", to_days(CAST(n AS INTEGER)), CAST(n AS HUGEINT), NULL FROM t ORDER BY n DESC;

## names like the planner's own, the largest limit, and a type that cannot be shuffled
CREATE TABLE t AS SELECT n, {'c1_': n, 'c99_': 1} AS s FROM range(12) AS s(n);
SELECT s, {'c98_': n}, list_transform([1], lambda c1_: c1_ + n), list_transform([1], lambda C2_: C2_ + n) FROM t ORDER BY n;
SELECT n FROM t LIMIT 4611686018427387904 OFFSET 4611686018427387904;
SELECT v::VARCHAR FROM (SELECT n::VARIANT AS v FROM t ORDER BY n LIMIT 2);
-- serial: VARIANT
