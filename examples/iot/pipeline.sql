-- The pipeline that `tidewell demo` runs, after tables.sql.

CREATE PIPE load_readings AUTO_INGEST = TRUE AS
    COPY INTO readings FROM @feed/readings/ MATCH_BY_COLUMN_NAME = CASE_INSENSITIVE;

-- Refreshed only as often as the table that reads it needs.
CREATE DYNAMIC TABLE per_minute TARGET_LAG = DOWNSTREAM AS
    SELECT
        device_id,
        DATE_TRUNC('minute', event_ts) AS minute,
        SUM(temperature)               AS total_temp,
        MAX(humidity)                  AS max_humidity,
        COUNT(*)                       AS readings
    FROM readings
    GROUP BY 1, 2;

CREATE DYNAMIC TABLE per_site TARGET_LAG = '1 second' AS
    SELECT
        d.site,
        m.minute,
        ROUND(SUM(m.total_temp) / SUM(m.readings), 2) AS avg_temp,
        MAX(m.max_humidity)                           AS max_humidity,
        SUM(m.readings)                               AS readings
    FROM per_minute AS m
    JOIN devices AS d ON d.device_id = m.device_id
    GROUP BY 1, 2;

CREATE DYNAMIC TABLE latest TARGET_LAG = '0 seconds' AS
    SELECT device_id, event_ts, temperature, battery
    FROM readings
    QUALIFY ROW_NUMBER() OVER (PARTITION BY device_id ORDER BY event_ts DESC) = 1;

CREATE DYNAMIC TABLE low_battery TARGET_LAG = '0 seconds' AS
    SELECT device_id, event_ts, battery
    FROM latest
    WHERE battery < 5;
