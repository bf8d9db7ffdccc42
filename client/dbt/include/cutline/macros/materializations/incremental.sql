{% materialization incremental, adapter='cutline' %}
  {% set relation = this.incorporate(type='table') %}
  {% set existing = load_cached_relation(relation) %}
  {% set strategy = adapter.get_incremental_strategy_macro(context, config.get('incremental_strategy') or 'default') %}
  {% call cutline_with_hooks(relation) %}
    {% if existing is none or existing.is_view or should_full_refresh() %}
      {% do cutline_replace(relation, sql) %}
    {% else %}
      {% set new_rows = make_temp_relation(relation) %}
      {% do run_query(get_create_table_as_sql(true, new_rows, sql)) %}
      {% set on_change = incremental_validate_on_schema_change(config.get('on_schema_change')) %}
      {% set columns = process_schema_changes(on_change, new_rows, existing) or adapter.get_columns_in_relation(existing) %}
      {% call statement('main') %}
        {{ strategy({
          'target_relation': relation,
          'temp_relation': new_rows,
          'unique_key': config.get('unique_key'),
          'dest_columns': columns,
          'incremental_predicates': config.get('predicates') or config.get('incremental_predicates'),
        }) }}
      {% endcall %}
    {% endif %}
  {% endcall %}
  {{ return({'relations': [relation]}) }}
{% endmaterialization %}

{% macro cutline__get_incremental_default_sql(arg_dict) %}
  {{ return(get_incremental_delete_insert_sql(arg_dict) if arg_dict.unique_key else get_incremental_append_sql(arg_dict)) }}
{% endmacro %}

{% macro cutline__get_delete_insert_merge_sql(target, source, unique_key, dest_columns, incremental_predicates) %}
  begin;
  {{ default__get_delete_insert_merge_sql(target, source, unique_key, dest_columns, incremental_predicates) }};
  commit
{% endmacro %}

{% macro cutline__get_incremental_microbatch_sql(arg_dict) %}
  {% set time = config.get('event_time') %}
  begin;
  delete from {{ arg_dict.target_relation }} as DBT_INTERNAL_DEST
  where {{ time }} >= '{{ model.batch.event_time_start }}' and {{ time }} < '{{ model.batch.event_time_end }}'
    {% for predicate in arg_dict.incremental_predicates or [] %} and ({{ predicate }}) {% endfor %};
  {{ get_incremental_append_sql(arg_dict) }};
  commit
{% endmacro %}
