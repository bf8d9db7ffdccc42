# What `dbt init` asks.
fixed:
  type: cutline
prompts:
  address:
    hint: the scheduler's HOST:PORT
    default: 127.0.0.1:50050
  token:
    hint: the cluster's token
    hide_input: true
  schema:
    hint: where models are built
    default: main
  threads:
    hint: models built at once
    type: int
    default: 4
