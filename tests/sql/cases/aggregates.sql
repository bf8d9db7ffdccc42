## no rows still give one row
CREATE TABLE t AS SELECT n AS v FROM range(6) AS s(n);
SELECT count(*), sum(a.v) FROM t AS a JOIN t AS b USING (v) WHERE a.v % 7 = 6;
-- => [(0, None)]
SELECT count(DISTINCT v), count(*), list(v), first(v), stddev(v), string_agg(v, '') FROM t WHERE v % 7 = 6;
SELECT v, count(*), count(DISTINCT v) FROM t WHERE v % 7 = 6 GROUP BY ROLLUP (v);
SELECT v, count(*) FROM t WHERE v % 7 = 6 GROUP BY ROLLUP (v);

## partial variances merge without cancellation
CREATE TABLE t AS SELECT CAST(70000000000 + unnest([NULL, 10, 14, 18]) AS DOUBLE) AS v;
SELECT var_samp(v), avg(v) FROM t;
-- => [(16.0, 70000000014.0)]

## every mergeable function, whole and in groups
CREATE TABLE t AS SELECT n, n % 3 AS g, nullif(n * 7 % 11, 0) AS i, n / 7 AS d, CAST(n AS DECIMAL(9, 2)) AS m, 'w' || n AS s,
    DATE '2024-01-01' + CAST(n AS INTEGER) AS day FROM range(24) AS s(n);
SELECT sum(i), sum(m), avg(m), avg(day), min(s), max([i]), count_if(i > 4), bool_and(i > 0), bit_xor(i), product(d + 1),
    stddev_pop(d), corr(d, i), regr_slope(d, i), skewness(i), kurtosis(d), arg_max(s, d), min_by(n, s), fsum(d),
    approx_count_distinct(i), avg(d) FILTER (i > 5), first(i), last(i), any_value(i), list(i), string_agg(s, '|') FROM t;
SELECT g, sum(i), avg(m), var_pop(d), covar_samp(d, i), arg_min(s, d), first(i), last(i), max(s) FILTER (i > 9) FROM t GROUP BY g;
SELECT g, median(d), quantile_disc(i, [0.1, 0.9]), histogram(i), list(s ORDER BY d DESC), max(n, 2), entropy(i) FROM t GROUP BY g;
SELECT g, list(n), first(n), last(n) FROM (FROM t ORDER BY n DESC) GROUP BY g;
SELECT first(n), last(n), string_agg(s) FROM (FROM t ORDER BY n DESC);
SELECT histogram(g), entropy(i), mode(g + n // 20) FROM t;
SELECT string_agg(s, ' ' ORDER BY d DESC), list(i ORDER BY d DESC), count(*) FROM t;
SELECT max(n, 3) FROM t;

## a zero keeps its sign through a partial
CREATE TABLE t AS SELECT n, n % 3 AS g, CAST(['-0.0', '0.0', '-1.5'][g + 1] AS DOUBLE) AS d FROM range(22) AS s(n);
SELECT first(d)::TEXT, last(d::FLOAT)::TEXT, arg_max(d, n, 3)::TEXT FROM t;
-- => [('-0.0', '-0.0', '[-0.0, -1.5, 0.0]')]
SELECT g, first(d)::TEXT, last(nullif(d, -1.5))::TEXT, arg_min(d, n, 2)::TEXT FROM t GROUP BY g;

## DISTINCT
CREATE TABLE t AS SELECT n, n % 3 AS g, nullif(n % 5, 0) AS a, n % 4 AS b, ['x', 'X', 'y'][n % 3 + 1] AS s FROM range(24) AS s(n);
SELECT DISTINCT g, a FROM t;
SELECT DISTINCT ON (g) g, n FROM t ORDER BY g, a DESC, n;
SELECT count(*) FROM (SELECT DISTINCT s COLLATE nocase FROM t);
SELECT count(DISTINCT s COLLATE nocase), lower(min(s COLLATE nocase)) FROM t;
SELECT count(DISTINCT a), sum(DISTINCT a) FILTER (g = 1), sum(n), count(*) FROM t;
SELECT count(DISTINCT a), avg(DISTINCT b), stddev(n) FROM t;
SELECT g, count(DISTINCT a), list(DISTINCT a ORDER BY a), max(n) FROM t GROUP BY g;
SELECT g, count(DISTINCT a), count(DISTINCT b), count(DISTINCT g) FROM t GROUP BY g;

## grouping sets tell their NULLs from the data's
CREATE TABLE t AS SELECT n, nullif(n % 3, 0) AS a, n % 2 AS b FROM range(18) AS s(n);
SELECT a, b, sum(n), sum(a) FROM t GROUP BY CUBE (a, b);
SELECT a, b + 1, grouping(a, b + 1), avg(n) FROM t GROUP BY ROLLUP (a, b + 1);
SELECT a, b, grouping(b, a), count(DISTINCT n % 4), median(n) FROM t GROUP BY GROUPING SETS ((a), (b), ());
SELECT a, count(*) FROM t GROUP BY GROUPING SETS ((a), (a), ());

## nothing shows under a NULL struct
CREATE TABLE t AS SELECT n AS id, if(n % 2 = 0, {'a': 7, 'validity': n > 2}, NULL) AS s FROM range(6) AS r(n);
SELECT id, s.validity, s IS NULL, {'x': 1} FROM t WHERE id = 1 OR s.a = 7 ORDER BY id;
-- => [(0, False, False, {'x': 1}), (1, None, True, {'x': 1}), (2, False, False, {'x': 1}), (4, True, False, {'x': 1})]
SELECT s.a, count(*) FROM t GROUP BY ALL ORDER BY ALL;
-- => [(7, 3), (None, 3)]

## lists of zeros differ by their length
CREATE TABLE t AS SELECT CAST(unnest(['[]', '[0]', '[0, 0]', '[0]', NULL, '[]']) AS INTEGER[]) AS l;
SELECT l, count(*) FROM t GROUP BY l ORDER BY l;
-- => [([], 2), ([0], 2), ([0, 0], 1), (None, 1)]

## exact quantiles of a whole table
CREATE TABLE t AS SELECT n * 37 % 100 AS i, nullif(n % 7, 0) / 3 AS d, CAST(n / 7 AS DECIMAL(9, 2)) AS m, 'w' || n AS s,
    DATE '2024-01-01' + CAST(n AS INTEGER) AS day FROM range(100) AS r(n);
SELECT median(i), quantile_disc(i, [0, 0.07, 0.55, 0.57, 1]), quantile_cont(i, [0.013, 0.5, 1]), quantile_disc(i, -0.3),
    quantile_cont(i, -0.123), count(*), avg(d) FROM t;
SELECT median(d), quantile_cont(m, 0.777), median(m), median(s), quantile_cont(day, 0.31), median(to_days(CAST(i AS INTEGER))) FROM t;
SELECT median(i) FILTER (i < 5), quantile_cont(d, [0.5]) FILTER (i < 0), percentile_disc(0.25) WITHIN GROUP (ORDER BY s DESC) FROM t;
SELECT quantile_disc(i, [0.55, 0.5500000001, 0.1::DOUBLE + 0.2::DOUBLE]) FROM t;
-- => [([54, 55, 29],)]
SELECT median(DISTINCT d), mad(i) FROM t;

## the top of a descending percentile
CREATE TABLE t AS SELECT n FROM range(24) AS s(n);
SELECT percentile_disc(0) WITHIN GROUP (ORDER BY n DESC), percentile_cont([0, 0.5]) WITHIN GROUP (ORDER BY n DESC) FROM t;
-- => [(23, [23.0, 11.5])]

## a pivot on many values
CREATE TABLE t AS SELECT n, n % 2 AS odd FROM range(24) AS s(n);
PIVOT t ON n USING count(*);
