-- Made-up trades, one every ten seconds. A real project would say: from 's3://bucket/trades/*.parquet'
select
    range as id,
    timestamp '2026-01-05' + to_seconds(range * 10) as ts,
    ['ACME', 'BOLT', 'COIL'][range % 3 + 1] as symbol,
    cast(100 + range * 37 % 2003 / 100 as decimal(9, 2)) as price,
    1 + range % 90 as size
from range({{ var('hours') }} * 360)
