//! A wall clock that is years ahead, in the tested process alone, and `tidewell rewind`.

use std::path::PathBuf;
use std::process::Command;
use std::sync::LazyLock;
use std::time::{SystemTime, UNIX_EPOCH};

use serde_json::json;

use crate::disk::{cut_power_at_each_sync, preloadable};
use crate::endpoints::Endpoint;
use crate::kafka::Topic;
use crate::sealed::opened_records;
use crate::support::*;

const DAY: u64 = 86_400;
const TEN_YEARS: u64 = 3652 * DAY;

static SHIM: LazyLock<PathBuf> = LazyLock::new(|| preloadable("wall_clock"));

/// A data directory, and a clock that can be set.
struct Machine(tempfile::TempDir);

impl Machine {
    fn new(script: &str) -> Self {
        let machine = Self(tempfile::tempdir().unwrap());
        machine.sql(0, script);
        machine
    }

    fn data(&self) -> PathBuf {
        self.0.path().join("data")
    }

    fn set_clock_ahead(&self, seconds: u64) {
        drop_file(&self.0.path().join("lead"), seconds.to_string());
    }

    fn command(&self, arguments: &[&str]) -> Command {
        let mut command = tidewell();
        command.env("LD_PRELOAD", &*SHIM).env("CLOCK_LEAD", self.0.path().join("lead"));
        command.args(arguments).arg("--data").arg(self.data());
        command
    }

    #[track_caller]
    fn sql(&self, seconds_ahead: u64, script: &str) -> String {
        self.set_clock_ahead(seconds_ahead);
        outcome(&mut self.command(&["sql", "--format", "csv", "-c", script])).unwrap()
    }

    fn rewind(&self, flags: &[&str]) -> Result<String, String> {
        run_on(&self.data(), &[&["rewind"], flags].concat())
    }

    /// The records that have a time, in microseconds, within a year of the one that the clock jumped to.
    fn records_of_the_future(&self) -> Vec<(String, String)> {
        let is_future = |number: &str| {
            let seconds = number.parse::<u64>().unwrap_or(0) / 1_000_000;
            seconds.abs_diff(real_seconds() + TEN_YEARS) < 365 * DAY
        };
        let mut records = opened_records(&self.data());
        records.retain(|(_, json)| {
            json.split(|character: char| !character.is_ascii_digit()).any(is_future)
        });
        records
    }
}

fn real_seconds() -> u64 {
    SystemTime::now().duration_since(UNIX_EPOCH).unwrap().as_secs()
}

fn days_ahead(client: &Client) -> u64 {
    let now = client.sql("SELECT DATE_PART(epoch_second, CURRENT_TIMESTAMP())")[0][0].as_u64();
    (now.unwrap() + DAY / 2 - real_seconds()) / DAY
}

#[test]
fn a_running_server_ignores_a_jump_and_a_restart_accepts_it() {
    let machine = Machine::new(
        "CREATE TABLE t AS SELECT SYSDATE() AS at; CREATE STREAM s ON TABLE t;
         CREATE DYNAMIC TABLE recent TARGET_LAG = DOWNSTREAM AS SELECT * FROM t WHERE at > SYSDATE() - INTERVAL '1 day';
         CREATE TABLE runs (n INT); CREATE TASK daily SCHEDULE = '24 hours' AS INSERT INTO runs VALUES (1);
         ALTER TASK daily RESUME; CREATE TABLE dropped (n INT); DROP TABLE dropped",
    );
    let server = Server::from_command(&mut machine.command(&["serve"]));
    let client = &server.client;
    let token = client
        .sql("INSERT INTO t SELECT * FROM t; ALTER USER tidewell ADD TOKEN own DAYS_TO_EXPIRY = 1");
    let token = token[0]
        .as_array()
        .unwrap()
        .iter()
        .find_map(|cell| cell.as_str().filter(|cell| cell.starts_with("tw_")));
    let bearer = format!("Bearer {}", token.unwrap());

    machine.set_clock_ahead(TEN_YEARS);
    let script = "CALL SYSTEM$WAIT(3); INSERT INTO t SELECT SYSDATE(); ALTER DYNAMIC TABLE recent REFRESH; UNDROP TABLE dropped;
                  SELECT (SELECT COUNT(*) FROM recent), (SELECT COUNT(*) FROM s), (SELECT COUNT(*) FROM runs)";
    let reply = client.post("/v1/sql", &[("Authorization", &bearer)], script).ok();
    assert_eq!(reply["results"][4]["rows"], json!([[3, 2, 0]]));
    client
        .post("/v1/sql", &[("Authorization", &bearer)], "ALTER USER tidewell REMOVE TOKEN own")
        .ok();
    assert_eq!(days_ahead(client), 0);
    let says = |server: &Server, text: &str| {
        eventually(|| Some(text).filter(|_| !server.log.lock().unwrap().concat().contains(text)))
    };
    says(&server, "the wall clock has jumped 3652.0 days ahead");
    machine.set_clock_ahead(0);
    says(&server, "has come back");
    drop(server);
    assert_eq!(machine.records_of_the_future(), []);

    machine.set_clock_ahead(TEN_YEARS);
    assert_eq!(days_ahead(&Server::from_command(&mut machine.command(&["serve"])).client), 3652);
    let server = Server::start(&machine.data(), 1);
    says(&server, "tidewell rewind");
    assert!(machine.rewind(&[]).unwrap_err().contains("is in use"));
    drop(server);
    assert!(machine.rewind(&[]).unwrap().contains("went back from"));
    assert_eq!(days_ahead(&Server::start(&machine.data(), 1).client), 0);
    assert!(machine.rewind(&[]).unwrap().contains("is not ahead"));
}

#[test]
fn no_kind_of_record_is_left_in_the_future() {
    let (machine, topic) = (Machine::new("SELECT 1"), Topic::new(1));
    topic.send(0, r#"{"n": 7}"#);
    let script = include_str!("../../formats/2/make.sql")
        .replace("{pipe from_topic}", &topic.pipe("from_topic", "loaded"));
    let more = "DROP SINK to_files; ALTER USER reader ADD TOKEN own DAYS_TO_EXPIRY = 30; DROP TABLE earlier;
                ALTER DYNAMIC TABLE totals SUSPEND; ALTER DYNAMIC TABLE totals SET TARGET_LAG = '1 hour';
                ALTER TASK keep_history RESUME; ALTER ALERT no_orders RESUME; ALTER ALERT no_orders SUSPEND;
                ALTER TABLE in_a_file RENAME TO renamed";
    machine.sql(TEN_YEARS, &format!("{script}{more}"));
    assert!(machine.records_of_the_future().len() > 50);
    machine.rewind(&["--discard-frozen-rows"]).unwrap();
    assert_eq!(machine.records_of_the_future(), []);
    run_on(&machine.data(), &["check"]).unwrap();
    let after = "USE shop.sales; UNDROP TABLE earlier; COPY INTO loaded FROM @inbox ON_ERROR = CONTINUE;
                 SELECT (SELECT COUNT(*) FROM earlier), (SELECT COUNT(*) FROM loaded),
                        (SELECT MAX(rejected_at) <= CURRENT_TIMESTAMP() FROM information_schema.rejected_records)";
    let printed = machine.sql(0, after);
    assert!(printed.ends_with("20000,2,true\n"), "{printed}");
}

#[test]
fn a_target_that_orders_frontiers_stands_in_the_way() {
    let hook = Endpoint::start(|_| (200, String::new()));
    for target in ["@outbox".to_owned(), format!("WEBHOOK(URL => '{}')", hook.url)] {
        let machine = Machine::new(&format!(
            "CREATE TABLE t (n INT PRIMARY KEY); CREATE STAGE outbox; CREATE SINK out FROM t INTO {target}"
        ));
        // It has sent nothing from that future.
        machine.sql(TEN_YEARS, "ALTER SINK out REFRESH");
        machine.rewind(&[]).unwrap();
        machine.sql(TEN_YEARS, "INSERT INTO t VALUES (1); ALTER SINK out REFRESH");
        let before = opened_records(&machine.data());
        assert!(machine.rewind(&[]).unwrap_err().contains("sink out has sent changes"));
        assert!(opened_records(&machine.data()) == before);
        machine.sql(0, "DROP SINK out");
        machine.rewind(&[]).unwrap();
    }
}

#[test]
fn frozen_rows_whose_sources_are_gone_thaw_only_on_request() {
    let machine = Machine::new(
        "CREATE TABLE raw AS SELECT CURRENT_DATE() AS day, 1 AS n;
         CREATE DYNAMIC TABLE daily TARGET_LAG = DOWNSTREAM FROZEN WHERE (day < CURRENT_DATE() - 30)
           AS SELECT day, SUM(n) AS n FROM raw GROUP BY 1",
    );
    let total = "ALTER DYNAMIC TABLE daily REFRESH; SELECT COALESCE(SUM(n), 0) FROM daily";
    let missed = format!(
        "ALTER DYNAMIC TABLE daily REFRESH; INSERT INTO raw SELECT day, 2 FROM raw; {total}"
    );
    assert!(machine.sql(TEN_YEARS, &missed).ends_with("\n1\n"));
    machine.rewind(&[]).unwrap();
    assert!(machine.sql(0, total).ends_with("\n3\n"));

    machine.sql(TEN_YEARS, "DELETE FROM raw WHERE day < CURRENT_DATE() - 30");
    assert!(machine.rewind(&[]).unwrap_err().contains("table raw may have lost"));
    assert!(machine.sql(0, total).ends_with("\n3\n"));
    machine.rewind(&["--discard-frozen-rows"]).unwrap();
    assert!(machine.sql(0, total).ends_with("\n0\n"));
}

#[test]
fn a_rewind_that_is_cut_short_has_happened_whole_or_not_at_all() {
    let machine = Machine::new(
        "CREATE TABLE t (n INT PRIMARY KEY); CREATE STREAM s ON TABLE t; CREATE TABLE seen (n INT);
         CREATE DYNAMIC TABLE logged TARGET_LAG = DOWNSTREAM AS SELECT COUNT(*) AS n FROM s",
    );
    let changes = format!(
        "INSERT INTO t {}; INSERT INTO seen SELECT n FROM s; DELETE FROM t WHERE n < 10;
         ALTER DYNAMIC TABLE logged REFRESH",
        numbered(10_000)
    );
    machine.sql(TEN_YEARS, &changes);
    let facts = "INSERT INTO t VALUES (0), (-1); ALTER DYNAMIC TABLE logged REFRESH;
                 SELECT (SELECT COUNT(*) FROM t), (SELECT COUNT(*) FROM s), (SELECT n FROM logged),
                        DATEDIFF(year, (SELECT MAX(__commit_timestamp) FROM s), CURRENT_TIMESTAMP())";
    cut_power_at_each_sync(&machine.data(), &["rewind"], |data| {
        run_on(data, &["check"]).unwrap();
        run_on(data, &["rewind"]).unwrap();
        let printed = run_on(data, &["sql", "--format", "csv", "-c", facts]).unwrap();
        assert!(printed.ends_with("\n9992,12,10012,0\n"), "{printed}");
    });
}
