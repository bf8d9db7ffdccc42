{# The rows travel as Arrow, and replace the table in one commit. #}
{% materialization seed, adapter='cutline' %}
  {% set relation = this.incorporate(type='table') %}
  {% set existing = load_cached_relation(relation) %}
  {% if existing is not none and existing.is_view %}
    {% do exceptions.relation_wrong_type(existing, 'table') %}
  {% endif %}
  {% set rows = load_agate_table() %}
  {% do store_result('agate_table', response='OK', agate_table=rows) %}
  {% set sent = make_temp_relation(relation) %}
  {% set query %}
    select
    {% for name in rows.column_names %}
      cast(c{{ loop.index0 }} as {{ config.get('column_types', {}).get(name) or adapter.convert_type(rows, loop.index0) }})
        as {{ adapter.quote_seed_column(name, config.get('quote_columns')) }}{{ ',' if not loop.last }}
    {% endfor %}
    from {{ sent }}
  {% endset %}
  {% call cutline_with_hooks(relation) %}
    {% do adapter.register_seed(sent.identifier, rows) %}
    {% do cutline_replace(relation, query) %}
  {% endcall %}
  {{ return({'relations': [relation]}) }}
{% endmaterialization %}
