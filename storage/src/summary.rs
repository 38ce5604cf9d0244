//! Writes a table's contents at one time, in the order of its clustering key if it has one.

use arrow::compute::{SortColumn, lexsort_to_indices};
use tidewell_types::Result;

use super::log::Segment;
use super::tiers::joins_neighbour;
use super::{
    Batches, Contents, HiddenColumns, Pruning, Rewritable, Rows, Store, Timestamp, Writer, Written,
};

/// Rows are sorted in runs of this size, which bounds the memory that clustering takes.
const RUN_BYTES: usize = 128 << 20;
const BATCH_ROWS: usize = 8192;

impl Store {
    /// Writes a summary at `time`. It reuses the files that need no change, unless `reorders_all`
    /// is set.
    pub(super) fn summary(
        &self,
        target: &Rewritable,
        time: Timestamp,
        reorders_all: bool,
    ) -> Result<Written> {
        let Rewritable { log, layout, has_row_ids, .. } = target;
        let stamp = target.clustering.as_ref().map(|clustering| clustering.stamp);
        let (mut segments, mut sources) =
            (Vec::new(), Vec::from_iter(target.in_memory.and_then(|read| read(time))));
        let writer = || {
            let hidden = HiddenColumns { ids: *has_row_ids, ..HiddenColumns::DIFFS };
            self.writer(layout, hidden).for_summary(stamp)
        };
        if sources.is_empty() {
            let contents =
                Contents::new(log.parts_at(time), layout, *has_row_ids, Pruning::default())?;
            let joins = joins_neighbour(&contents.parts);
            for (index, part) in contents.parts.iter().enumerate() {
                if let Some(segment) = part.whole_segment()
                    && !reorders_all
                    && segment.data.file().is_some()
                    && stamp.map_or(!joins[index], |_| segment.facts.clustered_by == stamp)
                    && contents.is_untouched(index)?
                {
                    // Rows keep their order, so that old and new ones share no file.
                    if stamp.is_none() && !sources.is_empty() {
                        let earlier = std::mem::take(&mut sources);
                        segments.extend(write(earlier, target, time, writer().never_inline())?);
                    }
                    segments.push(Segment::clone(segment));
                } else {
                    // A file is opened only when its turn comes.
                    let (contents, columns, with_ids) =
                        (contents.clone(), Vec::from_iter(0..layout.fields().len()), *has_row_ids);
                    sources.push(Box::new(
                        std::iter::once_with(move || contents.live(index, &columns, with_ids))
                            .flatten(),
                    ));
                }
            }
        }
        segments.extend(write(sources, target, time, writer())?);
        Ok(Written { segments, ..Written::default() })
    }
}

fn write(
    sources: Vec<Batches<Rows>>,
    target: &Rewritable,
    time: Timestamp,
    mut writer: Writer,
) -> Result<Vec<Segment>> {
    let (mut run, mut run_bytes) = (Vec::new(), 0);
    for rows in sources.into_iter().flatten() {
        let rows = rows?;
        (target.pause)();
        let live = (0..rows.batch.num_rows() as u32).filter(|row| rows.diff(*row as usize) > 0);
        let rows = rows.take(live.collect())?;
        run_bytes += rows.batch.get_array_memory_size();
        run.push(rows);
        if target.clustering.is_none() || run_bytes >= RUN_BYTES {
            write_run(std::mem::take(&mut run), target, &mut writer)?;
            run_bytes = 0;
        }
    }
    write_run(run, target, &mut writer)?;
    let mut written = writer.finish()?;
    for Segment { facts, .. } in &mut written.segments {
        (facts.first_time, facts.last_time) = (time, time);
    }
    Ok(written.segments)
}

fn write_run(run: Vec<Rows>, target: &Rewritable, writer: &mut Writer) -> Result<()> {
    let Some(clustering) = &target.clustering else {
        return run.into_iter().try_for_each(|rows| writer.push(rows));
    };
    let all = Rows::concatenated(&target.layout, &run)?;
    drop(run);
    // Order only saves time, so a key that fails on some row must not stop the summary.
    let order = (clustering.keys)(&all.batch).and_then(|keys| {
        let keys: Vec<_> =
            keys.into_iter().map(|values| SortColumn { values, options: None }).collect();
        Ok(lexsort_to_indices(&keys, None)?.values().to_vec())
    });
    let order = order.unwrap_or_else(|error| {
        tracing::warn!("some rows are left out of order, since CLUSTER BY failed on them: {error}");
        (0..all.batch.num_rows() as u32).collect()
    });
    order.chunks(BATCH_ROWS).try_for_each(|positions| writer.push(all.take(positions.to_vec())?))
}
