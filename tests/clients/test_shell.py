"""`tidewell sql` at a real terminal."""

import os

import pexpect
import pytest
from conftest import BINARY

UP = "\x1b[A"


@pytest.fixture(params=["server", "directory"])
def shell(request, tmp_path):
    place = ["--data", str(tmp_path / "own")]
    if request.param == "server":
        place = ["--url", request.getfixturevalue("server").http]
    environment = {**os.environ, "TERM": "xterm", "TIDEWELL_HISTORY": str(tmp_path / "history")}
    (tmp_path / "history").touch(0o644)
    shell = pexpect.spawn(BINARY, ["sql", *place], env=environment, encoding="utf-8", timeout=120)
    shell.expect("tidewell> ")
    yield shell
    shell.close(force=True)


def enter(shell, keys, *expected):
    shell.send(keys + "\r")
    for pattern in expected:
        shell.expect(pattern)


def test_lines_completion_and_history(shell, tmp_path):
    enter(shell, "CREATE TABLE measurements", "-> ")
    enter(shell, "AS SELECT 41 AS humidity;", "time: ", "tidewell> ")
    enter(shell, "SELECT m.humi\t + 1 FROM measu\t m;", "42 │", "1 row", "tidewell> ")
    enter(shell, UP, "42 │", "tidewell> ")
    enter(shell, "SELECT humidty FROM measurements;", r"\n {9}\^", "humidity", "tidewell> ")
    enter(shell, r"\d", "TABLE", "tidewell> ")
    enter(shell, r"\lag", "is_late", "tidewell> ")
    enter(shell, "CREATE USER reader PASSWORD = 'hidden';", "done", "tidewell> ")
    enter(shell, "BEGIN;", r"tidewell\*> ")
    enter(shell, "ROLLBACK;", "tidewell> ")
    enter(shell, r"\q", pexpect.EOF)
    history = (tmp_path / "history").read_text()
    assert "humidty" in history and "hidden" not in history
    assert (tmp_path / "history").stat().st_mode & 0o077 == 0


def test_progress_shows_and_ctrl_c_cancels(shell):
    enter(shell, "CALL SYSTEM$WAIT(1, 'hours');", "Ctrl-C cancels")
    shell.sendintr()
    shell.expect("57014")
    shell.expect("tidewell> ")
    enter(shell, "SELECT 6 * 7;", "42 │")


def test_watching_shows_a_change(shell):
    enter(
        shell,
        "CREATE TABLE t (n INT); CREATE TASK add SCHEDULE = '1 second' AS "
        "INSERT INTO t SELECT COUNT(*) + 9000 FROM t; ALTER TASK add RESUME;",
        "time: ",
        "tidewell> ",
    )
    enter(shell, r"\watch t", "Ctrl-C stops", "9002")
    shell.sendintr()
    shell.expect("tidewell> ")
