name: shop
profile: tidewell

flags:
  send_anonymous_usage_stats: false

models:
  shop:
    +materialized: view
