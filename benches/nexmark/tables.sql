CREATE TABLE person (
    id            INT,
    name          VARCHAR,
    email_address VARCHAR,
    credit_card   VARCHAR,
    city          VARCHAR,
    state         VARCHAR,
    date_time     TIMESTAMP,
    extra         VARCHAR
);

CREATE TABLE auction (
    id          INT,
    item_name   VARCHAR,
    description VARCHAR,
    initial_bid INT,
    reserve     INT,
    date_time   TIMESTAMP,
    expires     TIMESTAMP,
    seller      INT,
    category    INT,
    extra       VARCHAR
);

CREATE TABLE bid (
    auction   INT,
    bidder    INT,
    price     INT,
    channel   VARCHAR,
    url       VARCHAR,
    date_time TIMESTAMP,
    extra     VARCHAR,
    -- The processing time of q12.
    loaded_at TIMESTAMP_LTZ DEFAULT CURRENT_TIMESTAMP
);

CREATE TABLE side_input AS
SELECT SEQ4() AS key, 'value ' || SEQ4() AS value FROM TABLE(GENERATOR(ROWCOUNT => 10000));
