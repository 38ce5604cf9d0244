//! Finds a percentile among a group's ordered values from where it last was.
//!
//! State: for each large group, a bookmark in memory. It is made again by one pass if it is lost.
//!
//! Cost: a step for each change, and for each value that the percentile moves past.

use tidewell_sql::functions::Collected;
use tidewell_storage::Timestamp;

use crate::reader::{Entry, Values};
use crate::row::Row;

/// A smaller group is read as fast as its bookmark is found.
const MIN_MARKED_ROWS: i64 = 256;

#[derive(Clone)]
pub(super) struct Bookmark {
    /// It need not be one of the group's values.
    value: Row,
    /// How many of the group's rows are less than that, and how many are not NULL.
    below: i64,
    total: i64,
}

/// One order of a group's candidates.
pub(super) struct Ranked<'a, 'p> {
    pub aggregate: &'p Collected,
    pub values: &'p Values<'a>,
    pub prefix: &'p [u8],
    /// It is greater than every value of the order.
    pub null: &'p [u8],
    pub time: Timestamp,
}

/// Up to two values with counts, which have the same percentile as the group.
pub(super) type Middle<'a> = (Vec<&'a [u8]>, Vec<i64>);

impl<'a> Ranked<'a, '_> {
    /// The middles before the time and after it, and the bookmark to keep. `changes` are those at the time.
    pub(super) fn middles(
        &self,
        known: Option<Bookmark>,
        changes: Values,
    ) -> ([Middle<'a>; 2], Option<Bookmark>) {
        let mut mark = known.unwrap_or_else(|| {
            let total = self.present(self.values.clone()).map(|it| it.counts(self.time)[0]).sum();
            Bookmark { value: Row::new(self.prefix), below: 0, total }
        });
        let before = self.middle(&mut mark, 0);
        for change in self.present(changes) {
            let diff = change.count(|_| true);
            mark.total += diff;
            mark.below += if change.value < &*mark.value { diff } else { 0 };
        }
        let after = self.middle(&mut mark, 1);
        ([before, after], (mark.total >= MIN_MARKED_ROWS).then_some(mark))
    }

    fn present<'v>(&self, values: Values<'v>) -> impl Iterator<Item = Entry<'v>> {
        values.from(self.prefix).take_while(|entry| {
            entry.value.strip_prefix(self.prefix).is_some_and(|value| value != self.null)
        })
    }

    fn middle(&self, mark: &mut Bookmark, state: usize) -> Middle<'a> {
        if mark.total == 0 {
            return Middle::default();
        }
        let (rank, lost) = (self.aggregate.percentile_rank(mark.total), "the rank is in the group");
        let mut values = self.values.clone().from(&mark.value);
        while mark.below > rank {
            mark.below -= values.previous().expect(lost).counts(self.time)[state];
        }
        let counted = values.map(|entry| (entry.value, entry.counts(self.time)[state]));
        let mut counted = counted.filter(|(_, count)| *count != 0);
        let (low, through) = loop {
            let (value, count) = counted.next().expect(lost);
            if mark.below + count > rank {
                break (value, mark.below + count);
            }
            mark.below += count;
        };
        mark.value = Row::new(low);
        let high = (through < mark.total).then(|| counted.next().expect(lost).0);
        let rows =
            [(low, through)].into_iter().chain(high.map(|high| (high, mark.total - through)));
        rows.map(|(value, count)| (&value[self.prefix.len()..], count)).unzip()
    }
}
