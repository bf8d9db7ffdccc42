name: market
profile: market
flags:
  send_anonymous_usage_stats: false
vars:
  hours: 30  # How much trading has arrived.
models:
  market:
    +persist_docs: {relation: true, columns: true}
