{% materialization table, adapter='cutline' %}
  {% set relation = this.incorporate(type='table') %}
  {% call cutline_with_hooks(relation) %}
    {% do cutline_replace(relation, sql) %}
  {% endcall %}
  {{ return({'relations': [relation]}) }}
{% endmaterialization %}
