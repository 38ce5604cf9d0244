//! Rows as bytes that sort as their values do.

use std::cmp::Ordering;
use std::ops::Deref;
use std::sync::Arc;

use arrow::array::ArrayRef;
use arrow::datatypes::Schema;
use arrow::row::RowConverter;
use serde::de::Visitor;
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use smallvec::SmallVec;
use tidewell_sql::functions::{SortKey, row_converter};
use tidewell_types::Result;

/// An encoded row on its way between operators. Most keys fit inline.
#[derive(Debug, Default, PartialEq, Eq, Hash)]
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

/// The order of byte strings. Rows are short, so a call to the C library would cost more than this does.
#[inline(always)]
pub(crate) fn compare(mut one: &[u8], mut other: &[u8]) -> Ordering {
    while let (Some((first, rest)), Some((second, others))) =
        (one.split_first_chunk(), other.split_first_chunk())
    {
        let (first, second) = (u64::from_be_bytes(*first), u64::from_be_bytes(*second));
        if first != second {
            return first.cmp(&second);
        }
        (one, other) = (rest, others);
    }
    one.iter().cmp(other)
}

/// `SmallVec` would clone a byte at a time.
impl Clone for Row {
    #[inline]
    fn clone(&self) -> Self {
        Self::new(self)
    }
}

/// `SmallVec` would serialize a byte at a time.
impl Serialize for Row {
    #[inline]
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_bytes(self)
    }
}

impl<'de> Deserialize<'de> for Row {
    #[inline]
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_bytes(RowBytes)
    }
}

struct RowBytes;

impl Visitor<'_> for RowBytes {
    type Value = Row;

    fn expecting(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        out.write_str("the bytes of a row")
    }

    #[inline]
    fn visit_bytes<E>(self, bytes: &[u8]) -> Result<Row, E> {
        Ok(Row::new(bytes))
    }
}

impl Ord for Row {
    #[inline]
    fn cmp(&self, other: &Self) -> Ordering {
        compare(self, other)
    }
}

impl PartialOrd for Row {
    #[inline]
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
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

/// Turns some columns of a batch into rows, and back. The bytes of the first few columns are a
/// prefix of the row.
pub(crate) struct Codec {
    pub columns: Vec<usize>,
    converter: RowConverter,
}

/// `None` stands for rows with no columns.
pub(crate) struct Encoded(Option<arrow::row::Rows>);

impl Codec {
    pub(crate) fn new(schema: &Schema, columns: impl IntoIterator<Item = usize>) -> Result<Self> {
        Self::ordered(schema, &columns.into_iter().map(SortKey::ascending).collect::<Vec<_>>())
    }

    pub(crate) fn ordered(schema: &Schema, order: &[SortKey]) -> Result<Self> {
        let converter = row_converter(order, |column| schema.field(column).data_type())?;
        Ok(Self { columns: order.iter().map(|key| key.column).collect(), converter })
    }

    /// Encodes this codec's columns out of all the columns of its schema.
    pub(crate) fn encode(&self, all: &[ArrayRef]) -> Encoded {
        self.encode_projected(
            &self.columns.iter().map(|column| all[*column].clone()).collect::<Vec<_>>(),
        )
    }

    /// Encodes columns that are already exactly this codec's, in its order.
    pub(crate) fn encode_projected(&self, columns: &[ArrayRef]) -> Encoded {
        let encode = || self.converter.convert_columns(columns).expect("the plan gave these types");
        Encoded((!columns.is_empty()).then(encode))
    }

    pub(crate) fn decode<'a>(&self, rows: impl Iterator<Item = &'a [u8]>) -> Vec<ArrayRef> {
        if self.columns.is_empty() {
            return Vec::new();
        }
        let (parser, rows) = (self.converter.parser(), rows.collect::<Vec<_>>());
        let parsed = rows.iter().map(|row| parser.parse(row));
        self.converter.convert_rows(parsed).expect("this codec made these rows")
    }

    /// Decodes into this codec's places among all the columns of its schema.
    pub(crate) fn decode_into<'a>(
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
    pub(crate) fn byte_count(&self) -> usize {
        self.0.as_ref().map_or(0, |rows| rows.lengths().sum())
    }

    #[inline]
    pub(crate) fn row(&self, index: usize) -> &[u8] {
        self.0.as_ref().map_or(&[], |rows| rows.row(index).data())
    }
}

/// How the columns of an arrangement's rows are stored. Key columns are stored once, in the key.
#[derive(Clone)]
pub(crate) struct Layout {
    pub key: Arc<Codec>,
    pub value: Arc<Codec>,
    width: usize,
}

impl Layout {
    /// The layout of the first `width` columns of `schema`.
    pub(crate) fn new(schema: &Schema, keys: &[usize], width: usize) -> Result<Self> {
        let key = Arc::new(Codec::new(schema, keys.iter().copied())?);
        let value =
            Arc::new(Codec::new(schema, (0..width).filter(|column| !keys.contains(column)))?);
        Ok(Self { key, value, width })
    }

    /// All the columns, from those of the key and the encoded values.
    pub(crate) fn columns<'a>(
        &self,
        keys: &[ArrayRef],
        values: impl Iterator<Item = &'a [u8]>,
    ) -> Vec<ArrayRef> {
        let mut columns: Vec<Option<ArrayRef>> = vec![None; self.width];
        self.value.decode_into(values, &mut columns);
        for (column, values) in self.key.columns.iter().zip(keys) {
            columns[*column] = Some(values.clone());
        }
        columns.into_iter().flatten().collect()
    }
}
