"""Where Cutline differs from what SQLAlchemy's suite assumes of a database."""

from sqlalchemy.testing import exclusions
from sqlalchemy.testing.requirements import SuiteRequirements

LACKS = {
    "There are no foreign keys": """
        foreign_keys foreign_key_ddl foreign_key_constraint_reflection self_referential_foreign_keys on_update_cascade
        recursive_fk_cascade
    """,
    "There are no indexes": "index_reflection indexes_with_ascdesc reflect_indexes_with_ascdesc",
    "There are no sequences": "autoincrement_insert autoincrement_without_sequence implements_get_lastrowid",
    "Constraints keep no names": "named_constraints implicitly_named_constraints",
}
HAS = """
    aggregate_order_by array_type autocommit boolean_col_expressions check_constraint_reflection comment_reflection
    comment_reflection_full_unicode create_or_replace_view create_table_as create_temp_table_as ctes ctes_with_values
    ctes_with_update_delete date_historic datetime_historic datetime_interval datetime_literals datetime_timezone
    default_schema_name_switch delete_from except_ expression_server_defaults fetch_first fetch_no_order_by
    fetch_expression float_or_double_precision_behaves_generically has_temp_table infinity_floats intersect
    inline_check_constraint_reflection isolation_level json_type mod_operator_as_percent_sign nullsordering
    order_by_label_with_expression percent_schema_names precision_numerics_enotation_small
    precision_numerics_many_significant_digits precision_numerics_retains_significant_digits regexp_match
    regexp_replace schema_create_delete server_defaults skip_autocommit_rollback supports_bitwise_and
    supports_bitwise_not supports_bitwise_or supports_bitwise_shift supports_bitwise_xor supports_distinct_on
    table_ddl_if_exists table_value_constructor temp_table_comment_reflection temp_table_names temporary_views
    time_timezone timestamp_microseconds tuple_in unicode_ddl update_from uuid_data_type views window_functions
    window_range window_range_numeric
"""


class Requirements(SuiteRequirements):
    pass


for reason, names in LACKS.items():
    for name in names.split():
        setattr(Requirements, name, exclusions.closed(reason))
for name in HAS.split():
    setattr(Requirements, name, exclusions.open())
