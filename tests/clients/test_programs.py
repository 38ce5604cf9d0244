"""Clients that are programs of their own: JDBC, node-postgres, dbt and Prometheus."""

import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path
from urllib.request import urlopen

import openapi_spec_validator

HERE = Path(__file__).parent
EXAMPLES = HERE.parents[1] / "examples"
JDBC_DRIVER = os.environ.get("JDBC_DRIVER", "/usr/share/java/postgresql.jar")


def run(*command, **options):
    outcome = subprocess.run(
        command, capture_output=True, text=True, timeout=300, check=False, **options
    )
    assert outcome.returncode == 0, outcome.stdout + outcome.stderr
    return outcome.stdout


def test_jdbc(shop):
    url = f"jdbc:postgresql://127.0.0.1:{shop.port}/tidewell?user=tidewell"
    zone = "-Duser.timezone=America/Los_Angeles"
    run("java", "-ea", zone, "-cp", JDBC_DRIVER, HERE / "Jdbc.java", url)


def test_node_postgres(shop):
    run("node", HERE / "node-postgres.js", shop.url)


def test_dbt_builds_twice(server, tmp_path):
    project = shutil.copytree(EXAMPLES / "dbt", tmp_path / "project")
    environment = {**os.environ, "TIDEWELL_PG_PORT": str(server.port), "DO_NOT_TRACK": "1"}

    def dbt(*command):
        return run(Path(sys.executable).with_name("dbt"), *command, cwd=project, env=environment)

    for _ in range(2):
        assert "ERROR=0 SKIP=0" in dbt("build")
    dbt("docs", "generate")
    catalog = json.loads((project / "target/catalog.json").read_text())
    assert "revenue" in catalog["nodes"]["model.shop.revenue_by_region"]["columns"]
    server.run("INSERT INTO shop.raw_orders VALUES (100, 1, '2026-02-01', 'paid', 100000)")
    fresh = "SELECT revenue FROM shop.revenue_by_region WHERE region = 'north'"
    assert "1077.50" in server.run("SET MAX_STALENESS = '0 seconds'", fresh)


def test_prometheus_takes_the_metrics_and_the_rules(shop, tmp_path):
    shop.run('CREATE TABLE "odd ""\\name" (n INT); CREATE STREAM changes ON TABLE orders')
    metrics = urlopen(f"{shop.http}/metrics").read().decode()
    stamped = re.sub(r"(?m)^(tidewell_.*)$", r"\1 1700000000", metrics)
    (tmp_path / "metrics").write_text(stamped)
    run("promtool", "tsdb", "create-blocks-from", "openmetrics", "metrics", "blocks", cwd=tmp_path)
    run("promtool", "test", "rules", HERE / "alerts_test.yml")


def test_the_description_is_valid_openapi(server):
    openapi_spec_validator.validate(json.load(urlopen(f"{server.http}/openapi.json")))
