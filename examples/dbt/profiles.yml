tidewell:
  target: local
  outputs:
    local:
      type: postgres
      host: 127.0.0.1
      port: "{{ env_var('TIDEWELL_PG_PORT', '7432') | as_number }}"
      user: "{{ env_var('TIDEWELL_USER', 'tidewell') }}"
      password: "{{ env_var('TIDEWELL_PASSWORD', '') }}"
      dbname: tidewell
      schema: shop
      threads: 4
