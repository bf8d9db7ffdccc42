{% snapshot last_prices %}
{{ config(unique_key='symbol', strategy='timestamp', updated_at='ts') }}

select symbol, max(ts) as ts, arg_max(price, ts) as price from {{ ref('trades') }} group by symbol
{% endsnapshot %}
