"""DuckDB's table functions that read files, and those that a cluster refuses."""

from cutline_common.plan.scans import Format

READERS = {
    **dict.fromkeys(["read_parquet", "parquet_scan"], Format.PARQUET),
    **dict.fromkeys(["read_csv", "read_csv_auto"], Format.CSV),
    **dict.fromkeys(["read_json", "read_json_auto", "read_ndjson", "read_ndjson_auto"], Format.JSON),
}
OF_ONE_FILE = {"sniff_csv", "read_single_csv_file", "read_single_json_file", "read_single_parquet_file"}
FILE_FUNCTIONS = {
    *READERS,
    *OF_ONE_FILE,
    *["glob", "read_blob", "read_text", "read_duckdb", "read_json_objects", "read_json_objects_auto"],
    *["read_ndjson_objects", "parquet_metadata", "parquet_schema", "parquet_file_metadata", "parquet_kv_metadata"],
    *["parquet_full_metadata", "parquet_bloom_probe", "parquet_page_index"],
}
# These change the engine, or run SQL that cannot be looked into.
ENGINE_FUNCTIONS = {
    *["arrow_scan", "arrow_scan_dumb", "checkpoint", "force_checkpoint", "truncate_duckdb_logs"],
    *["enable_logging", "disable_logging", "enable_profiling", "disable_profiling", "json_execute_serialized_sql"],
    *["add_grammar_extension", "remove_grammar_extension", "create_external_resource", "destroy_external_resource"],
    *["register_external_resource", "register_external_resource_type", "deregister_external_resource"],
    *["pandas_scan", "python_arrow_scan", "python_map_function"],
}
