{{ config(materialized='dynamic_table', target_lag='5 seconds') }}

select region, sum(orders) as orders, sum(revenue) as revenue
from {{ ref('revenue_by_customer') }}
group by region
