-- hourly conversion
SELECT date_trunc('hour', ts) AS hour, count(*) FILTER (kind = 'buy') / count(*) AS rate, sum(amount) FROM events
GROUP BY hour
ORDER BY hour;

-- big spenders
SELECT u.email, u.plan, s.spent FROM users u
JOIN (SELECT user_id, sum(total) AS spent FROM orders GROUP BY user_id HAVING count(*) >= 5) s USING (user_id)
ORDER BY s.spent DESC, u.email LIMIT 500;

-- duplicate clicks
SELECT visit_id, url, count(*) AS times FROM events GROUP BY ALL HAVING times > 1;

-- next page
SELECT event_id, kind, lead(url) OVER (PARTITION BY visit_id ORDER BY ts, event_id) AS next FROM events
WHERE ts >= '2026-03-21';

-- days between orders
SELECT status, avg(gap), count(gap) FROM (
    SELECT status, date_diff('day', lag(placed_at) OVER (PARTITION BY user_id ORDER BY placed_at, order_id), placed_at) AS gap
    FROM orders
) GROUP BY status;

-- rollup of sales
SELECT department, title, sum(amount), count(DISTINCT country) FROM events JOIN products USING (product_id)
WHERE kind = 'buy' GROUP BY ROLLUP (department, title);

-- weighted price
SELECT symbol, ts::DATE AS day, sum(price * shares) / sum(shares), stddev(price) FROM trades GROUP BY ALL;

-- drawdown
SELECT symbol, max(peak - price) FROM (
    SELECT symbol, price, max(price) OVER (PARTITION BY symbol ORDER BY ts ROWS UNBOUNDED PRECEDING) AS peak FROM trades
) GROUP BY symbol;

-- effective spread
SELECT symbol, avg(abs(price - (bid + ask) / 2)), count(bid) FROM trades ASOF LEFT JOIN quotes USING (symbol, ts)
GROUP BY symbol;

-- merged tape
SELECT ts, symbol, price FROM trades UNION ALL SELECT ts, symbol, bid FROM quotes
ORDER BY ts;

-- a middle page
SELECT order_id, user_id, total FROM orders
ORDER BY total DESC, order_id LIMIT 200 OFFSET 20000;

-- export one day
SELECT event_id, ts, upper(country) AS country, replace(url, 'https://', '') AS page, visit_id FROM events
WHERE ts::DATE = '2026-03-15';

-- users of both
SELECT user_id FROM events WHERE country = 'AA' INTERSECT SELECT user_id FROM orders WHERE status = 'returned';

-- orders of teams
SELECT * FROM orders WHERE user_id IN (SELECT user_id FROM users WHERE plan = 'team' AND joined > '2025-01-01');

-- clicks against orders
SELECT user_id, clicks, spent FROM (SELECT user_id, count(*) AS clicks FROM events GROUP BY ALL)
FULL JOIN (SELECT user_id, sum(total) AS spent FROM orders GROUP BY ALL) USING (user_id);

-- latency histogram
SELECT (latency // 10)::INTEGER AS bucket, count(*), sum(count(*)) OVER (ORDER BY bucket) AS below FROM events
GROUP BY bucket;

-- median by user
SELECT user_id, median(latency), max(product_id) FROM events GROUP BY user_id;

-- baskets
SELECT user_id, list_sort(list(DISTINCT product_id)) AS products FROM events WHERE kind = 'add' GROUP BY user_id;

-- percentile of each order
SELECT order_id, status, percent_rank() OVER (PARTITION BY status ORDER BY total) FROM orders;

-- bought within an hour
SELECT o.status, count(*), count(DISTINCT o.order_id) FROM orders o
JOIN events e ON e.user_id = o.user_id AND e.ts BETWEEN o.placed_at - INTERVAL 1 HOUR AND o.placed_at
WHERE o.total > 400 AND e.kind = 'buy' GROUP BY ALL;
