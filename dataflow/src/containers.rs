//! The columns of an arrangement's batch. Regular offsets and repeated times take no memory.

use differential_dataflow::trace::implementations::BatchContainer;
use timely::container::PushInto;

use super::row::{Row, compare};
use crate::resources::{Column, Spilling, append_bytes};

/// Offsets in three consecutive parts: multiples of one stride, repeats of the last of those, and
/// arbitrary values. Only the third part is stored.
#[derive(Clone)]
pub struct Offsets {
    stride: usize,
    /// The length of the first part, and of the first two together.
    strided: usize,
    regular: usize,
    /// The third part, in 32 bits until a value needs more, and in `wide` from then on.
    narrow: Column<u32>,
    wide: Column<usize>,
}

impl Offsets {
    pub(crate) fn byte_count(&self) -> usize {
        size_of_val(&self.narrow[..]) + size_of_val(&self.wide[..])
    }
}

impl BatchContainer for Offsets {
    type Owned = usize;
    type ReadItem<'a> = usize;

    fn into_owned(item: usize) -> usize {
        item
    }

    #[inline]
    fn push_ref(&mut self, item: usize) {
        if self.strided == 1 && self.len() == 1 {
            self.stride = item;
        }
        if self.len() == self.strided && item == self.strided * self.stride {
            (self.strided, self.regular) = (self.strided + 1, self.regular + 1);
        } else if self.len() == self.regular
            && self.strided > 0
            && item == (self.strided - 1) * self.stride
        {
            self.regular += 1;
        } else if let (Ok(item), true) = (u32::try_from(item), self.wide.is_empty()) {
            self.narrow.push(item);
        } else {
            self.wide.push(item);
        }
    }

    fn push_own(&mut self, item: &usize) {
        self.push_ref(*item);
    }

    fn clear(&mut self) {
        *self = Self::with_capacity(0);
    }

    fn with_capacity(_: usize) -> Self {
        Self {
            stride: 0,
            strided: 0,
            regular: 0,
            narrow: Column::new_in(Spilling),
            wide: Column::new_in(Spilling),
        }
    }

    fn merge_capacity(_: &Self, _: &Self) -> Self {
        Self::with_capacity(0)
    }

    fn reborrow<'b, 'a: 'b>(item: Self::ReadItem<'a>) -> Self::ReadItem<'b> {
        item
    }

    #[inline(always)]
    fn index(&self, index: usize) -> usize {
        match index.checked_sub(self.regular) {
            None => index.min(self.strided - 1) * self.stride,
            Some(index) => self
                .narrow
                .get(index)
                .map_or_else(|| self.wide[index - self.narrow.len()], |item| *item as usize),
        }
    }

    #[inline(always)]
    fn len(&self) -> usize {
        self.regular + self.narrow.len() + self.wide.len()
    }
}

/// Stores leading repeats of a time as a count. A new or fully compacted batch has only one time.
pub struct Times<T> {
    /// How many extra copies of the first time come before `times`.
    repeats: usize,
    times: Column<T>,
}

impl<T> Times<T> {
    pub(crate) fn byte_count(&self) -> usize {
        size_of_val(&self.times[..])
    }
}

impl<T: Ord + Clone + 'static> BatchContainer for Times<T> {
    type Owned = T;
    type ReadItem<'a> = &'a T;

    fn into_owned(item: &T) -> T {
        item.clone()
    }

    #[inline]
    fn push_ref(&mut self, item: &T) {
        match &self.times[..] {
            [only] if only == item => self.repeats += 1,
            _ => self.times.push(item.clone()),
        }
    }

    fn push_own(&mut self, item: &T) {
        self.push_ref(item);
    }

    fn clear(&mut self) {
        self.repeats = 0;
        self.times.clear();
    }

    fn with_capacity(_: usize) -> Self {
        Self { repeats: 0, times: Column::new_in(Spilling) }
    }

    fn merge_capacity(_: &Self, _: &Self) -> Self {
        Self::with_capacity(0)
    }

    fn reborrow<'b, 'a: 'b>(item: Self::ReadItem<'a>) -> Self::ReadItem<'b> {
        item
    }

    #[inline(always)]
    fn index(&self, index: usize) -> &T {
        &self.times[index.saturating_sub(self.repeats)]
    }

    #[inline(always)]
    fn len(&self) -> usize {
        self.repeats + self.times.len()
    }
}

/// Differential stores a run of equal updates once, so a batch of plain counts seldom has many
/// diffs.
pub struct Diffs<R>(pub Column<R>);

impl<R: Ord + Clone + 'static> BatchContainer for Diffs<R> {
    type Owned = R;
    type ReadItem<'a> = &'a R;

    fn into_owned(item: &R) -> R {
        item.clone()
    }

    #[inline]
    fn push_ref(&mut self, item: &R) {
        self.0.push(item.clone());
    }

    #[inline]
    fn push_own(&mut self, item: &R) {
        self.push_ref(item);
    }

    fn clear(&mut self) {
        self.0.clear();
    }

    fn with_capacity(size: usize) -> Self {
        Self(Column::with_capacity_in(
            if size_of::<R>() > size_of::<i64>() { size } else { 0 },
            Spilling,
        ))
    }

    fn merge_capacity(first: &Self, second: &Self) -> Self {
        Self(Column::with_capacity_in(first.len() + second.len(), Spilling))
    }

    fn reborrow<'b, 'a: 'b>(item: Self::ReadItem<'a>) -> Self::ReadItem<'b> {
        item
    }

    #[inline(always)]
    fn index(&self, index: usize) -> &R {
        &self.0[index]
    }

    #[inline(always)]
    fn len(&self) -> usize {
        self.0.len()
    }
}

/// Rows stored end to end in one buffer, with no allocation for each.
pub struct FlatRows {
    pub(super) bytes: Column<u8>,
    offsets: Offsets,
}

impl FlatRows {
    pub fn iter(&self) -> impl Iterator<Item = &[u8]> {
        (0..self.len()).map(|index| self.index(index))
    }

    pub(crate) fn byte_count(&self) -> usize {
        self.bytes.len() + self.offsets.byte_count()
    }

    /// Finds the first of the sorted rows in `start..end` that is not less than `row`, by a
    /// galloping search whose first step is `distance`.
    #[inline]
    pub(crate) fn seek(&self, start: usize, end: usize, row: &[u8], distance: usize) -> usize {
        let is_less = |index| compare(self.index(index), row).is_lt();
        if start == end || !is_less(start) {
            return start;
        }
        let (mut low, mut step) = (start, distance.max(1));
        while low + step < end && is_less(low + step) {
            (low, step) = (low + step, 2 * step);
        }
        let mut high = end.min(low + step);
        while high - low > 1 {
            let middle = low.midpoint(high);
            *(if is_less(middle) { &mut low } else { &mut high }) = middle;
        }
        high
    }
}

impl Clone for FlatRows {
    fn clone(&self) -> Self {
        let mut bytes = Column::new_in(Spilling);
        append_bytes(&mut bytes, &self.bytes);
        Self { bytes, offsets: self.offsets.clone() }
    }
}

impl Default for FlatRows {
    fn default() -> Self {
        Self::with_capacity(0)
    }
}

impl PushInto<Row> for FlatRows {
    fn push_into(&mut self, row: Row) {
        self.push_ref(&row);
    }
}

impl BatchContainer for FlatRows {
    type Owned = Row;
    type ReadItem<'a> = &'a [u8];

    fn into_owned(item: &[u8]) -> Row {
        Row::new(item)
    }

    #[inline]
    fn push_ref(&mut self, item: &[u8]) {
        append_bytes(&mut self.bytes, item);
        self.offsets.push_ref(self.bytes.len());
    }

    fn push_own(&mut self, item: &Row) {
        self.push_ref(item);
    }

    fn clear(&mut self) {
        *self = Self::default();
    }

    fn with_capacity(_: usize) -> Self {
        let mut offsets = Offsets::with_capacity(0);
        offsets.push_ref(0);
        Self { bytes: Column::new_in(Spilling), offsets }
    }

    fn merge_capacity(first: &Self, second: &Self) -> Self {
        Self {
            bytes: Column::with_capacity_in(first.bytes.len() + second.bytes.len(), Spilling),
            ..Self::default()
        }
    }

    fn reborrow<'b, 'a: 'b>(item: Self::ReadItem<'a>) -> Self::ReadItem<'b> {
        item
    }

    #[inline(always)]
    fn index(&self, index: usize) -> &[u8] {
        &self.bytes[self.offsets.index(index)..self.offsets.index(index + 1)]
    }

    #[inline(always)]
    fn len(&self) -> usize {
        self.offsets.len() - 1
    }
}

#[cfg(test)]
mod tests {
    use rand::prelude::*;

    use super::*;

    #[test]
    fn containers_give_back_what_they_were_given() {
        let mut random = StdRng::seed_from_u64(3);
        for _ in 0..5000 {
            let (mut given, mut last) = (Vec::new(), usize::from(random.random_ratio(1, 10)));
            for _ in 0..3 {
                let step = [0, 1, 2, 1 << 31][random.random_range(0..4)];
                for _ in 0..random.random_range(0..4) {
                    given.push(last);
                    last += step;
                }
            }
            let (mut offsets, mut times) = (Offsets::with_capacity(0), Times::with_capacity(0));
            given.iter().for_each(|each| (offsets.push_own(each), times.push_own(each)).0);
            assert!(
                (0..offsets.len()).map(|index| offsets.index(index)).eq(given.iter().copied()),
                "{given:?}"
            );
            assert!((0..times.len()).map(|index| times.index(index)).eq(&given), "{given:?}");
        }
    }
}
