market:
  target: dev
  outputs:
    dev:
      type: cutline
      address: "{{ env_var('CUTLINE_SCHEDULER', '127.0.0.1:50050') }}"
      token: "{{ env_var('CUTLINE_TOKEN', '') }}"
      schema: market
      threads: 4
