COPY INTO person FROM @events FILES = ('person-STEP.json') MATCH_BY_COLUMN_NAME = CASE_INSENSITIVE;

COPY INTO auction FROM @events FILES = ('auction-STEP.json') MATCH_BY_COLUMN_NAME = CASE_INSENSITIVE;

COPY INTO bid (auction, bidder, price, channel, url, date_time, extra)
FROM @events FILES = ('bid-STEP.json') MATCH_BY_COLUMN_NAME = CASE_INSENSITIVE;
