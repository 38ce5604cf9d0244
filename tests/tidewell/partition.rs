//! A server and two workers, each in a network namespace of its own, between which packets are dropped.

use std::process::Command;

use crate::support::*;
use crate::workers::*;

const INSIDE: &str = "TIDEWELL_TEST_NAMESPACES";
const QUERY: &str = "SELECT n % 7, SUM(n) FROM t GROUP BY 1";

/// Host 0 is the server. Each has a cable to each of the others.
struct Hosts(String);

fn ip(arguments: &str) {
    assert!(
        Command::new("ip").args(arguments.split(' ')).status().unwrap().success(),
        "ip {arguments}"
    );
}

fn address(host: usize) -> String {
    format!("10.77.0.{}", host + 1)
}

impl Hosts {
    fn create(&self) {
        let prefix = &self.0;
        for host in 0..3 {
            ip(&format!("netns add {prefix}{host}"));
            ip(&format!("-n {prefix}{host} link set lo up"));
        }
        for (one, other) in [(0, 1), (0, 2), (1, 2)] {
            ip(&format!(
                "link add to{other} netns {prefix}{one} type veth peer name to{one} netns {prefix}{other}"
            ));
            for (near, far) in [(one, other), (other, one)] {
                ip(&format!(
                    "-n {prefix}{near} address add {} peer {} dev to{far}",
                    address(near),
                    address(far)
                ));
                ip(&format!("-n {prefix}{near} link set to{far} up"));
            }
        }
    }

    fn run(&self, host: usize, program: impl AsRef<std::ffi::OsStr>) -> Command {
        let mut command = Command::new("ip");
        command.args(["netns", "exec", &format!("{}{host}", self.0)]).arg(program).envs([SECRET]);
        command
    }

    /// Frames for a hardware address that nobody has are lost, and neither end is told.
    fn set_cut(&self, one: usize, other: usize, is_cut: bool) {
        for (near, far) in [(one, other), (other, one)] {
            let (verb, entry) = if is_cut {
                ("replace", " lladdr 02:00:00:00:00:99 nud permanent")
            } else {
                ("delete", "")
            };
            ip(&format!(
                "-n {}{near} neighbour {verb} {} dev to{far}{entry}",
                self.0,
                address(far)
            ));
        }
    }
}

#[test]
#[ignore = "needs root, to make network namespaces"]
fn a_worker_that_is_cut_off_loses_and_repeats_no_change() {
    if let Ok(prefix) = std::env::var(INSIDE) {
        return cut_and_mend(&Hosts(prefix));
    }
    let hosts = Hosts(format!("tidewell-{}-", std::process::id()));
    let output = std::panic::catch_unwind(|| {
        hosts.create();
        let mut inside = hosts.run(0, std::env::current_exe().unwrap());
        inside.env(INSIDE, &hosts.0).args(["--ignored", "partition::"]).output().unwrap()
    });
    (0..3).for_each(|host| ip(&format!("netns delete {}{host}", hosts.0)));
    assert_one_test_passed(&output.unwrap());
}

fn cut_and_mend(hosts: &Hosts) {
    let start = |host| {
        Worker::from_command(
            &mut hosts.run(host, tidewell().get_program()),
            &format!("{}:7481", address(host)),
        )
    };
    let (mut db, mut workers) = (Db::new(1), [1, 2].map(start));
    db.run(&format!(
        "CREATE WAREHOUSE w {}; CREATE TABLE t AS SELECT n FROM {};
         CREATE DYNAMIC TABLE sums (r, total) TARGET_LAG = '1 second' WAREHOUSE = w AS {QUERY}",
        addresses(&workers),
        numbered(50_000)
    ));
    // A worker from everything, and then only the workers from each other.
    for cables in [&[(0, 2), (1, 2)][..], &[(1, 2)]] {
        let before =
            db.rows("CREATE OR REPLACE STREAM changes ON DYNAMIC TABLE sums; SELECT * FROM sums");
        cables.iter().for_each(|&(one, other)| hosts.set_cut(one, other, true));
        db.run(&format!("INSERT INTO t SELECT n FROM {}", numbered(50_000)));
        db.wait_for("SHOW WAREHOUSES ->> SELECT state, last_error LIKE '%does not answer%' OR last_error LIKE '%has not called%' FROM $1", &["UNAVAILABLE true"]);
        db.run("DELETE FROM t WHERE n % 100 = (SELECT MIN(n % 100) FROM t)");
        assert_eq!(db.rows("SELECT * FROM sums"), before);
        assert_eq!(db.rows("SHOW DYNAMIC TABLES ->> SELECT data_timestamp < DATEADD(second, -5, CURRENT_TIMESTAMP()) FROM $1"), ["true"]);

        cables.iter().for_each(|&(one, other)| hosts.set_cut(one, other, false));
        let expected = db.rows(QUERY);
        db.wait_for("SELECT * FROM sums", &Vec::from_iter(expected.iter().map(String::as_str)));
        let mut changes = |action| {
            db.rows(&format!("SELECT r, total FROM changes WHERE metadata$action = '{action}'"))
        };
        assert_eq!([changes("DELETE"), changes("INSERT")], [before, expected]);
        assert!(workers.iter_mut().all(Worker::is_running));
    }
}
