{# Creating, altering and describing tables and views. #}

{% macro cutline__create_table_as(temporary, relation, compiled_code, language='sql') -%}
  {% if language != 'sql' %}
    {% do exceptions.raise_compiler_error('Cutline builds only SQL models, not ' ~ language ~ ' ones.') %}
  {% endif %}
  {{ config.get('sql_header') or '' }}
  {% if temporary %}
    create or replace temp table {{ relation.include(database=false, schema=false) }} as (
      {{ compiled_code }}
    )
  {% elif config.get('contract').enforced %}
    {{ get_assert_columns_equivalent(compiled_code) }}
    begin;
    create or replace table {{ relation.render() }} {{ get_table_columns_and_constraints() }} {{ cutline_layout() }};
    insert into {{ relation.render() }} {{ get_select_subquery(compiled_code) }};
    commit
  {% else %}
    create or replace table {{ relation.render() }} {{ cutline_layout() }} as (
      {{ compiled_code }}
    )
  {% endif %}
{%- endmacro %}

{% macro cutline_layout() -%}
  {% for setting in ['partitioned_by', 'sorted_by'] if config.get(setting) %}
    {% set keys = config.get(setting) %}
    {{ setting | replace('_', ' ') }} ({{ keys if keys is string else keys | join(', ') }})
  {% endfor %}
  {{ 'with (keep_history = true)' if config.get('keep_history') }}
{%- endmacro %}

{% macro cutline__create_view_as(relation, sql) -%}
  {{ config.get('sql_header') or '' }}
  {{ get_assert_columns_equivalent(sql) if config.get('contract').enforced }}
  create or replace view {{ relation.render() }} as (
    {{ sql }}
  )
{%- endmacro %}

{# A temporary table is in no schema. #}
{% macro cutline__make_temp_relation(base_relation, suffix) %}
  {{ return(api.Relation.create(identifier=base_relation.identifier ~ suffix, type='table')) }}
{% endmacro %}

{% macro cutline__rename_relation(from_relation, to_relation) %}
  {% call statement('rename_relation') %}
    alter {{ from_relation.type or 'table' }} {{ from_relation.render() }} rename to {{ adapter.quote(to_relation.identifier) }}
  {% endcall %}
{% endmacro %}

{% macro cutline__alter_column_type(relation, column_name, new_column_type) %}
  {% call statement('alter_column_type') %}
    alter table {{ relation.render() }} alter {{ adapter.quote(column_name) }} type {{ new_column_type }}
  {% endcall %}
{% endmacro %}

{% macro cutline__alter_relation_add_remove_columns(relation, add_columns, remove_columns) %}
  {% for column in add_columns or [] %}
    {% do run_query('alter table ' ~ relation.render() ~ ' add column ' ~ column.quoted ~ ' ' ~ column.data_type) %}
  {% endfor %}
  {% for column in remove_columns or [] %}
    {% do run_query('alter table ' ~ relation.render() ~ ' drop column ' ~ column.quoted) %}
  {% endfor %}
{% endmacro %}

{% macro cutline__alter_relation_comment(relation, comment) %}
  comment on {{ relation.type }} {{ relation.render() }} is {{ adapter.literal(comment) }}
{% endmacro %}

{% macro cutline__persist_docs(relation, model, for_relation, for_columns) %}
  {% do default__persist_docs(relation, model, for_relation, false) %}
  {% if for_columns and config.persist_column_docs() and model.columns %}
    {% set present = adapter.get_columns_in_relation(relation) | map(attribute='name') | map('lower') | list %}
    {% for name, column in model.columns.items() if column.description and name | lower in present %}
      {% call statement('comment') %}
        comment on column {{ relation.render() }}.{{ adapter.quote(name) }} is {{ adapter.literal(column.description) }}
      {% endcall %}
    {% endfor %}
  {% endif %}
{% endmacro %}

{% macro cutline__apply_grants(relation, grant_config, should_revoke) %}
  {% if grant_config %}
    {% do exceptions.warn('Cutline has no users or roles, so the grants of ' ~ relation ~ ' are ignored.') %}
  {% endif %}
{% endmacro %}
