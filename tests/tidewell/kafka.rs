//! Pipes from librdkafka's mock cluster, which listens on the loopback address.

use rdkafka::ClientConfig;
use rdkafka::mocking::MockCluster;
use rdkafka::producer::{BaseProducer, BaseRecord, DefaultProducerContext, Producer};

use crate::support::*;

pub struct Topic {
    producer: BaseProducer,
    cluster: MockCluster<'static, DefaultProducerContext>,
}

impl Topic {
    pub fn new(partitions: i32) -> Self {
        let cluster = MockCluster::new(1).unwrap();
        cluster.create_topic("t", partitions, 1).unwrap();
        let mut config = ClientConfig::new();
        config.set("bootstrap.servers", cluster.bootstrap_servers()).set("linger.ms", "0");
        Self { producer: config.create().unwrap(), cluster }
    }

    pub fn send(&self, partition: i32, payload: &str) {
        self.producer
            .send(BaseRecord::<(), str>::to("t").partition(partition).payload(payload))
            .unwrap();
        while self.producer.in_flight_count() > 0 {
            self.producer.poll(std::time::Duration::from_millis(1));
        }
    }

    pub fn pipe(&self, name: &str, table: &str) -> String {
        format!(
            "CREATE OR REPLACE PIPE {name} AS COPY INTO {table} FROM KAFKA(BROKERS => '{}', TOPIC => 't')
             FILE_FORMAT = (TYPE = JSON) MATCH_BY_COLUMN_NAME = CASE_INSENSITIVE",
            self.cluster.bootstrap_servers()
        )
    }
}

fn piped() -> (Db, Topic) {
    let (mut db, topic) = (Db::new(2), Topic::new(2));
    topic.send(0, r#"{"n": 1}"#);
    db.run(&format!("CREATE TABLE t (n INT); {}", topic.pipe("p", "t")));
    db.wait_for("SELECT * FROM t", &["1"]);
    (db, topic)
}

#[test]
fn a_bad_message_is_kept_with_its_place_and_blocks_nothing() {
    let (mut db, topic) = piped();
    for payload in [r#"{"n": 2}"#, r#"{"n": "many"}"#, r#"{"n": 3}"#] {
        topic.send(1, payload);
    }
    db.wait_for("SELECT * FROM t", &["1", "2", "3"]);
    let rejected = db.rows("SHOW REJECTED RECORDS");
    assert_eq!(rejected.len(), 1);
    assert!(
        rejected[0].contains("t p topic t partition 1, offset 1")
            && rejected[0].ends_with(r#"{"n": "many"}"#),
        "{rejected:?}"
    );
}

#[test]
fn offsets_outlive_a_restart_a_replacement_and_an_outage_but_not_a_drop() {
    let (mut db, topic) = piped();
    db.restart(1);
    topic.send(0, r#"{"n": 2}"#);
    db.wait_for("SELECT * FROM t", &["1", "2"]);

    topic.cluster.broker_down(1).unwrap();
    db.run(&topic.pipe("p", "t"));
    eventually(|| Some(db.rows("SHOW PIPES")).filter(|pipes| pipes[0].ends_with("NULL NULL")));
    topic.cluster.broker_up(1).unwrap();
    topic.send(1, r#"{"n": 3}"#);
    db.wait_for("SELECT * FROM t", &["1", "2", "3"]);

    db.run(&format!("DROP PIPE p; {}", topic.pipe("p", "t")));
    db.wait_for("SELECT n, COUNT(*) FROM t GROUP BY n", &["1 2", "2 2", "3 2"]);
}

#[test]
fn a_pipe_waits_for_its_table_and_follows_the_name() {
    let (mut db, topic) = piped();
    assert!(db.run("DROP TABLE t").notices[0].starts_with("pipe p is broken"));
    topic.send(0, r#"{"n": 2, "note": "new"}"#);
    db.run("CREATE TABLE t (note VARCHAR, n INT)");
    db.wait_for("SELECT * FROM t", &["new 2"]);
}

#[test]
fn a_pipe_from_the_latest_offset_gets_all_that_follows_its_creation() {
    let (mut db, topic) = piped();
    db.run(&format!(
        "DROP PIPE p; {}",
        topic.pipe("p", "t").replace("'t')", "'t', START => 'latest')")
    ));
    topic.send(0, r#"{"n": 2}"#);
    db.wait_for("SELECT * FROM t", &["1", "2"]);
}

#[test]
fn offsets_are_not_used_on_another_cluster() {
    let ((mut db, _first), other) = (piped(), Topic::new(2));
    other.send(0, r#"{"n": 2}"#);
    assert!(db.run(&other.pipe("p", "t")).notices[0].contains("another Kafka cluster"));
}
