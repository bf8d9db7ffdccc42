{# The steps that the materializations share. #}

{# dbt's own sends COMMIT before a hook that is outside the transaction, and here none is open. #}
{% macro run_hooks(hooks, inside_transaction=true) %}
  {% for hook in hooks if hook.transaction == inside_transaction %}
    {% set rendered = render(hook.sql) | trim %}
    {% if rendered %}
      {% call statement(auto_begin=inside_transaction) %}{{ rendered }}{% endcall %}
    {% endif %}
  {% endfor %}
{% endmacro %}

{# Runs the caller, which builds the model's relation, between the hooks. #}
{% macro cutline_with_hooks(relation) %}
  {% do run_hooks(pre_hooks, inside_transaction=false) %}
  {% do run_hooks(pre_hooks, inside_transaction=true) %}
  {% do caller() %}
  {% do apply_grants(relation, config.get('grants'), should_revoke=false) %}
  {% do persist_docs(relation, model) %}
  {% do run_hooks(post_hooks, inside_transaction=true) %}
  {% do run_hooks(post_hooks, inside_transaction=false) %}
{% endmacro %}

{#
  OR REPLACE is one commit, and spares the renames of dbt's own way, which on S3 are copies. It cannot turn a view into a
  table or back. Then the new one is built under another name first, so that a failure leaves the old one.
#}
{% macro cutline_replace(relation, query) %}
  {% set existing = load_cached_relation(relation) %}
  {% set other_kind = existing is not none and existing.type != relation.type %}
  {% set built = make_intermediate_relation(relation) if other_kind else relation %}
  {% if other_kind %}
    {% do drop_relation_if_exists(load_cached_relation(built)) %}
  {% endif %}
  {% call statement('main') %}
    {{ get_create_view_as_sql(built, query) if built.is_view else get_create_table_as_sql(false, built, query) }}
  {% endcall %}
  {% if other_kind %}
    {% do adapter.cache_added(built) %}
    {% do adapter.drop_relation(existing) %}
    {% do adapter.rename_relation(built, relation) %}
  {% endif %}
{% endmacro %}
