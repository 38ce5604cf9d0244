//! Hands over the messages of some topics, and tracks the position in each partition.

use std::collections::BTreeSet;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::time::{Duration, Instant};

use rdkafka::error::{KafkaError, RDKafkaErrorCode};
use rdkafka::message::{BorrowedMessage, Headers};
use rdkafka::{Message as _, Offset, Timestamp};

use super::client::Client;
use super::frontier::FrontierTracker;
use super::progress::{Mark, Offsets, Partition, Position, Progress};
use super::{KafkaBatch, KafkaConfig, KafkaStart, Reached};
use crate::{Decoder, Envelope, Error, Message, Place, RecordDecoder};

const BROKER_TIMEOUT: Duration = Duration::from_secs(2);
/// How often to look for added partitions, which also shows whether the brokers still answer.
const TOPIC_CHECK_INTERVAL: Duration = Duration::from_secs(2);

pub struct KafkaReader {
    client: Client,
    messages: RecordDecoder,
    progress: Progress,
    assigned: BTreeSet<Partition>,
    /// For a reader that stops, the offsets before which it does.
    limits: Option<Offsets>,
    losses: Vec<(String, String)>,
    topics_checked: Instant,
    /// Of the oldest and the newest message since the last batch.
    produced: Option<(i64, i64)>,
    frontier: FrontierTracker,
}

impl KafkaReader {
    /// Fails within a few seconds if a topic is unavailable.
    pub fn connect(
        config: &KafkaConfig,
        decoder: &Decoder,
        progress: Progress,
    ) -> Result<Self, Error> {
        let mut reader = Self {
            messages: RecordDecoder::for_messages(decoder, config.registry.as_ref())?,
            client: Client::new(config)?,
            progress,
            assigned: BTreeSet::new(),
            limits: None,
            losses: Vec::new(),
            topics_checked: Instant::now(),
            produced: None,
            frontier: FrontierTracker::default(),
        };
        let partitions = reader.client.partitions(Instant::now() + BROKER_TIMEOUT)?;
        if let Some(cluster) = reader.client.cluster_id(BROKER_TIMEOUT)
            && reader
                .progress
                .cluster
                .replace(cluster.clone())
                .is_some_and(|known| known != cluster)
        {
            for topic in std::mem::take(&mut reader.progress.topics).into_keys() {
                reader
                    .report_loss(&topic, "its offsets are from another Kafka cluster".to_owned())?;
            }
        }
        reader.assign_new(&partitions).map(|()| reader)
    }

    /// Makes the reader stop at the topics' current ends, or at the configured end.
    pub fn limit(&mut self) -> Result<(), Error> {
        let (partitions, deadline) =
            (Vec::from_iter(self.assigned.clone()), Instant::now() + BROKER_TIMEOUT);
        let (_, mut ends) = self.client.bounds(&partitions, deadline)?;
        if let Some(time) = self.client.config.end {
            ends.extend(self.client.offsets_at(&partitions, Offset::Offset(time), deadline)?);
        }
        self.limits = Some(ends);
        Ok(())
    }

    /// Store it with the rows of every batch so far, even if they have none.
    pub fn progress(&self) -> &Progress {
        &self.progress
    }

    /// How far the batches so far reach, if that is known. It asks the brokers now and then, and does not wait.
    pub fn reached(&mut self) -> Option<Reached> {
        self.frontier.reached(&self.client, &self.progress)
    }

    /// Gives the consumer group the offsets that have been stored.
    pub fn tell_group(&self) {
        let mut offsets = self.progress.offsets();
        offsets.retain(|partition, _| self.assigned.contains(partition));
        self.client.tell_group(&offsets);
    }

    /// Waits up to `wait` for a first message, then takes those at hand, up to one batch.
    /// After an error, drop the reader and connect again from the stored progress.
    pub fn poll(&mut self, wait: Duration) -> Result<KafkaBatch, Error> {
        if self.topics_checked.elapsed() >= TOPIC_CHECK_INTERVAL {
            self.check_topics()?;
        }
        self.receive(wait)?;
        // Passes trailing transaction markers, whose expiry would later look like lost messages.
        for (partition, offset) in self.client.positions()? {
            if let Some(position) =
                self.progress.get(&partition).filter(|position| position.next < offset)
            {
                self.progress.set(&partition, Position { next: offset, ..position });
            }
        }
        Ok(KafkaBatch {
            decoded: self.messages.take()?,
            losses: std::mem::take(&mut self.losses),
            backlog: self.backlog(),
            produced: self.produced.take(),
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
            let Some(polled) = self.client.poll(wait) else { break };
            if let Some(event) = polled.as_ref().err().cloned() {
                drop(polled);
                self.handle(event)?;
                continue;
            }
            let message = polled.map_err(|error| self.client.failure(error))?;
            let (topic, partition, offset) =
                (message.topic(), message.partition(), message.offset());
            let Some(position) = self
                .progress
                .topics
                .get_mut(topic)
                .and_then(|positions| positions.get_mut(&partition))
            else {
                continue;
            };
            let mark = Mark {
                offset,
                timestamp: message.timestamp().to_millis(),
                bytes: message.key_len() + message.payload_len(),
            };

            if position.last.is_some_and(|last| last.offset == offset && last != mark) {
                let (topic, partition) = (topic.to_owned(), partition);
                drop(message);
                return self.start_again(&topic, format!("offset {offset} of partition {partition} has another message now, so it was recreated"));
            }
            let is_past_limit = self.limits.as_ref().is_some_and(|limits| {
                limits.get(&(topic.to_owned(), partition)).is_none_or(|limit| offset >= *limit)
            });
            if offset >= position.next {
                *position = Position { next: offset + 1, last: Some(mark) };
                if let Some(time) = mark.timestamp {
                    let (oldest, newest) = self.produced.unwrap_or((time, time));
                    self.produced = Some((oldest.min(time), newest.max(time)));
                }
                if !is_past_limit {
                    let (place, envelope) =
                        (Place::Offset { partition, offset }, &|| envelope(&message));
                    self.messages.push(&Message {
                        place,
                        key: message.key(),
                        value: message.payload(),
                        envelope,
                    })?;
                }
            }
        }
        Ok(())
    }

    fn handle(&mut self, event: KafkaError) -> Result<(), Error> {
        use RDKafkaErrorCode::*;
        match event {
            // librdkafka reconnects to a single broker by itself.
            KafkaError::PartitionEOF(_)
            | KafkaError::MessageConsumption(BrokerTransportFailure | Resolve) => Ok(()),
            // Idle connections closing can raise this too, so ask before believing it.
            KafkaError::MessageConsumption(AllBrokersDown) => self.check_topics(),
            KafkaError::MessageConsumption(AutoOffsetReset | OffsetOutOfRange) => {
                let partitions = Vec::from_iter(self.assigned.clone());
                let (_, ends) = self.client.bounds(&partitions, Instant::now() + BROKER_TIMEOUT)?;
                let offsets = self.progress.offsets();
                // Messages that were deleted are found on connecting again.
                match ends.iter().find(|(partition, end)| offsets.get(partition) > Some(end)) {
                    Some((partition @ (topic, number), end)) => {
                        let next = offsets[partition];
                        self.start_again(topic, format!("offset {next} is out of range for partition {number}, which ends at {end}, so it was probably recreated"))
                    }
                    None => Err(self.client.failure(event)),
                }
            }
            _ => Err(self.client.failure(event)),
        }
    }

    fn check_topics(&mut self) -> Result<(), Error> {
        let partitions = self.client.partitions(Instant::now() + BROKER_TIMEOUT)?;
        self.assign_new(&partitions)
    }

    /// Starts to read those of `partitions` that are not assigned yet.
    fn assign_new(&mut self, partitions: &[Partition]) -> Result<(), Error> {
        let is_removed = |partition: &Partition| {
            !partitions.contains(partition)
                && partitions.iter().any(|(topic, _)| *topic == partition.0)
        };
        if let Some((topic, number)) = self.progress.offsets().into_keys().find(is_removed) {
            return self.start_again(
                &topic,
                format!("it no longer has partition {number}, so it was probably recreated"),
            );
        }
        let new: Vec<_> = partitions
            .iter()
            .filter(|partition| !self.assigned.contains(partition))
            .cloned()
            .collect();
        let asked_at = Instant::now();
        let (starts, ends) = self.client.bounds(&new, asked_at + BROKER_TIMEOUT)?;
        let (firsts, mut resumed) = (self.first_offsets(&new, &starts, &ends)?, Offsets::new());
        for (partition @ (topic, number), &start) in &starts {
            let mut position = self
                .progress
                .get(partition)
                .unwrap_or(Position { next: firsts[partition], last: None });
            // An offset past the end is left for the first fetch to find, since some brokers report
            // an end below the messages that they serve.
            if position.next < start {
                self.report_loss(topic, format!("offsets {} to {} of partition {number} were deleted before they were loaded", position.next, start - 1))?;
                position = Position { next: start, last: None };
            }
            self.progress.set(partition, position);
            // The last message is read again, to see that it is still the same.
            let last = position.last.map(|last| last.offset).filter(|offset| *offset >= start);
            resumed.insert(partition.clone(), last.unwrap_or(position.next));
        }
        if !resumed.is_empty() {
            self.client.assign(&resumed)?;
        }
        self.assigned.extend(new);
        self.frontier.add(asked_at, ends);
        (self.progress.has_started, self.topics_checked) = (true, Instant::now());
        Ok(())
    }

    fn first_offsets(
        &self,
        partitions: &[Partition],
        starts: &Offsets,
        ends: &Offsets,
    ) -> Result<Offsets, Error> {
        let (config, deadline) = (&self.client.config, Instant::now() + 2 * BROKER_TIMEOUT);
        if self.progress.has_started || partitions.is_empty() {
            return Ok(starts.clone());
        }
        let mut offsets = if config.start == KafkaStart::Earliest { starts } else { ends }.clone();
        if let KafkaStart::Time(time) = config.start {
            offsets.extend(self.client.offsets_at(partitions, Offset::Offset(time), deadline)?);
        }
        if config.starts_with_group {
            offsets.extend(self.client.group_offsets(partitions, deadline)?);
        }
        Ok(offsets)
    }

    /// Reads a topic from its start, as another one with the same name.
    fn start_again(&mut self, topic: &str, fact: String) -> Result<(), Error> {
        self.report_loss(topic, fact)?;
        self.progress.topics.remove(topic);
        (self.client, self.assigned) = (Client::new(&self.client.config)?, BTreeSet::new());
        self.frontier = FrontierTracker::default();
        self.check_topics()
    }

    fn report_loss(&mut self, topic: &str, fact: String) -> Result<(), Error> {
        if !self.client.config.skips_losses {
            return Err(Error::OffsetOutOfRange(format!(
                "topic {topic}: {fact}; to go on with what it holds now, replace the pipe with ON_DATA_LOSS => 'continue'"
            )));
        }
        self.losses.push((topic.to_owned(), fact));
        Ok(())
    }

    /// A partition that has been read past its last known end counts as having no backlog.
    fn backlog(&self) -> u64 {
        let ends = self.limits.clone().unwrap_or_else(|| self.client.known_ends());
        let behind = |partition| {
            u64::try_from(ends.get(partition)? - self.progress.get(partition)?.next).ok()
        };
        self.assigned.iter().filter_map(behind).sum()
    }
}

fn envelope(message: &BorrowedMessage) -> Envelope {
    // A header whose name is not UTF-8 makes the library panic, and is left out.
    let header = |index| {
        let header =
            catch_unwind(AssertUnwindSafe(|| message.headers()?.try_get(index))).ok()??;
        Some((header.key.to_owned(), header.value.map(<[u8]>::to_vec)))
    };
    Envelope {
        topic: message.topic().to_owned(),
        key: message.key().map(<[u8]>::to_vec),
        headers: (0..message.headers().map_or(0, Headers::count)).filter_map(header).collect(),
        timestamp: message.timestamp().to_millis(),
        is_append_time: matches!(message.timestamp(), Timestamp::LogAppendTime(_)),
        is_tombstone: message.payload().is_none(),
    }
}
