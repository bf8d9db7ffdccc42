name: dbt_cutline
config-version: 2
macro-paths: [macros]
