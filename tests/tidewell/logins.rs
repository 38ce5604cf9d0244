//! Guessing is slowed on both ports, and what credentials have opened ends with them.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::time::Instant;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use postgres::error::SqlState;
use postgres::fallible_iterator::FallibleIterator;
use postgres::{NoTls, SimpleQueryMessage};
use serde_json::{Value, json};

use crate::support::*;

const ADMIN: &str = "tidewell:secret";
const ENDLESS: &str = "WITH g AS (SELECT SEQ8() n FROM TABLE(GENERATOR(ROWCOUNT => 100000)))
                       SELECT a.n + b.n FROM g a, g b";

struct Site {
    server: Server,
    directory: tempfile::TempDir,
}

fn basic(pair: &str) -> String {
    format!("Basic {}", BASE64_STANDARD.encode(pair))
}

impl Site {
    /// It has no password yet, and `u` may do anything.
    fn open() -> Self {
        let directory = tempfile::tempdir().unwrap();
        let server = Server::start(directory.path(), 1);
        server.client.sql(
            "CREATE USER u; GRANT ROLE accountadmin TO USER u;
             CREATE TABLE t (n INT); INSERT INTO t VALUES (1); CREATE STREAM s ON TABLE t",
        );
        Self { server, directory }
    }

    fn secured() -> Self {
        let site = Self::open();
        let script =
            "ALTER USER u SET PASSWORD = 'pw'; ALTER USER tidewell SET PASSWORD = 'secret'";
        site.server.client.sql(script);
        site
    }

    fn run(&self, authorization: &str, script: &str) -> Reply {
        self.server.client.post("/v1/sql", &[("authorization", authorization)], script)
    }

    #[track_caller]
    fn administer(&self, script: &str) -> Value {
        let answer = self.run(&basic(ADMIN), script).ok();
        answer["results"].as_array().unwrap().last().unwrap()["rows"].clone()
    }

    fn log_in(&self, user: &str, password: &str) -> Reply {
        let body = json!({"user": user, "password": password}).to_string();
        self.server.client.post("/v1/login", &[], body)
    }

    fn login_token(&self) -> String {
        format!("Bearer {}", self.log_in("u", "pw").ok()["token"].as_str().unwrap())
    }

    fn named_token(&self, name: &str) -> String {
        let rows = self.administer(&format!("ALTER USER u ADD TOKEN {name}"));
        format!("Bearer {}", rows[0][1].as_str().unwrap())
    }

    fn connect(&self, pair: &str) -> Result<postgres::Client, postgres::Error> {
        let url = self.server.postgres_url.replace("tidewell@", &format!("{pair}@"));
        postgres::Client::connect(&url, NoTls)
    }

    /// Sends a request whose body is said to have `length` bytes, and reads nothing.
    fn begin(&self, route: &str, authorization: &str, length: usize, body: &str) -> TcpStream {
        let address = self.server.client.url.trim_start_matches("http://");
        let mut socket = TcpStream::connect(address).unwrap();
        socket.set_read_timeout(Some(PATIENCE)).unwrap();
        let head = format!(
            "{route} HTTP/1.1\r\nhost: localhost\r\nconnection: close\r\naccept: text/csv\r\n\
             content-type: text/csv\r\nauthorization: {authorization}\r\ncontent-length: {length}"
        );
        write!(socket, "{head}\r\n\r\n{body}").unwrap();
        socket
    }

    fn await_statements(&self, start: &str, count: u64) {
        let query =
            format!("SELECT COUNT(*) FROM TABLE(QUERY_HISTORY()) WHERE query_text LIKE '{start}%'");
        eventually(|| Some(self.administer(&query)).filter(|rows| *rows != json!([[count]])));
    }

    /// That the one row of `t` is as it was, and that nobody has a lock on it.
    #[track_caller]
    fn assert_rolled_back(&self) {
        let script = "SET STATEMENT_TIMEOUT_IN_SECONDS = 60; UPDATE t SET n = n; SELECT n FROM t";
        assert_eq!(self.administer(script), json!([[1]]));
    }

    /// Whether a wrong guess was refused as one, and not turned away unjudged.
    fn guess(&self, way: usize, user: &str) -> bool {
        match way % 4 {
            0 => self.log_in(user, "wrong").status == 401,
            1 => self.run(&basic(&format!("{user}:wrong")), "SELECT 1").status == 401,
            2 => {
                let error = self.connect(&format!("{user}:wrong")).err().unwrap();
                error.code() == Some(&SqlState::INVALID_PASSWORD)
            }
            _ => self.run("Bearer tw_3_wrong", "SELECT 1").status == 401,
        }
    }
}

/// All that comes until the server closes the connection.
fn rest_of(mut socket: impl Read) -> String {
    let mut bytes = Vec::new();
    if let Err(error) = socket.read_to_end(&mut bytes) {
        assert_eq!(error.kind(), std::io::ErrorKind::ConnectionReset);
    }
    String::from_utf8_lossy(&bytes).into_owned()
}

fn started(socket: TcpStream) -> BufReader<TcpStream> {
    let (mut reader, mut line) = (BufReader::new(socket), String::new());
    reader.read_line(&mut line).unwrap();
    assert_eq!(line, "HTTP/1.1 200 OK\r\n");
    reader
}

#[test]
fn parallel_guesses_share_one_allowance_and_keep_nobody_out() {
    // Each has its ways of guessing, whom it aims at, and the most that are judged at once and in a second.
    type Aim = fn(u64) -> String;
    let attacks: [(usize, Aim, f64, f64); 3] = [
        (3, |_| "u".to_owned(), 5.0, 1.0),
        (3, |_| "nobody".to_owned(), 5.0, 1.0),
        (4, |number| format!("user{number}"), 8.0, 2.0),
    ];
    for (ways, aim, at_once, each_second) in attacks {
        let site = &Site::secured();
        let (token, judged, is_over) =
            (site.named_token("job"), &AtomicU64::new(0), &AtomicBool::new(false));
        let began = Instant::now();
        std::thread::scope(|scope| {
            for way in 0..ways {
                scope.spawn(move || {
                    while !is_over.load(Ordering::Relaxed) && began.elapsed() < PATIENCE {
                        let user = aim(judged.load(Ordering::Relaxed));
                        judged.fetch_add(site.guess(way, &user).into(), Ordering::Relaxed);
                    }
                });
            }
            eventually(|| Some(judged.load(Ordering::Relaxed)).filter(|count| *count < 10));
            site.run(&token, "SELECT 1").ok();
            site.login_token();
            site.connect("u:pw").unwrap();
            is_over.store(true, Ordering::Relaxed);
        });
        let most = at_once + each_second * began.elapsed().as_secs_f64();
        assert!(judged.load(Ordering::Relaxed) as f64 <= most, "{judged:?} of {most}");
    }
}

#[test]
fn guesses_that_wait_take_no_place_of_other_clients() {
    let site = &Site::secured();
    // They outnumber the places for requests.
    let guesses: Vec<_> =
        (0..300).map(|_| site.begin("POST /v1/sql", &basic("u:wrong"), 8, "SELECT 1")).collect();
    std::thread::scope(|scope| {
        for _ in 0..50 {
            scope.spawn(|| site.connect(ADMIN).unwrap().batch_execute("SELECT 1").unwrap());
            scope.spawn(|| site.administer("SELECT 1"));
        }
    });
    let last = rest_of(guesses.last().unwrap());
    assert!(last.starts_with("HTTP/1.1 429") && last.contains("retry-after"), "{last}");
    drop(guesses);
    site.login_token();
}

#[test]
fn a_name_that_does_not_exist_keeps_its_salt_through_a_restart() {
    let salt_of = |server: &Server, user: &str| {
        let address = server.postgres_url.split(['@', '/']).nth(3).unwrap();
        let mut socket = TcpStream::connect(address).unwrap();
        let sized = |body: &[u8]| [&(body.len() as u32 + 4).to_be_bytes()[..], body].concat();
        let first = [&b"SCRAM-SHA-256\0\0\0\0\x0b"[..], b"n,,n=,r=abc"].concat();
        socket.write_all(&sized(format!("\0\x03\0\0user\0{user}\0\0").as_bytes())).unwrap();
        socket.write_all(&[&b"p"[..], &sized(&first)].concat()).unwrap();
        socket.shutdown(std::net::Shutdown::Write).unwrap();
        rest_of(socket).split(",s=").nth(1).unwrap().split(',').next().unwrap().to_owned()
    };
    let Site { server, directory } = Site::secured();
    let before = ["u", "nobody", "other"].map(|user| salt_of(&server, user));
    drop(server);
    let server = Server::start(directory.path(), 1);
    assert_eq!(["U", "NOBODY", "other"].map(|user| salt_of(&server, user)), before);
    assert!(before[1] != before[2] && before[0].len() == before[1].len());
}

/// Opens one of each kind of HTTP work, and sees that `revoke` ends them all.
fn assert_ends_http_work(site: &Site, credentials: &str, revoke: impl FnOnce()) {
    let begin = |route, body: &str| site.begin(route, credentials, body.len(), body);
    let session = site.run(credentials, "BEGIN; UPDATE t SET n = 2").ok()["session"].clone();
    let long_poll = begin("GET /v1/streams/s?wait=300", "");
    let append = site.begin("POST /v1/tables/t/rows", credentials, 6, "n\n7\n");
    let stalled = site.begin("POST /v1/tables/t/rows", credentials, 6, "n\n7\n");
    let events = started(begin("GET /v1/tables/t/changes", ""));
    let download = started(begin("POST /v1/sql", ENDLESS));
    let statement = begin("POST /v1/sql", "CALL SYSTEM$WAIT(1, 'hours'); DELETE FROM t");
    site.await_statements("CALL", 1);

    revoke();
    // The server may have closed it already.
    drop((&append).write_all(b"8\n"));
    assert!(rest_of(events).contains("28P01"));
    assert!(!rest_of(download).ends_with("\r\n0\r\n\r\n"), "a cut result must not look whole");
    for socket in [long_poll, statement] {
        assert!(rest_of(socket).starts_with("HTTP/1.1 401"));
    }
    for socket in [append, stalled] {
        assert!(!rest_of(socket).starts_with("HTTP/1.1 200"));
    }
    site.assert_rolled_back();
    site.run(credentials, "SELECT 1").error(401);
    site.administer("CREATE USER IF NOT EXISTS u; ALTER USER u UNSET DISABLED");
    let commit = json!({"sql": "COMMIT", "session": session}).to_string();
    assert_eq!(site.run(&site.named_token("later"), &commit).error(400)["code"], "25000");
}

/// The same for PostgreSQL connections.
fn assert_ends_connections(site: &Site, pair: &str, revoke: impl FnOnce()) {
    let [mut idle, mut locking, mut running, mut subscribed, mut not_reading] =
        [(); 5].map(|()| site.connect(pair).unwrap());
    locking.batch_execute("BEGIN; UPDATE t SET n = 2").unwrap();
    let mut changes = subscribed.copy_out("COPY (SUBSCRIBE t) TO STDOUT").unwrap();
    changes.read_exact(&mut [0]).unwrap();
    let rows = not_reading.copy_out(&format!("COPY ({ENDLESS}) TO STDOUT")).unwrap();
    std::thread::scope(|scope| {
        let waiting = scope.spawn(|| running.batch_execute("CALL SYSTEM$WAIT(1, 'hours')"));
        site.await_statements("CALL", 1);
        revoke();
        assert_eq!(waiting.join().unwrap().unwrap_err().code(), Some(&SqlState::INVALID_PASSWORD));
    });
    site.assert_rolled_back();
    assert!(locking.batch_execute("COMMIT").is_err());
    for mut reader in [changes, rows] {
        assert!(std::io::copy(&mut reader, &mut std::io::sink()).is_err());
    }
    // It sends nothing, and is closed all the same.
    let error = idle.notifications().timeout_iter(PATIENCE).next();
    assert_eq!(error.unwrap_err().code(), Some(&SqlState::INVALID_PASSWORD));
}

const REVOCATIONS: [&str; 5] = [
    "ALTER USER u SET PASSWORD = 'other'",
    "ALTER USER u UNSET PASSWORD",
    "ALTER USER u SET DISABLED = TRUE",
    "DROP USER u",
    "CREATE OR REPLACE USER u PASSWORD = 'other'",
];

#[test]
fn what_a_password_opened_over_postgres_ends_with_it() {
    for revocation in REVOCATIONS {
        let site = Site::secured();
        assert_ends_connections(&site, "u:pw", || drop(site.administer(revocation)));
    }
}

#[test]
fn what_a_password_opened_over_http_ends_with_it() {
    for (index, revocation) in REVOCATIONS.into_iter().enumerate() {
        let site = Site::secured();
        let credentials = if index % 2 == 0 { site.login_token() } else { basic("u:pw") };
        assert_ends_http_work(&site, &credentials, || drop(site.administer(revocation)));
    }
}

#[test]
fn what_a_token_opened_ends_with_it_and_nothing_else_does() {
    for is_login in [false, true] {
        let site = Site::secured();
        let (named, login) = (site.named_token("job"), site.login_token());
        let (others, mut connection) =
            ([site.named_token("other"), site.login_token()], site.connect("u:pw").unwrap());
        if is_login {
            let headers = [("authorization", login.as_str())];
            let sign_out = || site.server.client.try_send("DELETE", "/v1/login", &headers, &[]);
            assert_ends_http_work(&site, &login, || assert_eq!(sign_out().unwrap().status, 204));
        } else {
            let remove = || drop(site.run(&named, "ALTER USER u REMOVE TOKEN job").ok());
            assert_ends_http_work(&site, &named, remove);
        }
        others.iter().for_each(|other| drop(site.run(other, "SELECT 1").ok()));
        connection.batch_execute("SELECT 1").unwrap();
    }
}

#[test]
fn a_first_password_ends_what_was_opened_without_one() {
    let secure = |site: &Site| drop(site.administer("ALTER USER tidewell SET PASSWORD = 'secret'"));
    for user in ["tidewell", "u"] {
        let site = Site::open();
        assert_ends_connections(&site, user, || secure(&site));
    }
    let site = Site::open();
    assert_ends_http_work(&site, &site.login_token(), || secure(&site));
}

#[test]
fn the_client_that_changes_its_own_password_goes_on() {
    let site = Site::open();
    let mut first = site.connect("tidewell").unwrap();
    first.batch_execute("ALTER USER tidewell SET PASSWORD = 'secret'; SELECT 1").unwrap();
    first.batch_execute("ALTER USER u SET PASSWORD = 'pw'").unwrap();
    let [mut changer, mut other] = [(); 2].map(|()| site.connect("u:pw").unwrap());
    changer
        .batch_execute("ALTER USER u SET PASSWORD = 'a'; ALTER USER u SET PASSWORD = 'b'")
        .unwrap();
    changer.batch_execute("SELECT 1").unwrap();
    assert!(other.batch_execute("ALTER USER u SET PASSWORD = 'stolen'").is_err());
    site.run(&basic("u:b"), "ALTER USER u SET PASSWORD = 'c'; SELECT 1").ok();
    assert!(changer.batch_execute("SELECT 1").is_err());

    let script = "ALTER USER u SET PASSWORD = 'd'; ALTER USER u REMOVE TOKEN job; SELECT 1";
    assert_eq!(site.run(&site.named_token("job"), script).error(401)["statement"], 3);
    // The statement that ends a client's own pass has taken effect, and says so.
    let mut last = site.connect("u:d").unwrap();
    let answer = last.simple_query("ALTER USER u UNSET PASSWORD").unwrap();
    assert!(matches!(answer[..], [SimpleQueryMessage::CommandComplete(_)]));
    assert!(last.batch_execute("SELECT 1").is_err());
}

#[test]
fn a_held_transaction_lasts_as_long_as_its_client() {
    let site = Site::secured();
    let token = site.login_token();
    let begin = |script: &str| {
        let request = json!({"sql": script, "hold": true}).to_string();
        let session = site.run(&token, &request).ok()["session"].clone();
        (
            format!("POST /v1/transactions/{}/hold", session["transaction"].as_str().unwrap()),
            session,
        )
    };
    let hold = |route: &str| site.begin(route, &token, 0, "");
    let (route, _) = begin("BEGIN; UPDATE t SET n = 2");
    let holder = started(hold(&route));
    assert!(rest_of(hold(&route)).starts_with("HTTP/1.1 409"));
    drop(holder);
    site.assert_rolled_back();

    // Those that are held outlast one that began later and never is. So does one that is refused a hold.
    let kept = [(); 5].map(|()| begin("BEGIN"));
    // Another user's hold is on nothing.
    drop(started(site.begin(&kept[0].0, &basic(ADMIN), 0, "")));
    let _holders: Vec<_> = kept[..4].iter().map(|(route, _)| started(hold(route))).collect();
    assert!(rest_of(hold(&kept[4].0)).starts_with("HTTP/1.1 429"));
    begin("BEGIN; UPDATE t SET n = 2");
    site.assert_rolled_back();
    for (_, session) in kept {
        site.run(&token, &json!({"sql": "COMMIT", "session": session}).to_string()).ok();
    }
}
