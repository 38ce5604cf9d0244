"""Pipes from real PostgreSQL and MariaDB servers."""

import datetime
import random
import subprocess
import time
from decimal import Decimal
from pathlib import Path

import psycopg
import pytest
from conftest import BINARY
from services import HTTP, Postgres, eventually, free_port

UTC = datetime.UTC


def pipe(source, tables):
    return f"CREATE OR REPLACE PIPE p FROM {source.kind}(URL => '{source.url}') TABLES ({tables})"


def assert_same(server, source, *queries):
    eventually(lambda: server.rows("ALTER PIPE p REFRESH"), psycopg.Error)
    for query in queries:
        assert server.rows(query) == source.run(query)


def test_transactions_arrive_whole_and_once_through_crashes_of_either_side(start, database):
    database.run(
        "CREATE TABLE accounts (id int PRIMARY KEY, balance int, note text)",
        "CREATE TABLE ledger (id int PRIMARY KEY, amount int)",
        "INSERT INTO accounts VALUES " + ", ".join(f"({n}, 0, 'n')" for n in range(20)),
    )
    server, chance, ids = start(), random.Random(1), list(range(20))
    server.rows(pipe(database, "accounts, ledger"))
    server.rows("CREATE STREAM entries ON TABLE ledger APPEND_ONLY = TRUE")
    balanced = """SELECT (SELECT SUM(balance) FROM accounts)
                       - (SELECT COALESCE(SUM(amount), 0) FROM ledger)"""
    for step in range(120):
        place, amount = chance.randrange(20), chance.randrange(1, 9)
        old, ids[place] = ids[place], chance.choice([ids[place], 100 + step])
        database.run(
            f"UPDATE accounts SET balance = balance + {amount}, id = {ids[place]} WHERE id = {old}",
            f"INSERT INTO accounts VALUES (-1, 5, '{step}')",
            f"INSERT INTO ledger VALUES ({step}, {amount})",
            "DELETE FROM accounts WHERE id = -1",
        )
        assert server.rows(balanced) == [(0,)]
        if step % 40 == 20:
            database.restart()
        elif chance.random() < 0.08:
            server.kill()
            server = start()
    assert_same(
        server, database, "SELECT * FROM accounts ORDER BY 1", "SELECT COUNT(*) FROM ledger"
    )
    assert server.rows("SELECT COUNT(*), COUNT(DISTINCT id) FROM entries") == [(120, 120)]
    # All of that came from the log: this process has had no need of a snapshot.
    server.kill()
    database.run("DELETE FROM ledger WHERE id = 0")
    server = start()
    assert_same(server, database, "SELECT COUNT(*) FROM ledger")
    assert server.rows("SHOW PIPES ->> SELECT rows_loaded FROM $1") == [(1,)]


def test_truncate_and_new_columns_are_followed(server, database):
    database.run(
        "CREATE TABLE t (id int PRIMARY KEY, n int)", "INSERT INTO t VALUES (1, 1), (2, 2)"
    )
    server.rows(pipe(database, "t"))
    everything = "SELECT * FROM t ORDER BY 1"
    database.run("INSERT INTO t VALUES (3, 3)", "TRUNCATE t", "INSERT INTO t VALUES (1, 4), (5, 5)")
    assert_same(server, database, everything)
    server.rows("CREATE STREAM changes ON TABLE t")
    database.run("ALTER TABLE t ADD COLUMN plain text", "INSERT INTO t VALUES (6, 6, 'x')")
    assert_same(server, database, everything)
    assert server.rows("SELECT id FROM changes") == [(6,)]
    database.run("ALTER TABLE t ADD COLUMN filled int DEFAULT 7", "DELETE FROM t WHERE id = 5")
    assert_same(server, database, everything)
    database.run("ALTER TABLE t DROP COLUMN n", "UPDATE t SET filled = 8 WHERE id = 1")
    assert_same(server, database, "SELECT id, plain, filled FROM t ORDER BY 1")
    assert server.rows("SELECT COUNT(n) FROM t") == [(0,)]


def test_large_values_that_an_update_leaves_alone_are_kept(server, postgres):
    large = "(SELECT string_agg(md5(n::text), '') FROM generate_series(1, 500) AS n)"
    postgres.run(
        "CREATE TABLE t (id int PRIMARY KEY, n int, words text, bytes bytea)",
        f"INSERT INTO t VALUES (1, 0, {large}, decode({large}, 'hex'))",
    )
    server.rows(pipe(postgres, "t"))
    postgres.run("UPDATE t SET n = 1")
    postgres.run("UPDATE t SET id = 2", "INSERT INTO t SELECT 3, n, words, bytes FROM t")
    postgres.run("INSERT INTO t SELECT 4, n, words, bytes FROM t LIMIT 1", "UPDATE t SET id = -id")
    assert_same(server, postgres, "SELECT * FROM t ORDER BY 1")


def through_both_paths(server, source, columns, values):
    """One row comes in the snapshot and one from the log, and they must be alike."""
    strict = ["SET sql_mode = ''"] if source.kind == "MYSQL" else []
    source.run(f"CREATE TABLE t (id int PRIMARY KEY, {columns})")
    source.run(*strict, f"INSERT INTO t VALUES (1, {values})")
    server.rows(pipe(source, "t"))
    source.run(*strict, f"INSERT INTO t VALUES (2, {values})", "INSERT INTO t (id) VALUES (3)")
    server.rows("ALTER PIPE p REFRESH")
    first, second, nulls = server.rows("SELECT * EXCLUDE id FROM t ORDER BY id")
    assert first == second and set(nulls) == {None}
    return list(first)


def test_postgres_types(server, postgres):
    found = through_both_paths(
        server,
        postgres,
        """"Odd ""name" bool, b numeric(6, 2), c numeric, d float4, e float8, f char(3), g text,
           h bytea, i date, j time, k timestamp, l timestamptz, m jsonb, n int[], o inet, p date""",
        r"""true, -1.5, 0.25, 0.1, '-Infinity', 'a', '', '\x00ff', '2026-02-03', '04:05:06.7',
            '2026-02-03 04:05', '2026-02-03 04:05+02', '{"b": 1, "a": [null]}', '{1,2}',
            '10.0.0.1', 'infinity'""",
    )
    day = datetime.datetime.fromisoformat("2026-02-03 04:05")
    assert found == [
        *(True, Decimal("-1.5"), Decimal("0.25"), 0.1, float("-inf"), "a  ", "", b"\0\xff"),
        *(day.date(), datetime.time(4, 5, 6, 700000), day, day.replace(hour=2, tzinfo=UTC)),
        *({"a": [None], "b": 1}, "{1,2}", "10.0.0.1", None),
    ]
    [(reason,), _] = server.rows("SHOW REJECTED RECORDS ->> SELECT reason FROM $1 ORDER BY 1")
    assert "column p: 'infinity'" in reason and "key 1" in reason


def test_mysql_types(server, mariadb):
    found = through_both_paths(
        server,
        mariadb,
        """a tinyint unsigned, b mediumint, c bigint unsigned, d decimal(6, 2), e float, f bit(10),
           g enum('x', 'it''s'), h set('x', 'y', 'z'), i varchar(9) CHARACTER SET latin1, j text,
           k binary(3), l date, m time(1), n datetime, o timestamp(3) NULL, p year, q date,
           r mediumint unsigned""",
        """255, -2, 18446744073709551615, -1.5, 0.1, 513, 'it''s', 'x,z', 'é€', '😀', 'a',
           '2026-02-03', '04:05:06.7', '2026-02-03 04:05', '2026-02-03 04:05:00.005', 2026,
           '0000-00-00', 16777215""",
    )
    day = datetime.datetime.fromisoformat("2026-02-03 04:05")
    assert found == [
        *(255, -2, 2**64 - 1, Decimal("-1.5"), 0.1, 513, "it's", "x,z", "é€", "😀", b"a\0\0"),
        *(day.date(), datetime.time(4, 5, 6, 700000), day),
        *(day.replace(microsecond=5000, tzinfo=UTC), 2026, None, 2**24 - 1),
    ]


def test_a_slot_follows_our_commits_and_goes_with_its_pipe(server, postgres):
    slots = """SELECT confirmed_flush_lsn::text FROM pg_replication_slots
               UNION ALL SELECT pubname FROM pg_publication"""
    postgres.run("CREATE TABLE t (id int PRIMARY KEY)")
    server.rows(pipe(postgres, "t"))
    with psycopg.connect(server.url) as blocker:
        blocker.execute("INSERT INTO t VALUES (0)")
        [(written,)] = postgres.run(
            "INSERT INTO t VALUES (1)", "SELECT pg_current_wal_insert_lsn()"
        )
        has_passed = f"SELECT confirmed_flush_lsn > '{written}' FROM pg_replication_slots"
        postgres.run("SELECT pg_sleep(2.5)")
        assert postgres.run(has_passed) == [(False,)]
        blocker.rollback()

    def check(query, expected):
        assert postgres.run(query) == expected

    eventually(lambda: check(has_passed, [(True,)]))
    server.rows("DROP PIPE p")
    check(slots, [])
    server.rows("TRUNCATE t; " + pipe(postgres, "t"))
    postgres.kill()
    assert "keeps trying" in server.psql("DROP PIPE p").stderr
    postgres.start()
    eventually(lambda: check(slots, []))


def test_a_lost_log_leads_to_a_new_snapshot(server, database):
    database.run("CREATE TABLE t (id int PRIMARY KEY)", "INSERT INTO t VALUES (1), (2)")
    server.rows(pipe(database, "t") + "; ALTER PIPE p PAUSE")
    database.run("DELETE FROM t WHERE id = 1", "INSERT INTO t VALUES (3)")
    database.restart()
    if database.kind == "POSTGRES":
        database.run("SELECT pg_drop_replication_slot(slot_name) FROM pg_replication_slots")
    else:
        database.run(f"PURGE BINARY LOGS TO '{database.run('SHOW BINARY LOGS')[-1][0]}'")
    server.rows("ALTER PIPE p RESUME")
    assert_same(server, database, "SELECT * FROM t ORDER BY 1")


def test_what_cannot_be_captured_is_named(server, mariadb):
    def assert_refused(statement, reason):
        with pytest.raises(psycopg.Error, match=reason):
            server.rows(statement)

    with Postgres("wal_level=replica") as postgres:
        assert_refused(pipe(postgres, "t"), "wal_level = replica")
    mariadb.run(
        "CREATE TABLE t (id int PRIMARY KEY)",
        "CREATE TABLE keyless (id int)",
        "CREATE TABLE child (id int PRIMARY KEY, FOREIGN KEY (id) REFERENCES t (id) ON DELETE CASCADE)",
    )
    assert_refused(pipe(mariadb, "absent"), "no table absent")
    assert_refused(pipe(mariadb, "keyless"), "primary key")
    assert_refused(pipe(mariadb, "child"), "foreign key")
    server.rows("CREATE TABLE t (id INT PRIMARY KEY); INSERT INTO t VALUES (1)")
    assert_refused(pipe(mariadb, "t"), "has rows")
    mariadb.run("SET GLOBAL binlog_row_image = MINIMAL")
    assert_refused(pipe(mariadb, "t AS u"), "binlog_row_image = MINIMAL")


def test_the_example_runs_from_postgres_to_redis(server, postgres, redis):
    folder = Path(__file__).parents[2] / "examples/postgres_to_redis"
    postgres.run((folder / "source.sql").read_text())
    script = (folder / "pipeline.sql").read_text().replace("6379", str(redis.port))
    server.rows(script.replace("postgres://postgres@127.0.0.1:5432/shop", postgres.url))
    postgres.run("UPDATE orders SET customer_id = 1 WHERE id = 3")

    def check():
        totals = {"id": "1", "name": "north", "orders": "3", "spent": "50.50"}
        assert redis.client.hgetall("customer:1") == totals
        assert not redis.client.exists("customer:2")

    eventually(check)
    assert "p%40ss" not in server.run("SHOW PIPES", "SELECT GET_DDL('schema', 'public')")


def test_the_benchmark_checks_its_table(postgres):
    options = ["--url", postgres.url, "--rate", "1000", "--seconds", "1"]
    subprocess.run([Path(BINARY).with_name("tidewell-bench"), "capture", *options], check=True)


def test_a_binlog_that_hides_changes_leads_to_a_new_snapshot(server, mariadb):
    mariadb.run("CREATE TABLE t (id int PRIMARY KEY, note text UNIQUE, span time(1))")
    server.rows(pipe(mariadb, "t") + "; ALTER PIPE p PAUSE")
    mariadb.run("SELECT SLEEP(1)", "INSERT INTO t (id) VALUES (0)", "COMMIT", "RESET MASTER")
    for number in range(1, 20):
        mariadb.run(f"INSERT INTO t (id) VALUES ({number})")
    server.rows("ALTER PIPE p RESUME")
    assert_same(server, mariadb, "SELECT COUNT(*) FROM t")
    mariadb.run("INSERT INTO t VALUES (20, 'a', '-00:00:01.5')")
    assert_same(server, mariadb, "SELECT COUNT(*) FROM t")
    mariadb.run("SET GLOBAL log_bin_compress = ON")
    mariadb.run("INSERT INTO t (id, note) VALUES (21, REPEAT('x', 5000))")
    mariadb.run("SET GLOBAL log_bin_compress = OFF")
    assert_same(server, mariadb, "SELECT COUNT(*) FROM t")


def test_a_publication_that_left_a_table_out_leads_to_a_new_snapshot(server, postgres):
    postgres.run("CREATE TABLE t (id int PRIMARY KEY)", "CREATE PUBLICATION own FOR TABLE t")
    create = pipe(postgres, "t").replace("') TABLES", "', PUBLICATION => 'own') TABLES")
    server.rows(create + "; ALTER PIPE p PAUSE")
    postgres.run("ALTER PUBLICATION own DROP TABLE t")
    postgres.run("INSERT INTO t VALUES (1)")
    with pytest.raises(psycopg.Error, match="publication own does not have"):
        server.rows("ALTER PIPE p RESUME; ALTER PIPE p REFRESH")
    postgres.run("ALTER PUBLICATION own ADD TABLE t")
    assert_same(server, postgres, "SELECT * FROM t")


def test_a_pipe_from_a_database_answers_every_question(server, database):
    database.run("CREATE TABLE t (id int PRIMARY KEY)")
    server.rows(pipe(database, "t") + "; CREATE DYNAMIC TABLE d AS SELECT * FROM t")
    for verb, state in [("PAUSE", "PAUSED"), ("RESUME", "RUNNING")]:
        server.rows(f"ALTER PIPE p {verb}")
        assert state in server.rows("SELECT SYSTEM$PIPE_STATUS('p')")[0][0]
        server.rows(Path(__file__).with_name("pipe_questions.sql").read_text())
        for route in ["/v1/lag", "/v1/graph", "/metrics"]:
            with HTTP.open(server.http + route) as reply:
                assert b'"p"' in reply.read()


@pytest.mark.parametrize("is_paused", [False, True])
def test_changes_that_postgres_does_not_log_lead_to_a_new_snapshot(server, postgres, is_paused):
    postgres.run(
        "CREATE TABLE plain (id int PRIMARY KEY, n int)",
        "CREATE TABLE t (id int PRIMARY KEY, n int) PARTITION BY RANGE (id)",
        "CREATE TABLE a PARTITION OF t FOR VALUES FROM (0) TO (10)",
        "CREATE TABLE b PARTITION OF t FOR VALUES FROM (10) TO (20)",
        "CREATE TABLE c (LIKE t INCLUDING ALL)",
        "INSERT INTO t VALUES (1, 1), (11, 1); INSERT INTO c VALUES (21, 1)",
        "INSERT INTO plain VALUES (1, 1)",
    )
    server.rows(pipe(postgres, "t, plain"))
    queries = ["SELECT * FROM t ORDER BY 1", "SELECT * FROM plain"]

    def change(*statements):
        if is_paused:
            server.rows("ALTER PIPE p PAUSE")
        postgres.run(*statements)
        if is_paused:
            server.rows("ALTER PIPE p RESUME")
        eventually(lambda: assert_same(server, postgres, *queries))

    change("ALTER TABLE t ATTACH PARTITION c FOR VALUES FROM (20) TO (30)")
    change("TRUNCATE a")
    change("ALTER TABLE t DETACH PARTITION b")
    change("ALTER TABLE t ALTER n TYPE int USING n + 1")
    change("ALTER TABLE plain ALTER n TYPE int USING n + 1")
    change("DROP TABLE c")

    # A snapshot would load this row again.
    change("INSERT INTO t VALUES (1, 1)")
    loaded = "SHOW PIPES ->> SELECT rows_loaded FROM $1"
    before = server.rows(loaded)
    change("CREATE TABLE d PARTITION OF t FOR VALUES FROM (30) TO (40)", "TRUNCATE plain")
    postgres.run("SELECT pg_sleep(3)")
    assert_same(server, postgres, *queries)
    assert server.rows(loaded) == before


def test_a_number_that_is_rounded_is_kept_as_it_came(server, postgres):
    postgres.run(
        "CREATE TABLE t (id int PRIMARY KEY, n numeric)",
        "INSERT INTO t VALUES (1, 0.00000000001), (2, 0.123456789100000)",
    )
    server.rows(pipe(postgres, "t"))
    postgres.run("INSERT INTO t VALUES (3, 0.12345678901)")
    server.rows("ALTER PIPE p REFRESH")
    first, second = server.rows("SHOW REJECTED RECORDS ->> SELECT reason FROM $1 ORDER BY 1")
    assert "'0.00000000001'" in first[0] and "key 1" in first[0]
    assert "'0.12345678901'" in second[0] and "key 3" in second[0]


def test_a_replica_that_does_not_log_what_it_replicates_is_refused(server, mariadb):
    mariadb.run(
        "CREATE TABLE t (id int PRIMARY KEY)",
        "CREATE USER reader@localhost",
        "GRANT SELECT, REPLICATION SLAVE, REPLICATION CLIENT ON *.* TO reader@localhost",
        f"CHANGE MASTER TO MASTER_HOST = '127.0.0.1', MASTER_PORT = {free_port()}",
    )
    with pytest.raises(psycopg.Error, match="log_slave_updates = OFF"):
        server.rows(pipe(mariadb, "t"))
    mariadb.run("START SLAVE SQL_THREAD")
    with pytest.raises(psycopg.Error, match="log_slave_updates = OFF"):
        server.rows(pipe(mariadb, "t").replace("root@", "reader@"))
    mariadb.run("STOP SLAVE", "RESET SLAVE ALL")
    server.rows(pipe(mariadb, "t").replace("root@", "reader@"))


def test_a_frozen_region_waits_for_a_capture_and_outlives_its_deletions(server, database):
    database.run("CREATE TABLE t (id int PRIMARY KEY, micros bigint)")
    server.rows(pipe(database, "t"))
    server.rows(
        """CREATE DYNAMIC TABLE kept TARGET_LAG = '100 ms'
           FROZEN WHERE (at < SYSDATE() - INTERVAL '3 seconds')
           AS SELECT id, TO_TIMESTAMP(micros, 6) AS at FROM t"""
    )
    server.rows("ALTER PIPE p PAUSE")
    database.run(f"INSERT INTO t VALUES (1, {time.time_ns() // 1000})")
    time.sleep(5)
    database.run("DELETE FROM t", f"INSERT INTO t VALUES (2, {time.time_ns() // 1000})")
    server.rows("ALTER PIPE p RESUME")

    def both_have_frozen():
        rows = server.rows("SELECT id, metadata$is_frozen FROM kept ORDER BY 1")
        assert rows == [(1, True), (2, True)]

    eventually(both_have_frozen, AssertionError)
