select sum(revenue) as revenue
from {{ ref('revenue_by_region') }}
having sum(revenue) is distinct from (select sum(amount) from {{ ref('paid_orders') }})
