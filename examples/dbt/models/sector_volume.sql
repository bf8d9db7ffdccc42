{{ config(materialized='table') }}

select sector, day, sum(sum(volume)) over (partition by sector order by day)::bigint as volume_to_date
from {{ ref('daily_bars') }} join {{ ref('symbols') }} using (symbol)
group by sector, day
