//! Rows as bytes that sort as their values do, and the flat buffers that hold many of them.

use std::ops::Deref;

use arrow::array::ArrayRef;
use arrow::datatypes::Schema;
use arrow::row::RowConverter;
use differential_dataflow::trace::implementations::{BatchContainer, OffsetList};
use serde::{Deserialize, Serialize};
use smallvec::SmallVec;
use tidewell_sql::functions::{SortKey, row_converter};
use timely::container::PushInto;

use crate::error::Result;

/// A row in flight. Most keys fit inline.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Row(SmallVec<[u8; 32]>);

impl Row {
    #[inline]
    pub fn new(bytes: &[u8]) -> Self {
        Self(SmallVec::from_slice(bytes))
    }

    pub fn heap_bytes(&self) -> usize {
        if self.0.spilled() { self.0.capacity() } else { 0 }
    }

    pub fn concat(parts: &[&[u8]]) -> Self {
        let mut bytes = SmallVec::with_capacity(parts.iter().map(|part| part.len()).sum());
        parts.iter().for_each(|part| bytes.extend_from_slice(part));
        Self(bytes)
    }
}

impl Deref for Row {
    type Target = [u8];

    #[inline]
    fn deref(&self) -> &[u8] {
        &self.0
    }
}

impl PartialEq<Row> for [u8] {
    #[inline]
    fn eq(&self, other: &Row) -> bool {
        *self == **other
    }
}

/// Rows at rest: one buffer, and no allocation for each.
#[derive(Clone)]
pub struct FlatRows {
    bytes: Vec<u8>,
    /// Costs nothing while the rows are all of one length.
    offsets: OffsetList,
}

impl FlatRows {
    pub fn iter(&self) -> impl Iterator<Item = &[u8]> {
        (0..self.len()).map(|index| self.index(index))
    }

    pub fn byte_count(&self) -> usize {
        self.bytes.len()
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
        self.bytes.extend_from_slice(item);
        self.offsets.push(self.bytes.len());
    }

    fn push_own(&mut self, item: &Row) {
        self.push_ref(item);
    }

    fn clear(&mut self) {
        *self = Self::default();
    }

    fn with_capacity(_: usize) -> Self {
        let mut offsets = OffsetList::with_capacity(0);
        offsets.push(0);
        Self { bytes: Vec::new(), offsets }
    }

    fn merge_capacity(first: &Self, second: &Self) -> Self {
        Self {
            bytes: Vec::with_capacity(first.bytes.len() + second.bytes.len()),
            ..Self::default()
        }
    }

    fn reborrow<'b, 'a: 'b>(item: Self::ReadItem<'a>) -> Self::ReadItem<'b> {
        item
    }

    #[inline]
    fn index(&self, index: usize) -> &[u8] {
        &self.bytes[self.offsets.index(index)..self.offsets.index(index + 1)]
    }

    #[inline]
    fn len(&self) -> usize {
        self.offsets.len() - 1
    }
}

/// Turns some columns of a batch into rows, and back. The bytes of the first few columns are a
/// prefix of the row.
pub struct Codec {
    pub columns: Vec<usize>,
    converter: RowConverter,
}

/// `None` stands for rows with no columns.
pub struct Encoded(Option<arrow::row::Rows>);

impl Codec {
    pub fn new(schema: &Schema, columns: impl IntoIterator<Item = usize>) -> Result<Self> {
        Self::ordered(schema, &columns.into_iter().map(SortKey::ascending).collect::<Vec<_>>())
    }

    pub fn ordered(schema: &Schema, order: &[SortKey]) -> Result<Self> {
        let converter = row_converter(order, |column| schema.field(column).data_type())?;
        Ok(Self { columns: order.iter().map(|key| key.column).collect(), converter })
    }

    /// Encodes this codec's columns out of all the columns of its schema.
    pub fn encode(&self, all: &[ArrayRef]) -> Encoded {
        self.encode_own(&self.columns.iter().map(|column| all[*column].clone()).collect::<Vec<_>>())
    }

    pub fn encode_own(&self, columns: &[ArrayRef]) -> Encoded {
        let encode = || self.converter.convert_columns(columns).expect("the plan gave these types");
        Encoded((!columns.is_empty()).then(encode))
    }

    pub fn decode<'a>(&self, rows: impl Iterator<Item = &'a [u8]>) -> Vec<ArrayRef> {
        if self.columns.is_empty() {
            return Vec::new();
        }
        let (parser, rows) = (self.converter.parser(), rows.collect::<Vec<_>>());
        let parsed = rows.iter().map(|row| parser.parse(row));
        self.converter.convert_rows(parsed).expect("this codec made these rows")
    }

    /// Decodes into this codec's places among all the columns of its schema.
    pub fn decode_into<'a>(
        &self,
        rows: impl Iterator<Item = &'a [u8]>,
        all: &mut [Option<ArrayRef>],
    ) {
        for (column, values) in self.columns.iter().zip(self.decode(rows)) {
            all[*column] = Some(values);
        }
    }
}

impl Encoded {
    #[inline]
    pub fn row(&self, index: usize) -> &[u8] {
        self.0.as_ref().map_or(&[], |rows| rows.row(index).data())
    }
}
