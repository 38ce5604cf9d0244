//! A librdkafka consumer of one topic, and the questions that the reader asks the brokers.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use rdkafka::consumer::{BaseConsumer, Consumer, ConsumerContext};
use rdkafka::error::{KafkaResult, RDKafkaErrorCode};
use rdkafka::message::BorrowedMessage;
use rdkafka::{ClientConfig, ClientContext, Offset, Statistics, TopicPartitionList};

use super::KafkaConfig;
use crate::Error;

/// An offset for each partition.
pub(super) type Offsets = BTreeMap<i32, i64>;

pub(super) struct Client {
    consumer: BaseConsumer<EndTracker>,
    config: KafkaConfig,
}

/// Keeps the high watermarks, which librdkafka learns from fetches and reports as statistics.
#[derive(Default)]
struct EndTracker(Mutex<Offsets>);

impl EndTracker {
    fn ends(&self) -> MutexGuard<'_, Offsets> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl ClientContext for EndTracker {
    fn stats(&self, statistics: Statistics) {
        let partitions = statistics.topics.values().flat_map(|topic| topic.partitions.values());
        let known = partitions.filter(|partition| partition.hi_offset >= 0);
        self.ends().extend(known.map(|partition| (partition.partition, partition.hi_offset)));
    }
}

impl ConsumerContext for EndTracker {}

impl Client {
    pub fn new(config: &KafkaConfig) -> Result<Self, Error> {
        let consumer = ClientConfig::new()
            .set("bootstrap.servers", &config.brokers)
            .set("client.id", "tidewell")
            // librdkafka will not assign without a group, though the group is never joined.
            .set("group.id", "tidewell")
            .set("enable.auto.commit", "false")
            .set("enable.auto.offset.store", "false")
            .set("auto.offset.reset", "error")
            .set("isolation.level", "read_committed")
            .set("allow.auto.create.topics", "false")
            .set("enable.partition.eof", "true")
            .set("statistics.interval.ms", "500")
            // Other requests queue behind a fetch that is waiting for messages.
            .set("fetch.wait.max.ms", "100")
            // The default pauses fetching for a second whenever the local queue fills.
            .set("fetch.queue.backoff.ms", "10")
            .set("queued.max.messages.kbytes", "32768")
            .create_with_context(EndTracker::default())
            .map_err(|error| Error::Kafka(format!("cannot create a Kafka client: {error}")))?;
        Ok(Self { consumer, config: config.clone() })
    }

    pub fn topic(&self) -> &str {
        &self.config.topic
    }

    pub fn cluster_id(&self, wait: Duration) -> Option<String> {
        self.consumer.client().fetch_cluster_id(wait)
    }

    pub fn partitions(&self, deadline: Instant) -> Result<Vec<i32>, Error> {
        let KafkaConfig { brokers, topic, .. } = &self.config;
        let metadata =
            self.consumer.fetch_metadata(Some(topic), time_left(deadline)).map_err(|error| {
                Error::Kafka(format!(
                    "cannot reach the Kafka brokers at {brokers} ({error}); check BROKERS \
             and that they are up"
                ))
            })?;
        let found = metadata.topics().iter().find(|found| found.name() == topic);
        match found.map(|found| (found.error().map(RDKafkaErrorCode::from), found.partitions())) {
            Some((None, partitions @ [_, ..])) => {
                Ok(partitions.iter().map(|partition| partition.id()).collect())
            }
            Some((Some(code), _)) if code != RDKafkaErrorCode::UnknownTopicOrPartition => {
                Err(self.failure(code))
            }
            _ => Err(Error::Kafka(format!(
                "topic {topic} does not exist at {brokers}; create it, or check TOPIC"
            ))),
        }
    }

    /// The first offset of each partition, and the offset after its last committed message.
    pub fn bounds(
        &self,
        partitions: &[i32],
        deadline: Instant,
    ) -> Result<(Offsets, Offsets), Error> {
        let resolve = |edge| {
            let request = self.list(partitions.iter().map(|&partition| (partition, edge)))?;
            let answer = self.consumer.offsets_for_times(request, time_left(deadline));
            let offsets = concrete_offsets(&answer.map_err(|error| self.failure(error))?);
            match partitions.iter().find(|partition| !offsets.contains_key(partition)) {
                Some(partition) => Err(self.failure(format!("partition {partition} is offline"))),
                None => Ok(offsets),
            }
        };
        let (starts, ends) = (resolve(Offset::Beginning)?, resolve(Offset::End)?);
        self.consumer.context().ends().extend(&ends);
        Ok((starts, ends))
    }

    /// The ends of the partitions as last heard, without asking.
    pub fn known_ends(&self) -> Offsets {
        self.consumer.context().ends().clone()
    }

    /// Starts to read more partitions.
    pub fn assign(&self, offsets: &Offsets) -> Result<(), Error> {
        let list = self.list(
            offsets.iter().map(|(&partition, &offset)| (partition, Offset::Offset(offset))),
        )?;
        self.consumer.incremental_assign(&list).map_err(|error| self.failure(error))
    }

    pub fn poll(&self, wait: Duration) -> Option<KafkaResult<BorrowedMessage<'_>>> {
        self.consumer.poll(wait)
    }

    /// The offsets after all that has been polled, including transaction markers.
    pub fn positions(&self) -> Result<Offsets, Error> {
        let positions = self.consumer.position().map_err(|error| self.failure(error))?;
        Ok(concrete_offsets(&positions))
    }

    pub fn failure(&self, cause: impl Display) -> Error {
        let KafkaConfig { brokers, topic, .. } = &self.config;
        Error::Kafka(format!("cannot read topic {topic} at {brokers}: {cause}"))
    }

    fn list(
        &self,
        offsets: impl Iterator<Item = (i32, Offset)>,
    ) -> Result<TopicPartitionList, Error> {
        let mut list = TopicPartitionList::new();
        for (partition, offset) in offsets {
            list.add_partition_offset(self.topic(), partition, offset)
                .map_err(|error| self.failure(error))?;
        }
        Ok(list)
    }
}

fn concrete_offsets(list: &TopicPartitionList) -> Offsets {
    list.elements()
        .iter()
        .filter_map(|element| match (element.error(), element.offset()) {
            (Ok(()), Offset::Offset(offset)) => Some((element.partition(), offset)),
            _ => None,
        })
        .collect()
}

/// Never zero, which some of librdkafka's calls take to mean "do not ask".
fn time_left(deadline: Instant) -> Duration {
    deadline.saturating_duration_since(Instant::now()).max(Duration::from_millis(100))
}
