//! No two sinks write to one place. `tests/clients` has the targets that keep a mark of their sink.

use crate::endpoints::Endpoint;
use crate::support::*;

const TABLES: &str = "CREATE TABLE t (id INT PRIMARY KEY); CREATE TABLE u (id INT PRIMARY KEY)";

#[track_caller]
fn assert_refused(db: &mut Db, statement: &str, keeper: &str) {
    let error = db.try_run(statement).expect_err(statement);
    let (named, _) = error.message().split_once(" keeps ").expect(statement);
    assert_eq!(named.rsplit([' ', '.']).next(), Some(keeper), "{statement}: {error}");
}

#[test]
fn every_kind_of_target_is_kept_for_one_sink_however_it_is_spelled() {
    let mut db = Db::new(1);
    std::fs::create_dir(db.path("out")).unwrap();
    std::os::unix::fs::symlink(db.path("out"), db.path("link")).unwrap();
    db.run(&format!(
        "{TABLES}; CREATE STAGE own; CREATE STAGE out URL = 'file://{0}/out/';
         CREATE STAGE linked URL = 'file://{0}/link/a'",
        db.directory.path().display()
    ));
    // It hangs up at once, so no statement waits for it.
    let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let port = listener.local_addr().unwrap().port();
    std::thread::spawn(move || listener.incoming().for_each(drop));
    let kafka = rdkafka::mocking::MockCluster::new(1).unwrap();
    ["x", "y"].iter().for_each(|topic| kafka.create_topic(topic, 1, 1).unwrap());
    let brokers = kafka.bootstrap_servers();
    // A place, the same in other words, and a place beside it.
    for places in [
        [
            "POSTGRES(URL => 'postgres://a@{here}/d', TABLE => 'x')",
            "POSTGRES(URL => 'postgresql://b@{same}/d', TABLE => 'public.x')",
            "POSTGRES(URL => 'postgres://a@{here}/d', SCHEMA => 'other', TABLE => 'x')",
        ],
        [
            "MYSQL(URL => 'mysql://a@{here}/d', TABLE => 'x')",
            "MYSQL(URL => 'mariadb://b@{same}/%64', TABLE => x)",
            "MYSQL(URL => 'mysql://a@{here}/e', TABLE => 'x')",
        ],
        [
            "REDIS(URL => 'redis://{here}')",
            "REDIS(URL => 'redis://{same}/0', PREFIX => 't:1')",
            "REDIS(URL => 'redis://{here}/1', PREFIX => 't:')",
        ],
        [
            "REDIS(URL => 'redis://{here}', PREFIX => 'u:a')",
            "REDIS(URL => 'redis://{here}/')",
            "REDIS(URL => 'redis://{here}', PREFIX => 'ub:')",
        ],
        [
            "CLICKHOUSE(URL => 'http://{here}', TABLE => 'x')",
            "CLICKHOUSE(URL => 'http://{same}/', DATABASE => 'default', TABLE => 'x')",
            "CLICKHOUSE(URL => 'http://{here}/?database=d', TABLE => 'x')",
        ],
        [
            "DORIS(URL => 'http://{here}', DATABASE => 'd', TABLE => 'x', USER => 'a')",
            "DORIS(URL => 'http://{same}/', DATABASE => 'd', TABLE => 'x', USER => 'b')",
            "DORIS(URL => 'http://{here}', DATABASE => 'd', TABLE => 'y', USER => 'a')",
        ],
        [
            "OPENSEARCH(URL => 'http://{here}', INDEX => 'x')",
            "ELASTICSEARCH(URL => 'http://{same}/', INDEX => 'x')",
            "OPENSEARCH(URL => 'http://{here}', INDEX => 'xy')",
        ],
        [
            "KAFKA(BROKERS => '{brokers}', TOPIC => 'x')",
            "KAFKA(BROKERS => '{here}, PLAINTEXT://{brokers}', TOPIC => 'x')",
            "KAFKA(BROKERS => '{brokers}', TOPIC => 'y')",
        ],
        ["@own/a/", "@public.own/a/", "@own/a/b"],
        ["@out/a/b", "@linked/b", "@out/a/b FILE_FORMAT = (TYPE = PARQUET)"],
    ] {
        let [first, same, beside] = places.map(|place| {
            place
                .replace("{here}", &format!("127.0.0.1:{port}"))
                .replace("{same}", &format!("LocalHost:{port}"))
                .replace("{brokers}", &brokers)
        });
        db.run(&format!("CREATE SINK a FROM t INTO {first}; ALTER SINK a SUSPEND"));
        assert_refused(&mut db, &format!("CREATE SINK b FROM u INTO {same}"), "a");
        db.run(&format!("CREATE SINK b FROM u INTO {beside}"));
        let replace = format!("CREATE OR REPLACE SINK b FROM u INTO {same}");
        assert_refused(&mut db, &replace, "a");
        db.run(&format!("CREATE OR REPLACE SINK a FROM u INTO {same}"));
        db.run(&format!("DROP SINK a; {replace}; DROP SINK b"));
    }
}

#[test]
fn no_other_statement_brings_two_sinks_together() {
    let (mut db, index) = (Db::new(1), Endpoint::start(|_| (200, String::new())));
    let into = |name| format!("INTO OPENSEARCH(URL => '{}', INDEX => '{name}')", index.url);
    db.run(&format!(
        "{TABLES}; CREATE SCHEMA old; CREATE SINK a FROM public.t {}; USE SCHEMA public;
         CREATE SINK b FROM u {}",
        into("x"),
        into("y")
    ));
    assert_refused(&mut db, "ALTER SINK b SET INDEX = 'x'", "a");
    let undropped = db.run("DROP SCHEMA old; ALTER SINK b SET INDEX = 'x'; UNDROP SCHEMA old");
    assert!(undropped.notices.concat().contains("and is suspended"), "{undropped:?}");
    assert_refused(&mut db, "ALTER SINK old.a RESUME", "b");
    db.run("ALTER SINK b SUSPEND; ALTER SINK b RESUME; ALTER SINK b SET SHARED = TRUE");
    assert_refused(&mut db, "ALTER SINK old.a RESUME", "b");
    db.run("ALTER SINK old.a SET SHARED = TRUE; ALTER SINK old.a RESUME");
    assert_refused(&mut db, &format!("CREATE SINK c FROM t {}", into("x")), "a");

    let url = |name| format!("URL = 'file://{}'", db.path(name).display());
    let (one, two) = (url("one"), url("two"));
    db.run(&format!(
        "CREATE STAGE one {one}; CREATE STAGE two {two};
         CREATE SINK c FROM t INTO @one; CREATE SINK d FROM u INTO @two"
    ));
    assert_refused(&mut db, &format!("ALTER STAGE two SET {one}"), "c");
    assert_refused(&mut db, &format!("CREATE OR REPLACE STAGE two {one}"), "c");
}

#[test]
fn of_sinks_that_race_for_a_place_one_gets_it() {
    let mut db = Db::new(1);
    db.run(&format!("{TABLES}; CREATE STAGE out"));
    std::thread::scope(|scope| {
        for name in ["a", "b", "c", "d"] {
            let mut session = db.engine().session();
            scope.spawn(move || session.execute(&format!("CREATE SINK {name} FROM t INTO @out")));
        }
    });
    assert_eq!(db.rows("SHOW SINKS").len(), 1);
}

#[test]
fn a_restored_copy_sends_nothing_outside_until_it_is_told() {
    let (mut db, hook) = (Db::new(1), Endpoint::start(|_| (200, String::new())));
    let create = format!("CREATE OR REPLACE SINK s FROM t INTO WEBHOOK(URL => '{}')", hook.url);
    db.run(&format!("{TABLES}; {create}; CREATE STAGE own; CREATE SINK inside FROM t INTO @own"));
    db.run(&format!("CALL SYSTEM$BACKUP('{}')", db.path("backup").display()));
    db.close();
    hook.all();
    std::fs::rename(db.path("data"), db.path("moved")).unwrap();
    std::fs::rename(db.path("backup"), db.path("data")).unwrap();
    db.restart(1);
    db.run(&format!("INSERT INTO t VALUES (1); ALTER SINK inside REFRESH; {create}"));
    let error = db.try_run("ALTER SINK s REFRESH").unwrap_err();
    assert!(error.message().contains("is a copy") && hook.is_quiet(), "{error}");
    let (_, setting) = error.message().split_once("give this sink ").unwrap();
    db.run(&format!("ALTER SINK s SET {setting}; ALTER SINK s REFRESH; {create}"));
    db.restart(1);
    db.run("ALTER SINK s REFRESH");
    assert_eq!(hook.all().len(), 1);

    let moved = tidewell::Engine::open(db.path("moved")).unwrap();
    moved.session().execute("ALTER SINK s REFRESH").unwrap();
}
