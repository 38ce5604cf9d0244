//! When each retracted row of a table was last retracted. A scan asks about every row, nearly always in the order of their ids.

use hashbrown::HashMap;

const PAGE_BITS: u32 = 6;

pub(super) struct RetractedIds {
    /// Each id with its time, in order.
    sorted: Vec<(i64, i64)>,
    pages: HashMap<i64, Page>,
}

/// Of 64 consecutive ids, a bit for each that is retracted, and the position of the first of those.
#[derive(Clone, Copy, Default)]
struct Page {
    bits: u64,
    start: usize,
}

impl RetractedIds {
    pub(super) fn new(mut sorted: Vec<(i64, i64)>) -> Self {
        // This sort makes use of each commit's ids being in order already.
        sorted.sort();
        sorted.dedup_by(|later, kept| {
            kept.1 = if later.0 == kept.0 { later.1 } else { kept.1 };
            later.0 == kept.0
        });
        let (mut pages, mut start) = (HashMap::new(), 0);
        for ids in sorted.chunk_by(|one, other| one.0 >> PAGE_BITS == other.0 >> PAGE_BITS) {
            let bits = ids.iter().fold(0, |bits, (id, _)| bits | bit(*id));
            pages.insert(ids[0].0 >> PAGE_BITS, Page { bits, start });
            start += ids.len();
        }
        Self { sorted, pages }
    }

    pub(super) fn has_any_within(&self, (least, greatest): (i64, i64)) -> bool {
        let next = self.sorted.get(self.sorted.partition_point(|(id, _)| *id < least));
        next.is_some_and(|(id, _)| *id <= greatest)
    }

    /// The positions of the rows that were retracted after their time. An update inserts again at that same time.
    pub(super) fn gone(&self, ids: &[i64], times: &[i64], mut found: impl FnMut(usize)) {
        let (mut number, mut page) = (i64::MIN, Page::default());
        for (row, id) in ids.iter().enumerate() {
            if id >> PAGE_BITS != number {
                number = id >> PAGE_BITS;
                page = self.pages.get(&number).copied().unwrap_or_default();
            }
            if page.bits & bit(*id) != 0 {
                let earlier = (page.bits & (bit(*id) - 1)).count_ones() as usize;
                if self.sorted[page.start + earlier].1 > times[row] {
                    found(row);
                }
            }
        }
    }
}

fn bit(id: i64) -> u64 {
    1 << (id & ((1 << PAGE_BITS) - 1))
}
