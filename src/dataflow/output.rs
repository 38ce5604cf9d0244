//! The arrangement that holds a dynamic table's contents, and yields its changes.
//!
//! The key is the whole row, with the columns that readers look rows up by first.

use std::rc::Rc;

use arrow::array::{ArrayRef, RecordBatch, RecordBatchOptions};
use arrow::datatypes::SchemaRef;
use differential_dataflow::trace::TraceReader;
use differential_dataflow::trace::implementations::BatchContainer;
use tidewell_sql::plan::Plan;
use timely::dataflow::ProbeHandle;
use timely::dataflow::operators::Probe;
use timely::progress::Antichain;

use super::arrangement::{Trace, arrange, encode};
use super::chunk::{Chunks, is_full};
use super::protocol::{Answer, Read};
use super::reader::Reader;
use super::row::{Codec, FlatRows};
use crate::error::Result;
use crate::storage::{Rows, Timestamp};

pub struct Output {
    trace: Trace,
    codec: Rc<Codec>,
    schema: SchemaRef,
    published: Timestamp,
    /// The earliest time that can be read.
    since: Timestamp,
}

/// The result's columns in the order in which its rows are stored.
pub fn stored_order(plan: &Plan) -> Vec<usize> {
    let mut columns = plan.lookup_columns();
    let rest: Vec<usize> =
        (0..plan.schema().fields().len()).filter(|c| !columns.contains(c)).collect();
    columns.extend(rest);
    columns
}

impl Output {
    pub fn new(rows: Chunks<'_>, plan: &Plan, probe: &ProbeHandle<Timestamp>) -> Result<Self> {
        let schema = plan.schema().clone();
        let codec = Rc::new(Codec::new(&schema, stored_order(plan))?);
        let arranged =
            arrange(encode(rows, codec.clone(), Rc::new(Codec::new(&schema, [])?)), "Output");
        arranged.stream.probe_with(probe);
        Ok(Self { trace: arranged.trace, codec, schema, published: 0, since: Timestamp::MAX })
    }

    /// The net change since the last time that was published.
    pub fn unpublished(&mut self) -> Answer {
        let (published, mut batches) = (self.published, Vec::new());
        self.trace.map_spans(|span| {
            if !span.upper().less_equal(&(published + 1)) {
                batches.extend(span.inner.clone());
            }
        });
        let columns = (0..self.schema.fields().len()).collect();
        let all = Read { time: Timestamp::MAX, prefix: Default::default(), columns, limit: None };
        self.gather(Reader::new(batches), &all, |time| time > published)
    }

    pub fn publish(&mut self, time: Timestamp) {
        // The state before stays readable, for the statements that began just before this one came.
        self.since = if self.published == 0 { time } else { self.published };
        self.published = time;
        self.trace.set_logical_compaction(Antichain::from_elem(self.since).borrow());
        // Later batches stay apart from these, so that finding the next changes reads only them.
        self.trace.set_physical_compaction(Antichain::from_elem(time + 1).borrow());
    }

    pub fn read(&mut self, read: &Read) -> Answer {
        if read.time < self.since {
            return Answer::Expired;
        }
        let reader = Reader::whole(&self.trace);
        self.gather(reader, read, |time| time <= read.time)
    }

    fn gather(
        &self,
        mut reader: Reader,
        read: &Read,
        includes: impl Fn(Timestamp) -> bool,
    ) -> Answer {
        let (mut batches, mut rows, mut diffs) = (Vec::new(), FlatRows::default(), Vec::new());
        let mut remaining = read.limit.unwrap_or(usize::MAX);
        reader.skip_to(&read.prefix);
        while remaining > 0
            && let Some((row, values)) = reader.next_key()
            && row.starts_with(&read.prefix)
        {
            let count: i64 = values.map(|entry| entry.count(&includes)).sum();
            if count != 0 {
                rows.push_ref(row);
                diffs.push(count);
                remaining -= 1;
            }
            if is_full(diffs.len(), rows.byte_count()) {
                batches.push(self.decode(&mut rows, &mut diffs, &read.columns));
            }
        }
        if !diffs.is_empty() {
            batches.push(self.decode(&mut rows, &mut diffs, &read.columns));
        }
        batches.into_iter().collect::<Result<_>>().map_or_else(Answer::Broken, Answer::Rows)
    }

    fn decode(&self, rows: &mut FlatRows, diffs: &mut Vec<i64>, wanted: &[usize]) -> Result<Rows> {
        let mut columns: Vec<Option<ArrayRef>> = vec![None; self.schema.fields().len()];
        self.codec.decode_into(std::mem::take(rows).iter(), &mut columns);
        let options = RecordBatchOptions::new().with_row_count(Some(diffs.len()));
        let columns = columns.into_iter().flatten().collect();
        let batch = RecordBatch::try_new_with_options(self.schema.clone(), columns, &options)?;
        Ok(Rows { diffs: Some(std::mem::take(diffs).into()), ..batch.project(wanted)?.into() })
    }
}
