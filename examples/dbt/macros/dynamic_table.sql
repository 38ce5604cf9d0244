{% materialization dynamic_table, adapter='postgres' %}
  {%- set target_relation = this.incorporate(type='table') -%}
  {%- set existing = load_cached_relation(this) -%}
  {%- set lag = config.get('target_lag', '1 minute') -%}

  {{ run_hooks(pre_hooks) }}

  {#- dbt takes a dynamic table for a table, so only the server can say which it is. -#}
  {%- if existing is not none and not is_dynamic_table(existing) -%}
    {% do adapter.drop_relation(existing) %}
  {%- endif -%}

  {% call statement('main') -%}
    create or {{ 'replace' if should_full_refresh() else 'alter' }} dynamic table {{ target_relation }}
      target_lag = {{ dbt.string_literal(dbt.escape_single_quotes(lag)) }}
      refresh_mode = {{ config.get('refresh_mode', 'auto') }}
      copy grants
    as (
      {{ sql }}
    )
  {%- endcall %}

  {% call statement('refresh') -%}
    alter dynamic table {{ target_relation }} refresh
  {%- endcall %}

  {{ run_hooks(post_hooks) }}
  {{ adapter.commit() }}
  {{ return({'relations': [target_relation]}) }}
{% endmaterialization %}

{% macro is_dynamic_table(relation) %}
  {%- set query -%}
    select 1 from information_schema.tables
    where is_dynamic = 'YES'
      and table_schema = lower({{ dbt.string_literal(dbt.escape_single_quotes(relation.schema)) }})
      and table_name = lower({{ dbt.string_literal(dbt.escape_single_quotes(relation.identifier)) }})
  {%- endset -%}
  {{ return(run_query(query) | length > 0) }}
{% endmacro %}
