-- weekly revenue
SELECT date_trunc('week', placed_at) AS week, status, count(*), sum(total), max(total) FROM orders GROUP BY ALL
ORDER BY week, status;

-- slow pages
SELECT split_part(url, '?', 1) AS page, count(*) AS views, max(latency) FROM events WHERE latency > 600
GROUP BY page HAVING views >= 3;

-- new and returning
SELECT placed_at::DATE AS day, placed_at = earliest AS is_new, count(*), sum(total) FROM (
    SELECT *, min(placed_at) OVER (PARTITION BY user_id) AS earliest FROM orders
) GROUP BY ALL;

-- what follows what
SELECT before, kind, count(*) FROM (
    SELECT kind, lag(kind) OVER (PARTITION BY user_id ORDER BY ts, event_id) AS before FROM events
) GROUP BY ALL;

-- last week's purchases
SELECT e.event_id, e.ts, p.title, e.amount FROM events e JOIN products p USING (product_id)
WHERE e.kind = 'buy' AND e.ts >= '2026-03-24'
ORDER BY e.amount DESC NULLS LAST, e.event_id;

-- lifetime value by plan
SELECT plan, year(joined) AS cohort, count(DISTINCT u.user_id), sum(total) FROM users u LEFT JOIN orders USING (user_id)
GROUP BY ALL;

-- mail prefixes
SELECT left(email, 3) AS prefix, count(*), min(joined), count(DISTINCT plan) FROM users GROUP BY prefix;

-- abroad
SELECT home, country, count(*), sum(amount) FROM events JOIN users USING (user_id) WHERE home <> country GROUP BY ALL;

-- second order
SELECT user_id, order_id, placed_at, total FROM orders
QUALIFY row_number() OVER (PARTITION BY user_id ORDER BY placed_at, order_id) = 2;

-- cumulative revenue
SELECT order_id, placed_at, sum(total) OVER (ORDER BY placed_at, order_id) AS revenue FROM orders
WHERE status <> 'returned';

-- returns of the price
SELECT trade_id, price / lag(price) OVER (PARTITION BY symbol ORDER BY ts) AS change FROM trades;

-- volatility
SELECT trade_id, max(price) OVER w - min(price) OVER w AS swing FROM trades
WINDOW w AS (PARTITION BY symbol ORDER BY ts ROWS 50 PRECEDING);

-- closing quotes
SELECT symbol, ts::DATE AS day, arg_max(bid, ts), arg_max(ask, ts), avg(ask - bid) FROM quotes GROUP BY ALL;

-- outliers
SELECT event_id, product_id, latency FROM events
WHERE latency > (SELECT quantile_cont(latency, 0.999) FROM events);

-- bought together
SELECT a.product_id, b.product_id AS other, count(*) AS visits FROM events a JOIN events b USING (visit_id)
WHERE a.kind = 'add' AND b.kind = 'add' AND a.product_id < b.product_id GROUP BY ALL
ORDER BY visits DESC, a.product_id, other LIMIT 50;

-- lapsed users
SELECT user_id FROM events WHERE ts < '2026-03-08' EXCEPT SELECT user_id FROM events WHERE ts >= '2026-03-24';

-- data quality
SELECT count(*), count(amount), count(DISTINCT country), min(length(url)), max(length(url)), avg(latency) FROM events;

-- orders during outages
SELECT o.order_id, x.outage_id, o.total FROM orders o
JOIN outages x ON o.placed_at BETWEEN x.began AND x.ended + INTERVAL 2 SECOND;

-- block trades
SELECT symbol, ts, price, shares FROM trades WHERE shares * price > 90000 AND symbol LIKE 'S1%'
ORDER BY symbol, ts;

-- share of department
SELECT department, title, sold, rank() OVER (PARTITION BY department ORDER BY sold DESC) AS place,
    sold / sum(sold) OVER (PARTITION BY department)
FROM (SELECT department, title, sum(amount) AS sold FROM events JOIN products USING (product_id) GROUP BY ALL);
