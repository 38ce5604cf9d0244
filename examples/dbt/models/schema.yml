models:
  - name: paid_orders
    columns:
      - name: id
        data_tests: [unique, not_null]
      - name: customer_id
        data_tests:
          - relationships:
              arguments: { to: ref('customers'), field: id }
  - name: revenue_by_region
    columns:
      - name: region
        data_tests:
          - unique
          - accepted_values:
              arguments: { values: [north, south] }
