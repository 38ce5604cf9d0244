//! Turns a topic's messages into batches, and tracks the position in each partition.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use rdkafka::Message;
use rdkafka::error::{KafkaError, RDKafkaErrorCode};

use super::client::{Client, Offsets};
use super::{KafkaConfig, KafkaStart};
use crate::decode::MessageDecoder;
use crate::{Decoded, Decoder, Error, Place};

const BROKER_TIMEOUT: Duration = Duration::from_secs(2);
/// How often to look for added partitions, which also shows whether the brokers still answer.
const TOPIC_CHECK_INTERVAL: Duration = Duration::from_secs(5);

pub struct KafkaReader {
    client: Client,
    messages: MessageDecoder,
    /// The next offset to read in each assigned partition.
    positions: Offsets,
    /// The positions from which the caller would resume.
    reported: Offsets,
    caught_up: BTreeSet<i32>,
    topic_checked: Instant,
    oldest_produced: Option<i64>,
}

#[derive(Debug)]
pub struct KafkaBatch {
    pub decoded: Decoded,
    /// The partitions whose position has changed. Store these even if there are no rows.
    pub next_offsets: BTreeMap<i32, i64>,
    /// Offsets behind the high watermarks, as last heard.
    pub backlog: Option<u64>,
    /// When its oldest message was produced, in milliseconds since the Unix epoch.
    pub produced_at: Option<i64>,
}

impl KafkaReader {
    /// Resumes at `next_offsets`. Fails within about two seconds if the topic is unavailable.
    pub fn connect(
        config: &KafkaConfig,
        decoder: Decoder,
        next_offsets: &BTreeMap<i32, i64>,
    ) -> Result<Self, Error> {
        let messages = MessageDecoder::new(&decoder)?;
        let client = Client::new(config)?;
        let deadline = Instant::now() + BROKER_TIMEOUT;
        let partitions = client.partitions(deadline)?;
        check_none_removed(&client, next_offsets, &partitions)?;
        let (starts, ends) = client.bounds(&partitions, deadline)?;
        // An offset past the end is left for the first fetch to find, since some brokers report
        // an end below the messages that they serve.
        if let Some((&partition, &offset)) =
            next_offsets.iter().find(|(partition, offset)| **offset < starts[partition])
        {
            return Err(out_of_range(&client, partition, offset, &starts, &ends));
        }

        // Once any offset is stored, a partition without one was added later, and is all new.
        let (positions, reported) = if config.start == KafkaStart::Latest && next_offsets.is_empty()
        {
            (ends, Offsets::new())
        } else {
            let mut positions = starts;
            positions.extend(next_offsets);
            (positions.clone(), positions)
        };
        client.assign(&positions)?;
        Ok(Self {
            client,
            messages,
            positions,
            reported,
            caught_up: BTreeSet::new(),
            topic_checked: Instant::now(),
            oldest_produced: None,
        })
    }

    /// Offsets mean something only on the cluster that gave them. Old brokers have no id.
    pub fn cluster_id(&self) -> Option<String> {
        self.client.cluster_id(BROKER_TIMEOUT)
    }

    /// Waits up to `wait` for a first message, then takes those at hand, up to one batch.
    /// After an error, drop the reader and connect again from the stored offsets.
    pub fn poll(&mut self, wait: Duration) -> Result<KafkaBatch, Error> {
        if self.topic_checked.elapsed() >= TOPIC_CHECK_INTERVAL {
            self.check_topic()?;
        }
        // Starting positions are reported at once: until they are stored, a restart moves them.
        let wait = if self.reported.is_empty() { Duration::ZERO } else { wait };
        self.receive(wait)?;

        // Passes trailing transaction markers, whose expiry would later look like lost messages.
        for (partition, offset) in self.client.positions()? {
            self.positions
                .entry(partition)
                .and_modify(|position| *position = offset.max(*position));
        }
        let mut next_offsets = self.positions.clone();
        next_offsets.retain(|partition, offset| self.reported.get(partition) != Some(offset));
        self.reported.extend(&next_offsets);
        Ok(KafkaBatch {
            decoded: self.messages.take()?,
            next_offsets,
            backlog: self.backlog(),
            produced_at: self.oldest_produced.take(),
        })
    }

    fn receive(&mut self, wait: Duration) -> Result<(), Error> {
        let started = Instant::now();
        while !self.messages.is_full() {
            let wait = if self.messages.is_empty() {
                wait.saturating_sub(started.elapsed())
            } else {
                Duration::ZERO
            };
            let event = match self.client.poll(wait) {
                None => break,
                Some(Err(event)) => event,
                Some(Ok(message)) => {
                    let (partition, offset) = (message.partition(), message.offset());
                    let position = self.positions.entry(partition).or_insert(offset);
                    if offset >= *position {
                        *position = offset + 1;
                        let produced = message.timestamp().to_millis();
                        self.oldest_produced =
                            self.oldest_produced.into_iter().chain(produced).min();
                        self.caught_up.remove(&partition);
                        self.messages.push(message.payload(), Place::Offset { partition, offset });
                    }
                    continue;
                }
            };
            self.handle(event)?;
        }
        Ok(())
    }

    fn handle(&mut self, event: KafkaError) -> Result<(), Error> {
        use RDKafkaErrorCode::*;
        match event {
            KafkaError::PartitionEOF(partition) => {
                self.caught_up.insert(partition);
                Ok(())
            }
            // librdkafka reconnects to a single broker by itself.
            KafkaError::MessageConsumption(BrokerTransportFailure | Resolve) => Ok(()),
            // Idle connections closing can raise this too, so ask before believing it.
            KafkaError::MessageConsumption(AllBrokersDown) => self.check_topic(),
            KafkaError::MessageConsumption(AutoOffsetReset | OffsetOutOfRange) => {
                let partitions: Vec<_> = self.positions.keys().copied().collect();
                let (starts, ends) =
                    self.client.bounds(&partitions, Instant::now() + BROKER_TIMEOUT)?;
                let lost = self.positions.iter().find(|(partition, offset)| {
                    !(starts[partition]..=ends[partition]).contains(offset)
                });
                Err(match lost {
                    Some((&partition, &offset)) => {
                        out_of_range(&self.client, partition, offset, &starts, &ends)
                    }
                    None => self.client.failure(event),
                })
            }
            _ => Err(self.client.failure(event)),
        }
    }

    fn check_topic(&mut self) -> Result<(), Error> {
        let deadline = Instant::now() + BROKER_TIMEOUT;
        let mut partitions = self.client.partitions(deadline)?;
        check_none_removed(&self.client, &self.positions, &partitions)?;
        partitions.retain(|partition| !self.positions.contains_key(partition));
        if !partitions.is_empty() {
            let (starts, _) = self.client.bounds(&partitions, deadline)?;
            self.client.assign(&starts)?;
            self.positions.extend(starts);
        }
        self.topic_checked = Instant::now();
        Ok(())
    }

    /// Unknown while a partition has been read past the end last heard of.
    fn backlog(&self) -> Option<u64> {
        let ends = self.client.known_ends();
        self.positions
            .iter()
            .filter(|(partition, _)| !self.caught_up.contains(partition))
            .map(|(partition, position)| u64::try_from(ends.get(partition)? - position).ok())
            .sum()
    }
}

fn check_none_removed(client: &Client, known: &Offsets, partitions: &[i32]) -> Result<(), Error> {
    match known.keys().find(|partition| !partitions.contains(partition)) {
        None => Ok(()),
        Some(partition) => Err(Error::OffsetOutOfRange(format!(
            "topic {} no longer has partition {partition}, so it was probably \
             recreated; {RESTART_ADVICE}",
            client.topic()
        ))),
    }
}

const RESTART_ADVICE: &str = "drop the pipe and create it again to read what the topic holds now";

fn out_of_range(
    client: &Client,
    partition: i32,
    offset: i64,
    starts: &Offsets,
    ends: &Offsets,
) -> Error {
    let (topic, start, end) = (client.topic(), starts[&partition], ends[&partition]);
    let cause = if offset < start {
        "messages were deleted before they were loaded"
    } else {
        "the topic was probably recreated"
    };
    Error::OffsetOutOfRange(format!(
        "offset {offset} is out of range for partition {partition} of topic \
         {topic}, which runs from {start} to {end}: {cause}; {RESTART_ADVICE}"
    ))
}
