{{ config(materialized='incremental', incremental_strategy='merge', unique_key=['symbol', 'day'], sorted_by='day') }}

select symbol, ts::date as day, arg_min(price, ts) as open, arg_max(price, ts) as close, sum(size)::bigint as volume
from {{ ref('trades') }}
{% if is_incremental() %}
-- The last day may have been unfinished.
where ts >= (select max(day) from {{ this }})
{% endif %}
group by all
