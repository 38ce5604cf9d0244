-- Sensor readings arrive as JSON Lines files in /tmp/iot/readings, and /tmp/iot/devices says
-- where each device is.

CREATE TABLE readings (
    device_id   VARCHAR,
    event_ts    TIMESTAMP,
    temperature DOUBLE,
    humidity    DOUBLE,
    battery     INT
);

CREATE TABLE devices (device_id VARCHAR, site VARCHAR);

CREATE STAGE feed URL = 'file:///tmp/iot/' FILE_FORMAT = (TYPE = JSON);

COPY INTO devices FROM @feed/devices/ MATCH_BY_COLUMN_NAME = CASE_INSENSITIVE;
