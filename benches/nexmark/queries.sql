-- The Nexmark queries in order, as the Nexmark benchmark for streaming SQL extends them to q22. A window
-- of time is a column here, and its rows show at once and are corrected: there are no watermarks.

-- q0: every bid.
SELECT auction, bidder, price, date_time, extra FROM bid;

-- q1: prices in another currency.
SELECT auction, bidder, 0.908 * price AS price, date_time, extra FROM bid;

-- q2: the bids on some auctions.
SELECT auction, price FROM bid WHERE auction % 123 = 0;

-- q3: who sells in one category in three states.
SELECT p.name, p.city, p.state, a.id
FROM auction a JOIN person p ON a.seller = p.id
WHERE a.category = 10 AND p.state IN ('or', 'id', 'ca');

-- q4: the mean winning price of each category.
SELECT category, AVG(final) AS mean_price
FROM (SELECT a.id, a.category, MAX(b.price) AS final
      FROM auction a JOIN bid b ON a.id = b.auction AND b.date_time BETWEEN a.date_time AND a.expires
      GROUP BY a.id, a.category)
GROUP BY category;

-- q5: the auctions with the most bids in ten seconds, every two seconds.
SELECT auction, bids, window_start
FROM (SELECT auction, DATEADD(second, -back, slice) AS window_start, SUM(bids) AS bids
      FROM (SELECT auction, TIME_SLICE(date_time, 2, 'second') AS slice, COUNT(*) AS bids FROM bid GROUP BY 1, 2),
           (VALUES (0), (2), (4), (6), (8)) AS hops (back)
      GROUP BY 1, 2)
QUALIFY RANK() OVER (PARTITION BY window_start ORDER BY bids DESC) = 1;

-- q6: the mean winning price of each seller's last ten auctions.
SELECT seller, AVG(final) OVER (PARTITION BY seller ORDER BY won_at ROWS BETWEEN 9 PRECEDING AND CURRENT ROW) AS mean_price
FROM (SELECT a.seller, b.price AS final, b.date_time AS won_at
      FROM auction a JOIN bid b ON a.id = b.auction AND b.date_time BETWEEN a.date_time AND a.expires
      QUALIFY ROW_NUMBER() OVER (PARTITION BY a.id ORDER BY b.price DESC, b.date_time) = 1);

-- q7: the highest bids of each ten seconds.
SELECT auction, price, bidder, date_time, extra
FROM bid
QUALIFY RANK() OVER (PARTITION BY TIME_SLICE(date_time, 10, 'second') ORDER BY price DESC) = 1;

-- q8: people who opened an auction in the ten seconds in which they joined.
SELECT p.id, p.name, p.window_start
FROM (SELECT DISTINCT id, name, TIME_SLICE(date_time, 10, 'second') AS window_start FROM person) p
JOIN (SELECT DISTINCT seller, TIME_SLICE(date_time, 10, 'second') AS window_start FROM auction) a
  ON p.id = a.seller AND p.window_start = a.window_start;

-- q9: the winning bid of each auction.
SELECT a.*, b.bidder, b.price, b.date_time AS bid_time, b.extra AS bid_extra
FROM auction a JOIN bid b ON a.id = b.auction AND b.date_time BETWEEN a.date_time AND a.expires
QUALIFY ROW_NUMBER() OVER (PARTITION BY a.id ORDER BY b.price DESC, b.date_time) = 1;

-- q10: every bid, with the day and minute to file it under.
SELECT auction, bidder, price, date_time, extra,
       TO_CHAR(date_time, 'YYYY-MM-DD') AS day, TO_CHAR(date_time, 'HH24:MI') AS minute
FROM bid;

-- q11: the bids of each session, which ends after ten quiet seconds.
SELECT bidder, COUNT(*) AS bids, MIN(date_time) AS started, DATEADD(second, 10, MAX(date_time)) AS ended
FROM (SELECT bidder, date_time, SUM(is_first) OVER (PARTITION BY bidder ORDER BY date_time) AS session
      FROM (SELECT bidder, date_time,
                   IFF(date_time < DATEADD(second, 10, LAG(date_time) OVER (PARTITION BY bidder ORDER BY date_time)), 0, 1) AS is_first
            FROM bid))
GROUP BY bidder, session;

-- q12: each bidder's bids in each ten seconds of processing time.
SELECT bidder, TIME_SLICE(loaded_at, 10, 'second') AS window_start, COUNT(*) AS bids FROM bid GROUP BY 1, 2;

-- q13: every bid, with a value from a side table.
SELECT b.auction, b.bidder, b.price, b.date_time, s.value
FROM bid b JOIN side_input s ON b.auction % 10000 = s.key;

-- q14: some arithmetic, a CASE and a count of characters.
SELECT auction, bidder, 0.908 * price AS price,
       CASE WHEN HOUR(date_time) BETWEEN 8 AND 18 THEN 'dayTime'
            WHEN HOUR(date_time) <= 6 OR HOUR(date_time) >= 20 THEN 'nightTime'
            ELSE 'otherTime' END AS time_of_day,
       date_time, extra, LENGTH(extra) - LENGTH(REPLACE(extra, 'c', '')) AS c_count
FROM bid
WHERE 0.908 * price > 1000000 AND 0.908 * price < 50000000;

-- q15: bids, bidders and auctions a day, in three ranges of price.
SELECT date_time::DATE AS day,
       COUNT(*) AS total_bids,
       COUNT(*) FILTER (WHERE price < 10000) AS rank1_bids,
       COUNT(*) FILTER (WHERE price >= 10000 AND price < 1000000) AS rank2_bids,
       COUNT(*) FILTER (WHERE price >= 1000000) AS rank3_bids,
       COUNT(DISTINCT bidder) AS total_bidders,
       COUNT(DISTINCT bidder) FILTER (WHERE price < 10000) AS rank1_bidders,
       COUNT(DISTINCT bidder) FILTER (WHERE price >= 10000 AND price < 1000000) AS rank2_bidders,
       COUNT(DISTINCT bidder) FILTER (WHERE price >= 1000000) AS rank3_bidders,
       COUNT(DISTINCT auction) AS total_auctions,
       COUNT(DISTINCT auction) FILTER (WHERE price < 10000) AS rank1_auctions,
       COUNT(DISTINCT auction) FILTER (WHERE price >= 10000 AND price < 1000000) AS rank2_auctions,
       COUNT(DISTINCT auction) FILTER (WHERE price >= 1000000) AS rank3_auctions
FROM bid
GROUP BY 1;

-- q16: the same for each channel.
SELECT channel, date_time::DATE AS day, MAX(TO_CHAR(date_time, 'HH24:MI')) AS last_minute,
       COUNT(*) AS total_bids,
       COUNT(*) FILTER (WHERE price < 10000) AS rank1_bids,
       COUNT(*) FILTER (WHERE price >= 10000 AND price < 1000000) AS rank2_bids,
       COUNT(*) FILTER (WHERE price >= 1000000) AS rank3_bids,
       COUNT(DISTINCT bidder) AS total_bidders,
       COUNT(DISTINCT bidder) FILTER (WHERE price < 10000) AS rank1_bidders,
       COUNT(DISTINCT bidder) FILTER (WHERE price >= 10000 AND price < 1000000) AS rank2_bidders,
       COUNT(DISTINCT bidder) FILTER (WHERE price >= 1000000) AS rank3_bidders,
       COUNT(DISTINCT auction) AS total_auctions,
       COUNT(DISTINCT auction) FILTER (WHERE price < 10000) AS rank1_auctions,
       COUNT(DISTINCT auction) FILTER (WHERE price >= 10000 AND price < 1000000) AS rank2_auctions,
       COUNT(DISTINCT auction) FILTER (WHERE price >= 1000000) AS rank3_auctions
FROM bid
GROUP BY 1, 2;

-- q17: each auction's bids and prices a day.
SELECT auction, date_time::DATE AS day,
       COUNT(*) AS total_bids,
       COUNT(*) FILTER (WHERE price < 10000) AS rank1_bids,
       COUNT(*) FILTER (WHERE price >= 10000 AND price < 1000000) AS rank2_bids,
       COUNT(*) FILTER (WHERE price >= 1000000) AS rank3_bids,
       MIN(price) AS min_price, MAX(price) AS max_price, AVG(price) AS mean_price, SUM(price) AS sum_price
FROM bid
GROUP BY 1, 2;

-- q18: each bidder's last bid on each auction.
SELECT auction, bidder, price, channel, url, date_time, extra
FROM bid
QUALIFY ROW_NUMBER() OVER (PARTITION BY bidder, auction ORDER BY date_time DESC) = 1;

-- q19: the ten highest bids on each auction.
SELECT auction, bidder, price, channel, url, date_time, extra,
       ROW_NUMBER() OVER (PARTITION BY auction ORDER BY price DESC) AS place
FROM bid
QUALIFY place <= 10;

-- q20: the bids of one category, each with its auction.
SELECT b.auction, b.bidder, b.price, b.channel, b.url, b.date_time AS bid_time, b.extra AS bid_extra,
       a.item_name, a.description, a.initial_bid, a.reserve, a.date_time, a.expires, a.seller, a.category, a.extra
FROM bid b JOIN auction a ON b.auction = a.id
WHERE a.category = 10;

-- q21: the channel's id, by its name or from the URL.
SELECT auction, bidder, price, channel,
       COALESCE(DECODE(LOWER(channel), 'apple', '0', 'google', '1', 'facebook', '2', 'baidu', '3'),
                REGEXP_SUBSTR(url, '(&|^)channel_id=([^&]*)', 1, 1, 'e', 2)) AS channel_id
FROM bid
WHERE channel_id IS NOT NULL;

-- q22: the first three folders of the URL.
SELECT auction, bidder, price, channel,
       SPLIT_PART(url, '/', 4) AS folder1, SPLIT_PART(url, '/', 5) AS folder2, SPLIT_PART(url, '/', 6) AS folder3
FROM bid;
