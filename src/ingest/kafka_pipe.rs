//! A pipe over a topic: commits each batch of messages with the offsets that follow it.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};
use tidewell_connectors::{KafkaConfig, KafkaReader};

use super::copy::BoundCopy;
use super::load::Load;
use super::pipes::Pipe;
use crate::error::{Code, Error, Result};
use crate::storage::{Commit, Record, Store};

const IDLE_WAIT: Duration = Duration::from_millis(100);
/// While there is a backlog, messages are gathered for this long to share a commit.
const GATHER_TIME: Duration = Duration::from_millis(100);

/// The next offset in each partition, kept under the topic's name.
#[derive(Default, Serialize, Deserialize)]
struct Offsets {
    cluster: Option<String>,
    next: BTreeMap<i32, i64>,
}

impl Record for Offsets {
    const KIND: &str = "kafka_offsets";
}

/// Reads from the stored offsets until `is_outdated`, or until something fails.
pub fn follow(
    pipe: &Pipe,
    store: &Store,
    (copy, config): (&BoundCopy, &KafkaConfig),
    is_outdated: &dyn Fn() -> bool,
) -> Result<()> {
    let mut offsets: Offsets = store.record(pipe.object.id, &config.topic)?.unwrap_or_default();
    let mut reader = KafkaReader::connect(config, copy.decoder.clone(), &offsets.next)?;
    if let Some(cluster) = reader.cluster_id()
        && *offsets.cluster.get_or_insert_with(|| cluster.clone()) != cluster
    {
        let message = format!(
            "its offsets in topic {} are from another Kafka cluster; DROP PIPE forgets them",
            config.topic
        );
        return Err(Error::new(Code::Conflict, message));
    }
    let source = format!("topic {}", config.topic);
    while !is_outdated() {
        let mut load = Load::new(store, &copy.target, copy.on_error, &source, Some(&pipe.object));
        let (mut batch, started, mut has_moved) = (reader.poll(IDLE_WAIT)?, Instant::now(), false);
        let mut produced_at = None;
        let backlog = loop {
            produced_at = produced_at.or(batch.produced_at.map(|millis| {
                (millis.max(0) as u64).saturating_mul(1000).max(pipe.object.created_at)
            }));
            let is_moving = !batch.next_offsets.is_empty();
            has_moved |= is_moving;
            offsets.next.extend(batch.next_offsets);
            load.push(batch.decoded)?;
            if !is_moving
                || batch.backlog.is_none_or(|behind| behind == 0)
                || started.elapsed() > GATHER_TIME
            {
                break batch.backlog;
            }
            batch = reader.poll(Duration::ZERO)?;
        };
        if has_moved {
            let mut commit = Commit::default();
            let tally = load.finish(&mut commit)?;
            commit.put(pipe.object.id, &config.topic, &offsets);
            pipe.count(&tally, pipe.commit(copy.target.table.id, commit, is_outdated)?);
        }
        let mut status = pipe.status.lock();
        (status.backlog, status.error, status.is_connected) = (backlog, None, true);
        status.waiting_since = produced_at.or(status.waiting_since).filter(|_| backlog > Some(0));
        status.last_delay =
            produced_at.map(|time| store.clock.wall().saturating_sub(time)).or(status.last_delay);
    }
    Ok(())
}
