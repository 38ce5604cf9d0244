import datetime as dt
import threading
from decimal import Decimal

import psycopg
import psycopg2
import pytest
from psycopg import errors
from psycopg.types.json import Jsonb

VALUES = {
    "BOOLEAN": [True, False],
    "INT": [0, -(2**63), 2**63 - 1, 40000],
    "NUMBER(30,8)": [Decimal(text) for text in ["0", "-0.00000001", "1E+4", "123456789012.3456"]],
    "DOUBLE": [0.1, -1e-300, float("inf")],
    "TEXT": ["", "it's", "a\\", "\\'; DROP TABLE t; --", "\\n\n\\x41", "$1 ? é 🌊"],
    "BINARY": [b"", b"\x00\\\xff'"],
    "DATE": [dt.date(1969, 12, 31), dt.date(2026, 2, 28)],
    "TIME": [dt.time(0), dt.time(23, 59, 59, 120000)],
    "TIMESTAMP": [dt.datetime.fromisoformat("1999-12-31 23:59:59.999999")],
    "TIMESTAMP_LTZ": [dt.datetime.fromisoformat("2026-06-01 12:00-07:30")],
}


@pytest.mark.parametrize("way", ["text", "binary", "quoted by psycopg 3", "quoted by psycopg2"])
def test_values_come_back_as_they_were_sent(server, way):
    connection = (psycopg2 if "2" in way else psycopg).connect(server.url)
    cursor = psycopg.ClientCursor(connection) if "3" in way else connection.cursor()
    place = {"text": "%t", "binary": "%b"}.get(way, "%s")
    for index, (column_type, values) in enumerate(VALUES.items()):
        t = f"table_{index}"
        cursor.execute(f"CREATE TABLE {t} (n INT, v {column_type})")
        cursor.executemany(
            f"INSERT INTO {t} VALUES (%s, {place})", list(enumerate([*values, None]))
        )
        cursor.execute(
            f"SELECT v FROM {t} ORDER BY n", **({"binary": True} if way == "binary" else {})
        )
        read = [bytes(v) if isinstance(v, memoryview) else v for (v,) in cursor.fetchall()]
        assert read == [*values, None], column_type
        for number, value in enumerate(values):
            cursor.execute(f"SELECT n FROM {t} WHERE v = {place}", [value])
            assert cursor.fetchall() == [(number,)], value


def test_a_stored_definition_keeps_the_meaning_of_its_backslashes(server):
    with psycopg.connect(server.url, autocommit=True) as connection:
        connection.execute(r"CREATE VIEW v AS SELECT 'C:\new\' AS plain, E'a\tb' AS escaped")
        assert connection.execute("SELECT * FROM v").fetchone() == ("C:\\new\\", "a\tb")


def test_json_and_lists(shop):
    with psycopg.connect(shop.url) as connection:
        document = {"a": [1, "\\"]}
        assert connection.execute("SELECT %s", [Jsonb(document)]).fetchone() == (document,)
        query = "SELECT id FROM orders WHERE id = ANY(%s) AND customer = ANY(%s) LIMIT %s"
        assert connection.execute(query, [[1, 3], ["bo", 'x"y'], 5]).fetchall() == [(3,)]


def test_a_transaction_is_all_or_nothing(shop):
    count = "SELECT COUNT(*) FROM orders"
    with psycopg.connect(shop.url) as one, psycopg.connect(shop.url, autocommit=True) as other:
        assert one.execute("DELETE FROM orders WHERE customer = %s", ["ann"]).rowcount == 2
        assert (one.execute(count).fetchone(), other.execute(count).fetchone()) == ((1,), (3,))
        with pytest.raises(errors.UniqueViolation):
            one.execute("INSERT INTO orders (id, customer) VALUES (3, 'cy')")
        with pytest.raises(errors.InFailedSqlTransaction):
            one.execute(count)
        one.commit()
        assert other.execute(count).fetchone() == (3,)

        one.execute("CREATE TABLE kept (n INT)")
        one.execute("INSERT INTO kept VALUES (1)")
        one.rollback()
        assert one.execute("SELECT * FROM kept").fetchall() == []

        one.execute("DELETE FROM orders WHERE id = 1")
        with pytest.raises(errors.DivisionByZero), one.transaction():
            one.execute("UPDATE orders SET amount = 1 / (id - 3)")
        one.commit()
        one.execute("ALTER DYNAMIC TABLE per_customer REFRESH")
        assert one.execute("SELECT SUM(total) FROM per_customer").fetchone() == (9,)
        one.rollback()
        one.read_only = True
        with pytest.raises(errors.ReadOnlySqlTransaction):
            one.execute("DELETE FROM orders")


def test_what_cannot_be_done_exactly_is_refused(server):
    with psycopg.connect(server.url, autocommit=True) as connection:
        connection.execute("CREATE TABLE t (n SERIAL, v VARIANT)")
        with pytest.raises(errors.DataError):
            connection.execute("INSERT INTO t (v) VALUES (%s)", ["{1,2}"])
        connection.execute("BEGIN; SAVEPOINT a")
        with pytest.raises(errors.DivisionByZero):
            block = "BEGIN INSERT INTO t (v) VALUES (NULL); SELECT 1 / 0; END"
            connection.execute(f"EXECUTE IMMEDIATE $$ {block} $$")
        with pytest.raises(errors.FeatureNotSupported):
            connection.execute("ROLLBACK TO a")


def test_an_escaped_line_feed_and_an_interval(server):
    with psycopg.connect(server.url) as connection:
        connection.execute("CREATE TABLE t (s TEXT)")
        with connection.cursor().copy("COPY t FROM STDIN") as copy:
            copy.write("a\\\nb\nc\\\\\n")
        assert connection.execute("SELECT s FROM t ORDER BY s").fetchall() == [("a\nb",), ("c\\",)]
    cursor = psycopg2.connect(server.url).cursor()
    cursor.execute("SELECT '2026-01-02'::TIMESTAMP - %s", [dt.timedelta(hours=1)])
    assert cursor.fetchone() == (dt.datetime.fromisoformat("2026-01-01 23:00"),)


def test_cancelling_and_timing_out(server):
    with psycopg.connect(server.url, autocommit=True) as connection:
        done = threading.Event()

        def cancel():
            while not done.wait(0.1):
                connection.cancel_safe()

        canceller = threading.Thread(target=cancel)
        canceller.start()
        with pytest.raises(errors.QueryCanceled):
            connection.execute("CALL SYSTEM$WAIT(1, 'hours')")
        done.set()
        canceller.join()
        connection.execute("SET statement_timeout = '100ms'")
        with pytest.raises(errors.QueryCanceled):
            connection.execute("CALL SYSTEM$WAIT(1, 'hours')")


def test_copy_and_a_named_cursor(server):
    rows = [(n, f"row\t{n}") for n in range(20000)]
    with psycopg.connect(server.url) as connection:
        connection.execute("CREATE TABLE t (n INT, s TEXT)")
        with connection.cursor().copy("COPY t FROM STDIN") as copy:
            for row in rows:
                copy.write_row(row)
        with connection.cursor(name="all_rows") as cursor:
            cursor.itersize = 3000
            assert list(cursor.execute("SELECT * FROM t ORDER BY n")) == rows
        query = "COPY (SELECT * FROM t ORDER BY n) TO STDOUT (FORMAT binary)"
        with connection.cursor().copy(query) as copy:
            copy.set_types(["int8", "text"])
            assert list(copy.rows()) == rows


def test_subscribe_gives_the_rows_and_then_each_change(shop):
    with psycopg.connect(shop.url, autocommit=True) as connection:
        changes = connection.cursor().stream("SUBSCRIBE per_customer")
        assert {next(changes)[1:] for _ in range(2)} == {("ann", Decimal("12.5"), 1), ("bo", 7, 1)}
        shop.run("UPDATE orders SET amount = 8 WHERE id = 3")
        old, new = next(changes), next(changes)
        assert (old[1:], new[1:], old[0]) == (("bo", 7, -1), ("bo", 8, 1), new[0])
        changes.close()
        shop.run("DELETE FROM orders WHERE id = 3; ALTER DYNAMIC TABLE per_customer REFRESH")
        rest = f"SUBSCRIBE per_customer SINCE {new[0]} UNTIL {new[0] + 1} WITH PROGRESS"
        assert [row[1:] for row in connection.execute(rest)] == [("bo", 8, -1), (None,) * 3]
