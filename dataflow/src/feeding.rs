//! Shares out a refresh's changes, and reads one share.

use std::cmp::Reverse;

use tidewell_sql::plan::NodeId;
use tidewell_storage::{Batches, HiddenColumns, Rows};
use tidewell_types::Result;

use super::chunk::is_full;
use super::protocol::Feed;

/// Segments up to this size are joined, since a batch costs each operator as much as hundreds of rows do.
const SMALL_ROWS: u64 = 256;
const SMALL_BYTES: u64 = 64 << 10;

/// The node that some rows enter at, and the lookup that they are read again for.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Source {
    pub node: NodeId,
    pub replays: Option<NodeId>,
}

impl Feed {
    fn source(&self) -> Source {
        Source { node: self.scan, replays: self.replays }
    }
}

/// So many shares, of about as many rows each.
pub(crate) fn shared_out(feeds: Vec<Feed>, count: usize) -> Vec<Vec<Feed>> {
    let mut feeds = Vec::from_iter(feeds.into_iter().enumerate());
    feeds.sort_by_key(|(_, feed)| Reverse(feed.part.rows()));
    let mut shares = vec![(0, Vec::new()); count];
    for (place, feed) in feeds {
        if let Some((rows, share)) = shares.iter_mut().min_by_key(|(rows, _)| *rows) {
            *rows += feed.part.rows();
            share.push((place, feed));
        }
    }
    let in_order = |(_, mut share): (u64, Vec<(usize, Feed)>)| {
        share.sort_by_key(|(place, _)| *place);
        share.into_iter().map(|(_, feed)| feed).collect()
    };
    shares.into_iter().map(in_order).collect()
}

pub(crate) fn read(mut feeds: Vec<Feed>) -> Batches<(Source, Rows)> {
    let is_small = |feed: &Feed| feed.part.rows() <= SMALL_ROWS && feed.part.bytes() <= SMALL_BYTES;
    feeds.sort_by_key(|feed| is_small(feed).then(|| feed.source()));
    let small = feeds.split_off(feeds.partition_point(|feed| !is_small(feed)));
    let mut small = small.into_iter().flat_map(read_one).peekable();
    let joined = std::iter::from_fn(move || {
        let (scan, first) = match small.next()? {
            Ok(first) => first,
            Err(error) => return Some(Err(error)),
        };
        let (mut rows, mut bytes, mut run) = (0, 0, vec![first]);
        while !is_full(rows, bytes)
            && let Some(Ok((_, next))) =
                small.next_if(|next| next.as_ref().is_ok_and(|(other, _)| *other == scan))
        {
            rows += next.batch.num_rows();
            bytes += next.batch.get_array_memory_size();
            run.push(next);
        }
        Some(match run.len() {
            1 => Ok((scan, run.remove(0))),
            _ => Rows::concatenated(run[0].batch.schema_ref(), &run).map(|rows| (scan, rows)),
        })
    });
    Box::new(feeds.into_iter().flat_map(read_one).chain(joined))
}

fn read_one(feed: Feed) -> impl Iterator<Item = Result<(Source, Rows)>> {
    let (scan, Feed { layout, part, pruning, is_undone, .. }) = (feed.source(), feed);
    part.read_pruned(&layout, HiddenColumns::DIFFS, &pruning).map(move |rows| {
        let mut rows = rows?;
        if is_undone {
            rows.diffs = Some((0..rows.batch.num_rows()).map(|row| -rows.diff(row)).collect());
        }
        Ok((scan, rows))
    })
}
