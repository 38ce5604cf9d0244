select id, customer_id, ordered_on, (cents / 100)::number(12, 2) as amount
from {{ ref('raw_orders') }}
where status = 'paid'
