{# What exists. #}

{% macro cutline__list_schemas(database) %}
  {% call statement('list_schemas', fetch_result=true) %}
    select schema_name from information_schema.schemata
    where lower(catalog_name) = lower({{ adapter.literal(database.strip('"')) }})
  {% endcall %}
  {{ return(load_result('list_schemas').table) }}
{% endmacro %}

{% macro cutline__check_schema_exists(information_schema, schema) %}
  {% call statement('check_schema_exists', fetch_result=true) %}
    select count(*) from information_schema.schemata
    where {{ cutline_is_in('catalog_name', [information_schema.database]) }} and {{ cutline_is_in('schema_name', [schema]) }}
  {% endcall %}
  {{ return(load_result('check_schema_exists').table) }}
{% endmacro %}

{% macro cutline__list_relations_without_caching(schema_relation) %}
  {% call statement('list_relations', fetch_result=true) %}
    select table_catalog, table_name, table_schema, if(table_type = 'VIEW', 'view', 'table') as kind
    from information_schema.tables
    where {{ cutline_is_in('table_catalog', [schema_relation.database or 'temp']) }}
      and {{ cutline_is_in('table_schema', [schema_relation.schema or 'main']) }}
  {% endcall %}
  {{ return(load_result('list_relations').table) }}
{% endmacro %}

{% macro cutline__get_columns_in_relation(relation) %}
  {{ return(adapter.get_columns_in_relation(relation)) }}
{% endmacro %}

{% macro cutline__get_catalog(information_schema, schemas) %}
  {% call statement('catalog', fetch_result=true) %}
    select
      table_catalog as table_database, table_schema, table_name, table_type,
      t.table_comment as table_comment, null as table_owner,
      column_name, ordinal_position as column_index, data_type as column_type, c.column_comment as column_comment
    from information_schema.tables as t
    join information_schema.columns as c using (table_catalog, table_schema, table_name)
    where {{ cutline_is_in('table_catalog', [information_schema.database]) }} and {{ cutline_is_in('table_schema', schemas) }}
    order by table_schema, table_name, column_index
  {% endcall %}
  {{ return(load_result('catalog').table) }}
{% endmacro %}

{% macro cutline_is_in(column, names) -%}
  lower({{ column }}) in ({% for name in names %}lower({{ adapter.literal(name) }}){{ ', ' if not loop.last }}{% endfor %})
{%- endmacro %}
