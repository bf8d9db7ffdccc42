{# dbt's cross-database functions, where its default is not DuckDB's SQL. #}

{% macro cutline__current_timestamp() -%} now() {%- endmacro %}

{% macro cutline__snapshot_get_time() -%} timezone('UTC', now()) {%- endmacro %}

{% macro cutline__snapshot_string_as_time(timestamp) -%} cast({{ adapter.literal(timestamp | string) }} as timestamp) {%- endmacro %}

{% macro cutline__safe_cast(field, type) -%} try_cast({{ field }} as {{ type }}) {%- endmacro %}

{% macro cutline__date(year, month, day) -%} make_date({{ year }}, {{ month }}, {{ day }}) {%- endmacro %}

{# DuckDB cannot tell whether a bare string before `+ interval` is a date or a time of day. #}
{% macro cutline__dateadd(datepart, interval, from_date_or_timestamp) -%}
  {%- set bare = modules.re.fullmatch("'[^']*'", from_date_or_timestamp | trim) -%}
  ({{ 'timestamp ' if bare }}{{ from_date_or_timestamp }} + ({{ interval }}) * interval '1 {{ datepart }}')
{%- endmacro %}

{# dbt counts the Sundays that are crossed, and DuckDB whole weeks. #}
{% macro cutline__datediff(first_date, second_date, datepart) -%}
  {% if datepart | lower == 'week' -%}
    (date_diff('day', {{ cutline_sunday(first_date) }}, {{ cutline_sunday(second_date) }}) // 7)
  {%- else -%}
    date_diff('{{ datepart }}', cast({{ first_date }} as timestamp), cast({{ second_date }} as timestamp))
  {%- endif %}
{%- endmacro %}

{% macro cutline_sunday(day) -%} date_trunc('week', cast({{ day }} as date) + 1) {%- endmacro %}

{% macro cutline__listagg(measure, delimiter_text, order_by_clause, limit_num) -%}
  {% if limit_num -%}
    array_to_string((list({{ measure }} {{ order_by_clause or '' }}) filter ({{ measure }} is not null))[:{{ limit_num }}], {{ delimiter_text }})
  {%- else -%}
    string_agg({{ measure }}, {{ delimiter_text }} {{ order_by_clause or '' }})
  {%- endif %}
{%- endmacro %}

{% macro cutline__array_construct(inputs, data_type) -%}
  {% if inputs %} [{{ inputs | join(', ') }}] {% else %} cast([] as {{ data_type }}[]) {% endif %}
{%- endmacro %}
