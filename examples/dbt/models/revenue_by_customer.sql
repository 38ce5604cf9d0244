{{ config(materialized='dynamic_table', target_lag='downstream') }}

select c.id, c.name, c.region, count(*) as orders, sum(o.amount) as revenue
from {{ ref('paid_orders') }} o
join {{ ref('customers') }} c on c.id = o.customer_id
group by all
