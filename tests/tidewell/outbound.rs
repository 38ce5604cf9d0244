//! External functions, webhooks and mail.

use serde_json::{Value, json};

use crate::endpoints::{Endpoint, Received};
use crate::support::*;

/// Answers each row with its arguments.
fn echo(request: &Received) -> String {
    let rows = request.json()["data"].as_array().unwrap().clone();
    let row = |row: &Value| json!([row[0], row.as_array().unwrap()[1..]]);
    json!({"data": rows.iter().map(row).collect::<Vec<_>>()}).to_string()
}

fn with_function(service: &Endpoint, definition: &str) -> Db {
    let mut db = Db::new(2);
    db.run(&format!(
        "CREATE API INTEGRATION api API_ALLOWED_PREFIXES = ('{0}/v1') API_BLOCKED_PREFIXES = ('{0}/v1/admin')
           API_KEY = 'hush' ENABLED = TRUE;
         CREATE EXTERNAL FUNCTION f{definition} API_INTEGRATION = api AS '{0}/v1/f'",
        service.url
    ));
    db
}

#[test]
fn rows_go_in_numbered_batches() {
    let service = Endpoint::start(|request| (200, echo(request)));
    let mut db = with_function(
        &service,
        "(n INT, day DATE, note VARCHAR) RETURNS VARIANT MAX_BATCH_ROWS = 2 HEADERS = ('tier' = 'a')",
    );
    let rows = db.rows(
        r#"SELECT f(column1, '2026-01-02', column2) FROM VALUES (1, '"]'), (2, NULL), (3, 'c')"#,
    );
    assert_eq!(
        rows,
        [r#"[1,"2026-01-02","\"]"]"#, r#"[2,"2026-01-02",null]"#, r#"[3,"2026-01-02","c"]"#]
    );
    let [first, second] = &service.all()[..] else { panic!("two batches were due") };
    assert_eq!(second.json(), json!({"data": [[0, 3, "2026-01-02", "c"]]}));
    let header = |name: &str| first.headers[name].as_str();
    assert_eq!(
        [header("sf-external-function-name"), header("sf-custom-tier"), header("x-api-key")],
        ["F", "a", "hush"]
    );
    let id = "sf-external-function-query-batch-id";
    assert_ne!(first.headers[id], second.headers[id]);
    assert_eq!(
        db.rows("SELECT SUM(f(SEQ4(), NULL, NULL)[0]::INT) FROM TABLE(GENERATOR(ROWCOUNT => 10))"),
        ["45"]
    );
}

#[test]
fn a_batch_is_retried_and_polled_under_one_id() {
    let mut statuses = [429, 503, 202, 202, 200].into_iter();
    let service =
        Endpoint::start(move |_| (statuses.next().unwrap(), r#"{"data": [[0, "7"]]}"#.to_owned()));
    assert_eq!(with_function(&service, "() RETURNS INT").rows("SELECT f() + 1"), ["8"]);
    let requests = service.all();
    assert_eq!(
        requests.iter().map(|each| &each.start[..3]).collect::<Vec<_>>(),
        ["POS", "POS", "POS", "GET", "GET"]
    );
    assert!(requests.iter().all(|each| each.headers["sf-external-function-query-batch-id"]
        == requests[0].headers["sf-external-function-query-batch-id"]));
}

#[test]
fn a_wrong_answer_is_never_a_row() {
    let answers = [
        (200, r#"{"data": [[1, 1], [0, 2]]}"#),
        (200, r#"{"data": [[0, 1]]}"#),
        (200, "<p>"),
        (400, "no"),
        (307, ""),
    ];
    for (status, body) in answers {
        let service = Endpoint::start(move |_| (status, body.to_owned()));
        let error = with_function(&service, "(n INT) RETURNS INT")
            .try_run("SELECT f(column1) FROM VALUES (1), (2)")
            .unwrap_err();
        assert_eq!((error.sqlstate(), service.all().len()), ("38000", 1), "{error}");
    }
}

#[test]
fn only_what_the_integration_allows_is_called() {
    let service = Endpoint::start(|request| (200, echo(request)));
    let mut db = with_function(&service, "(n INT) RETURNS VARIANT");
    for path in [
        "/v2/f",
        "/v10",
        "/v1/../v2",
        "/v1/%2e%2e/v2",
        "/v1/..%2fv2",
        "/v1/admin/f",
        "/v1//%61dmin",
    ] {
        let create = format!(
            "CREATE EXTERNAL FUNCTION g() RETURNS INT API_INTEGRATION = api AS '{}{path}'",
            service.url
        );
        assert_eq!(db.try_run(&create).unwrap_err().sqlstate(), "42501", "{path}");
    }
    db.run("CREATE VIEW v AS SELECT f(1) AS n");
    for query in ["SELECT f(1) AS n", "SELECT * FROM v"] {
        assert_eq!(
            db.try_run(&format!("CREATE DYNAMIC TABLE d AS {query}")).unwrap_err().sqlstate(),
            "0A000"
        );
    }
    for setting in [
        "ENABLED = FALSE".to_owned(),
        format!("ENABLED = TRUE API_ALLOWED_PREFIXES = ('{}/v2')", service.url),
    ] {
        db.run(&format!("ALTER API INTEGRATION api SET {setting}"));
        assert_eq!(db.try_run("SELECT * FROM v").unwrap_err().sqlstate(), "42501");
    }
    assert!(service.is_quiet());
}

#[test]
fn a_message_stays_text_in_a_webhook() {
    let (mut db, hook) = (Db::new(1), Endpoint::start(|_| (204, String::new())));
    let mut send = |options: &str| {
        db.run(&format!(
            r#"CREATE OR REPLACE NOTIFICATION INTEGRATION hook TYPE = WEBHOOK WEBHOOK_URL = '{}/hush' {options};
               CALL SYSTEM$SEND_SNOWFLAKE_NOTIFICATION(
                 SNOWFLAKE.NOTIFICATION.TEXT_PLAIN('a", "b": "&c=<\\\n'), SNOWFLAKE.NOTIFICATION.INTEGRATION('hook'))"#,
            hook.url
        ));
        hook.next()
    };
    let text = "a\", \"b\": \"&c=<\\\n";
    assert_eq!(send("").body, text);
    let template = r#"WEBHOOK_BODY_TEMPLATE = '{"in": "> SNOWFLAKE_WEBHOOK_MESSAGE", "bare": SNOWFLAKE_WEBHOOK_MESSAGE}'"#;
    assert_eq!(send(template).json(), json!({"in": format!("> {text}"), "bare": text}));
    let form = "WEBHOOK_BODY_TEMPLATE = 't=SNOWFLAKE_WEBHOOK_MESSAGE'
                WEBHOOK_HEADERS = ('Content-Type' = 'application/x-www-form-urlencoded', 'X-Key' = 'hush')";
    assert_eq!(send(form).body, "t=a%22%2C%20%22b%22%3A%20%22%26c%3D%3C%5C%0A");

    db.run("CREATE TASK failing ERROR_INTEGRATION = hook AS SELECT 1 / 0; EXECUTE TASK failing");
    assert!(hook.next().body.contains("USER%5FTASK%5FFAILED"));
    for shown in
        ["SELECT * FROM TABLE(QUERY_HISTORY())", "DESCRIBE INTEGRATION hook", "SHOW INTEGRATIONS"]
    {
        assert!(!db.rows(shown).concat().contains("hush"), "{shown}");
    }
}

#[test]
fn mail_has_only_its_own_recipients_and_headers() {
    let (mut db, server) = (Db::new(1), Endpoint::mail_server());
    let create = |name: &str| {
        format!(
            "CREATE NOTIFICATION INTEGRATION {name} TYPE = EMAIL SMTP_HOST = '127.0.0.1' SMTP_PORT = {}
               ALLOWED_RECIPIENTS = ('a@example.com', 'b@example.com')",
            server.port
        )
    };
    db.run(&create("mail"));
    db.run(r"CALL SYSTEM$SEND_EMAIL('mail', 'a@example.com, B@example.com', 'Hi\r\nBcc: c@example.com', 'one\r\n.\r\nRCPT TO:<c@example.com>')");
    let mail = server.next();
    assert_eq!(mail.start, "<a@example.com><B@example.com>");
    assert!(
        !mail.body.contains("\nBcc") && mail.body.contains("\n..\nRCPT TO:<c@example.com>"),
        "{}",
        mail.body
    );

    db.run("SELECT SYSTEM$SEND_EMAIL('a@example.com', (SELECT 'rows: ' || COUNT(*) FROM information_schema.tables))");
    assert!(server.next().body.contains("\n\nrows: 0"));
    for recipients in ["c@example.com", r"a@example.com\r\nBcc: c@example.com", ""] {
        assert!(db.try_run(&format!("CALL SYSTEM$SEND_EMAIL('{recipients}', 'text')")).is_err());
    }
    db.run(&create("other"));
    assert!(
        db.try_run("CALL SYSTEM$SEND_EMAIL('a@example.com', 'text')").is_err() && server.is_quiet()
    );
}
