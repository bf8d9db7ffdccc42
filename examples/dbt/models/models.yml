models:
  - name: trades
    columns:
      - name: id
        data_tests: [unique]
  - name: daily_bars
    description: Each symbol's prices and volume, by day.
    columns:
      - name: symbol
        data_tests:
          - not_null
          - relationships:
              arguments: {to: "ref('symbols')", field: symbol}
      - name: close
        description: The price of the day's last trade.
