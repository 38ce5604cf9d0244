-- The last ten minutes, by minute, in two stages; it runs after tables.sql. Readings leave both
-- stages as they age, so neither grows.

CREATE DYNAMIC TABLE recent_per_device TARGET_LAG = DOWNSTREAM AS
    SELECT
        device_id,
        DATE_TRUNC('minute', event_ts) AS minute,
        SUM(temperature)               AS total_temp,
        COUNT(temperature)             AS readings
    FROM readings
    WHERE event_ts >= CURRENT_TIMESTAMP() - INTERVAL '10 minutes'
    GROUP BY 1, 2;

CREATE DYNAMIC TABLE recent_per_site TARGET_LAG = '1 second' AS
    SELECT
        d.site,
        m.minute,
        SUM(m.total_temp) / NULLIF(SUM(m.readings), 0) AS avg_temp,
        COUNT(*)                                       AS devices
    FROM recent_per_device AS m
    JOIN devices AS d ON d.device_id = m.device_id
    GROUP BY 1, 2;
