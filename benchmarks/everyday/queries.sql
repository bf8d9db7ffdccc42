-- file summary
SELECT count(*), min(ts), max(ts) FROM events;

-- half the rows
SELECT event_id, ts, user_id, url, amount FROM events WHERE latency > 125;

-- one visit
SELECT * FROM events WHERE visit_id = md5('visit7')::UUID;

-- text search
SELECT country, count(*) FROM events WHERE url LIKE '%/search/%a1%' GROUP BY country;

-- parse urls
SELECT split_part(url, '/', 4) AS section, regexp_extract(url, 'src=(\d+)', 1) AS source, count(*), avg(latency)
FROM events GROUP BY ALL;

-- daily totals
SELECT ts::DATE AS day, country, kind, count(*), sum(amount), avg(latency) FROM events GROUP BY ALL;

-- totals by user
SELECT user_id, count(*), sum(amount), min(ts), max(ts) FROM events GROUP BY user_id;

-- totals by visit
SELECT visit_id, count(*), date_diff('second', min(ts), max(ts)) AS seconds, sum(amount) FROM events GROUP BY visit_id;

-- top pages
SELECT url, count(*) AS hits FROM events GROUP BY url
ORDER BY hits DESC, url LIMIT 100;

-- distinct visits
SELECT count(DISTINCT visit_id) FROM events;

-- daily active users
SELECT ts::DATE AS day, count(DISTINCT user_id), count(*) FROM events GROUP BY day;

-- distinct pairs
SELECT DISTINCT user_id, product_id FROM events WHERE kind <> 'view';

-- quantiles by kind
SELECT kind, median(latency), quantile_cont(latency, 0.95), quantile_cont(latency, 0.99) FROM events GROUP BY kind;

-- minute bars
SELECT symbol, time_bucket(INTERVAL 1 MINUTE, ts) AS minute, arg_min(price, ts), max(price), min(price),
    arg_max(price, ts), sum(shares)
FROM trades GROUP BY ALL;

-- cube
SELECT country, kind, dayofweek(ts) AS weekday, count(*), sum(amount) FROM events GROUP BY CUBE (country, kind, weekday);

-- pivot
PIVOT (SELECT user_id, kind, amount FROM events) ON kind IN ('view', 'click', 'add', 'buy') USING sum(amount);

-- paths
SELECT visit_id, string_agg(kind, '>' ORDER BY event_id) FROM events WHERE ts < '2026-03-09' GROUP BY visit_id;

-- latest row
SELECT * FROM events QUALIFY row_number() OVER (PARTITION BY user_id ORDER BY ts DESC, event_id) = 1;

-- first order
SELECT DISTINCT ON (user_id) * FROM orders
ORDER BY user_id, placed_at, order_id;

-- top three by product
SELECT product_id, event_id, user_id, amount FROM events WHERE amount IS NOT NULL
QUALIFY rank() OVER (PARTITION BY product_id ORDER BY amount DESC) <= 3;

-- slowest events
SELECT * FROM events
ORDER BY latency DESC, event_id LIMIT 1000;

-- wide sort by a double
SELECT * FROM events
ORDER BY latency, event_id;

-- wide sort by three keys
SELECT * FROM events
ORDER BY country, user_id, event_id;

-- sort by a UUID
SELECT * FROM orders
ORDER BY order_id;

-- already sorted
SELECT * FROM trades
ORDER BY ts;

-- sessions
WITH gaps AS (
    SELECT user_id, ts, event_id, amount,
        ts - lag(ts) OVER (PARTITION BY user_id ORDER BY ts, event_id) > INTERVAL 30 MINUTE AS fresh
    FROM events
), numbered AS (
    SELECT *, count(*) FILTER (fresh) OVER (PARTITION BY user_id ORDER BY ts, event_id) AS session FROM gaps
)
SELECT user_id, session, min(ts), count(*), sum(amount) FROM numbered GROUP BY ALL;

-- running spend
SELECT order_id, user_id, placed_at, sum(total) OVER (PARTITION BY user_id ORDER BY placed_at) FROM orders;

-- moving average
SELECT trade_id, symbol, avg(price) OVER (PARTITION BY symbol ORDER BY ts RANGE INTERVAL 5 MINUTE PRECEDING) FROM trades;

-- share of total
SELECT event_id, country, latency / sum(latency) OVER (PARTITION BY country) FROM events;

-- deciles
SELECT decile, count(*), sum(total) FROM (SELECT total, ntile(10) OVER (ORDER BY total) AS decile FROM orders)
GROUP BY decile;

-- running distinct
SELECT order_id, count(DISTINCT user_id) OVER (ORDER BY placed_at) FROM orders;

-- trades and quotes
SELECT t.trade_id, t.symbol, t.price, q.bid, q.ask FROM trades t ASOF JOIN quotes q USING (symbol, ts);

-- events in outages
SELECT outage_id, count(*), avg(latency) FROM events JOIN outages ON ts >= began AND ts < ended GROUP BY outage_id;

-- star join
SELECT department, plan, count(*), sum(amount) FROM events JOIN products USING (product_id) JOIN users USING (user_id)
GROUP BY ALL;

-- enrich rows
SELECT o.*, u.email, u.plan FROM orders o LEFT JOIN users u USING (user_id);

-- join on a UUID
SELECT status, kind, count(*), sum(total) FROM events JOIN orders USING (visit_id) GROUP BY ALL;

-- funnel by self join
SELECT a.country, count(*) FROM events a JOIN events b ON a.visit_id = b.visit_id AND a.ts < b.ts
WHERE a.kind = 'add' AND b.kind = 'buy' GROUP BY ALL;

-- users who never bought
SELECT user_id, email FROM users u WHERE NOT EXISTS (FROM events e WHERE e.user_id = u.user_id AND kind = 'buy');

-- visits without orders
SELECT visit_id FROM events EXCEPT SELECT visit_id FROM orders;

-- above own average
SELECT order_id, total FROM orders o WHERE total > 2 * (SELECT avg(total) FROM orders i WHERE i.user_id = o.user_id);

-- retention
WITH firsts AS (SELECT user_id, min(ts)::DATE AS cohort FROM events GROUP BY user_id)
SELECT cohort, ts::DATE - cohort AS age, count(DISTINCT user_id) FROM events JOIN firsts USING (user_id) GROUP BY ALL;

-- one user's history
SELECT ts, kind, url, amount FROM events WHERE user_id = 'u-' || md5('12')[:12]
ORDER BY ts, url;

-- bounce rate
SELECT landing, count(*) FILTER (steps = 1), count(*) FROM (
    SELECT visit_id, arg_min(kind, event_id) AS landing, count(*) AS steps FROM events GROUP BY visit_id
) GROUP BY landing;
