import os
import re
import subprocess

import pytest


def cells(output):
    return [[cell.strip() for cell in line.split("|")] for line in output.splitlines()]


def test_tables_are_listed_and_described(shop):
    listed = cells(shop.run(r"\dt"))
    assert ["public", "orders", "table", "tidewell"] in listed
    assert ["public", "per_customer", "table", "tidewell"] in listed
    described = shop.run(r"\d orders")
    assert ["customer", "character varying(20)", "", "not null", ""] in cells(described)
    assert ["amount", "numeric(10,2)", "", "", "0"] in cells(described)
    assert '"orders_pkey" PRIMARY KEY, btree (id)' in described


@pytest.mark.parametrize(
    ("command", "shown"),
    [
        (r"\d", "large"),
        (r"\d+", "what was sold"),
        (r"\d+ orders", "who paid"),
        (r"\d+ large", "amount > 5"),
        (r"\d+ public.per_customer", "Access method: dynamic"),
        (r"\dt public.ord*", "orders"),
        (r"\dv", "large"),
        (r"\di", "orders_pkey"),
        (r"\dn", "public"),
        (r"\du", "Superuser"),
        (r"\l", "UTF8"),
        (r"\df", "0 rows"),
        ("SHOW DYNAMIC TABLES", "INCREMENTAL"),
        ("SELECT version()", "Tidewell"),
    ],
)
def test_what_else_it_shows(shop, command, shown):
    assert shown in shop.run(command)


@pytest.mark.parametrize("options", ["", "CSV HEADER", "(FORMAT csv, NULL 'none')", "BINARY"])
def test_copy_out_and_in_again_keeps_every_value(server, tmp_path, options):
    columns = "(s TEXT, n NUMBER(20,4), f DOUBLE, b BINARY, t TIMESTAMP_LTZ, v VARIANT, k BOOLEAN)"
    server.run(
        f"CREATE TABLE a {columns}; CREATE TABLE b {columns}",
        r"""INSERT INTO a VALUES
            (E'tab\t "q", \\N\r\nline', -0.0050, 1e300, X'00ff', '1999-12-31 23:59:59.5+02',
             '{"a": [1, null]}'::json, TRUE),
            ('', 10000, 'NaN', X'', NULL, 'null'::json, FALSE),
            ('none', 0, 0.1, NULL, NULL, '"x"'::json, NULL),
            ('\.', NULL, NULL, NULL, NULL, NULL, NULL),
            (NULL, NULL, NULL, NULL, NULL, NULL, NULL)""",
        rf"\copy a TO '{tmp_path}/rows' {options}",
    )
    assert "COPY 5" in server.run(rf"\copy b FROM '{tmp_path}/rows' {options}")
    assert "(0 rows)" in server.run("SELECT * FROM a EXCEPT SELECT * FROM b")


def test_a_bad_row_is_named_and_nothing_is_loaded(shop):
    outcome = shop.psql(r"\copy orders (id, customer) FROM STDIN CSV", input="8,cy\nnine,di\n")
    assert "row 2, column id" in outcome.stderr
    assert "(3 rows)" in shop.run("SELECT * FROM orders")


def test_an_error_points_at_its_place(shop):
    errors = shop.psql("SELECT 1;\nSELECT 'é', amont FROM orders").stderr
    assert re.search(r"LINE 2: SELECT 'é', amont FROM orders\n {20}\^\nHINT: .*amount", errors)


def test_scram_over_tls_with_channel_binding(start, tmp_path):
    certificate, key = tmp_path / "cert.pem", tmp_path / "key.pem"
    subject = ["-subj", "/CN=localhost", "-addext", "subjectAltName=IP:127.0.0.1"]
    request = ["openssl", "req", "-x509", "-newkey", "rsa:2048", "-nodes", *subject]
    subprocess.run([*request, "-out", certificate, "-keyout", key], check=True)
    server = start("--password", "pässword", "--tls-cert", certificate, "--tls-key", key)
    strict = f"{server.url}?sslmode=verify-full&sslrootcert={certificate}&channel_binding=require"

    def attempt(url, password):
        return server.psql("SELECT 42", url=url, env={**os.environ, "PGPASSWORD": password})

    assert "42" in attempt(strict, "pässword").stdout
    assert "password authentication failed" in attempt(strict, "other").stderr
    assert "only TLS" in attempt(f"{server.url}?sslmode=disable", "pässword").stderr
