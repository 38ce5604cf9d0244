//! Writes values in their one form.
//!
//! The width of an object's fields depends on the whole value's keys, so the parts are noted as they come,
//! and laid out at the end. A builder keeps its buffers and its keys, so that a run of similar values
//! allocates nothing, and sorts no dictionary twice.

use std::cell::Cell;
use std::ops::Range;

use super::dictionary::Dictionary;
use super::layout::{self, width_of, write_unsigned};
use super::{Content, Variant, Zone};
use crate::cancellation::{NODE, spend};
use crate::{Code, Error};

/// Bounds every recursion over a value.
const MAX_DEPTH: usize = 256;
const MAX_BYTES: usize = 256 << 20;

/// Why a value cannot be made.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum Fault {
    #[error("expected {expected} at byte {}", at + 1)]
    Syntax { expected: &'static str, at: usize },
    #[error("an object has the key '{0:.60}' twice")]
    RepeatedKey(String),
    #[error("the value is nested too deeply: over {MAX_DEPTH} levels")]
    Depth,
    #[error("the value is larger than {} MiB", MAX_BYTES >> 20)]
    Size,
}

impl From<Fault> for Error {
    fn from(fault: Fault) -> Self {
        let code = if fault == Fault::Size { Code::StringTooLong } else { Code::BadData };
        Self::new(code, fault.to_string())
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Container {
    Array,
    /// A repeated key is a fault.
    Object,
    /// An object in which a repeated key has its last value.
    ObjectKeepingLast,
    XmlElement,
}

#[derive(Clone, Copy)]
struct Part {
    /// Its key's slot in the dictionary, if it is a member.
    key: u32,
    /// Where it starts in `scalars`, or its place in `closed`.
    at: u32,
    /// Zero for an array or an object.
    scalar_bytes: u32,
}

struct Open {
    kind: Container,
    key: u32,
    first_part: usize,
}

struct Closed {
    kind: Container,
    parts: Range<usize>,
    value_bytes: usize,
    bytes: usize,
}

/// Takes one value at a time, outermost first. A fault is reported when the value is finished.
#[derive(Default)]
pub struct Builder {
    dictionary: Dictionary,
    scalars: Vec<u8>,
    open: Vec<Open>,
    /// The parts of the containers that are open.
    pending: Vec<Part>,
    /// Each container comes after those inside it.
    closed: Vec<Closed>,
    parts: Vec<Part>,
    next_key: u32,
    has_dropped_parts: bool,
    fault: Option<Fault>,
}

/// The bytes of the one value that `fill` adds.
pub fn build(fill: impl FnOnce(&mut Builder)) -> Result<Vec<u8>, Fault> {
    const MAX_KEPT_BYTES: usize = 64 << 10;
    thread_local!(static IDLE: Cell<Option<Box<Builder>>> = const { Cell::new(None) });
    let (mut builder, mut bytes) = (IDLE.take().unwrap_or_default(), Vec::new());
    fill(&mut builder);
    builder.finish(&mut bytes)?;
    IDLE.set((bytes.len() <= MAX_KEPT_BYTES).then_some(builder));
    Ok(bytes)
}

pub fn array_of<'a>(
    elements: impl IntoIterator<Item: Into<Content<'a>>>,
) -> Result<Vec<u8>, Fault> {
    build(|builder| builder.array(elements))
}

impl Builder {
    #[inline]
    pub fn open(&mut self, kind: Container) {
        if self.open.len() >= MAX_DEPTH {
            self.fail(Fault::Depth);
        }
        self.open.push(Open { kind, key: self.next_key, first_part: self.pending.len() });
    }

    /// Names the next value, which is a member of an object.
    #[inline]
    pub fn key(&mut self, key: &str) {
        self.next_key = self.dictionary.slot(key.as_bytes());
    }

    #[inline]
    pub fn close(&mut self) {
        let Open { kind, key, first_part } = self.open.pop().expect("a container is open");
        if self.fault.is_some() {
            return self.pending.truncate(first_part);
        }
        let first = self.parts.len();
        if kind == Container::Array {
            self.parts.extend_from_slice(&self.pending[first_part..]);
        } else {
            self.sort_members(first_part, kind == Container::ObjectKeepingLast);
        }
        self.pending.truncate(first_part);
        self.pending.push(Part { key, at: self.closed.len() as u32, scalar_bytes: 0 });
        self.closed.push(Closed { kind, parts: first..self.parts.len(), value_bytes: 0, bytes: 0 });
        self.check_size();
    }

    fn sort_members(&mut self, first_part: usize, keeps_last: bool) {
        let (members, dictionary) = (&mut self.pending[first_part..], &self.dictionary);
        members.sort_by(|one, other| dictionary.compare(one.key, other.key));
        for same_key in members.chunk_by(|one, other| one.key == other.key) {
            let last = same_key[same_key.len() - 1];
            if same_key.len() > 1 && !keeps_last {
                self.fault.get_or_insert_with(|| Fault::RepeatedKey(dictionary.text(last.key)));
            }
            // An object has no member whose value is SQL's NULL.
            let is_missing =
                last.scalar_bytes == 1 && self.scalars[last.at as usize] == layout::UNDEFINED << 2;
            self.has_dropped_parts |= is_missing || same_key.len() > 1;
            self.parts.extend((!is_missing).then_some(last));
        }
    }

    pub fn array<'a>(&mut self, elements: impl IntoIterator<Item: Into<Content<'a>>>) {
        self.open(Container::Array);
        elements.into_iter().for_each(|element| self.push(element));
        self.close();
    }

    pub fn object<'a>(
        &mut self,
        members: impl IntoIterator<Item = (impl AsRef<str>, impl Into<Content<'a>>)>,
    ) {
        self.open(Container::Object);
        members.into_iter().for_each(|(key, value)| self.member(key.as_ref(), value));
        self.close();
    }

    pub fn member<'a>(&mut self, key: &str, value: impl Into<Content<'a>>) {
        self.key(key);
        self.push(value);
    }

    #[inline]
    pub fn push<'a>(&mut self, value: impl Into<Content<'a>>) {
        match value.into() {
            Content::Null => self.primitive(layout::NULL, &[]),
            Content::Undefined => self.primitive(layout::UNDEFINED, &[]),
            Content::Boolean(truth) => {
                self.primitive(if truth { layout::TRUE } else { layout::FALSE }, &[])
            }
            Content::Exact(digits, scale) => self.exact(digits, scale),
            Content::Double(number) => {
                let number = if number.is_nan() { f64::NAN } else { number + 0.0 };
                self.primitive(layout::DOUBLE, &number.to_le_bytes())
            }
            Content::Text(text) if text.len() <= layout::MAX_SHORT_STRING => {
                self.scalar(&[(text.len() as u8) << 2 | layout::SHORT_STRING], text.as_bytes())
            }
            Content::Text(text) => self.counted(layout::STRING, text.as_bytes()),
            Content::Binary(bytes) => self.counted(layout::BINARY, bytes),
            Content::Date(days) => self.primitive(layout::DATE, &days.to_le_bytes()),
            Content::Time(nanos) if nanos % 1000 == 0 => {
                self.primitive(layout::TIME_MICROS, &(nanos / 1000).to_le_bytes())
            }
            Content::Time(nanos) => self.primitive(layout::TIME_NANOS, &nanos.to_le_bytes()),
            Content::Timestamp(nanos, zone) => self.timestamp(nanos, zone),
            container => self.copy_container(container),
        }
    }

    /// Like [`Self::push`], without decoding a scalar.
    #[inline]
    pub fn copy(&mut self, value: Variant) {
        match value.is_container() {
            true => self.copy_container(value.content()),
            false => self.scalar(&[], value.bytes),
        }
    }

    fn copy_container(&mut self, container: Content) {
        match container {
            _ if self.fault.is_some() => return,
            Content::Array(elements) => {
                self.open(Container::Array);
                elements.iter().for_each(|element| self.copy(element));
            }
            Content::Object(members) => {
                self.open(if members.is_xml() { Container::XmlElement } else { Container::Object });
                for (key, value) in members.iter_utf8() {
                    self.next_key = self.dictionary.slot(key);
                    self.copy(value);
                }
            }
            _ => unreachable!("only an array or an object holds other values"),
        }
        self.close();
    }

    #[inline]
    fn exact(&mut self, mut digits: i128, mut scale: u8) {
        while scale > 0 && i64::try_from(digits).map_or_else(|_| digits % 10 == 0, |n| n % 10 == 0)
        {
            (digits, scale) = (digits / 10, scale - 1);
        }
        let bytes = digits.to_le_bytes();
        match (scale, i64::try_from(digits)) {
            (0, Ok(-0x80..0x80)) => self.primitive(layout::INT8, &bytes[..1]),
            (0, Ok(-0x8000..0x8000)) => self.primitive(layout::INT16, &bytes[..2]),
            (0, Ok(-0x8000_0000..0x8000_0000)) => self.primitive(layout::INT32, &bytes[..4]),
            (0, Ok(_)) => self.primitive(layout::INT64, &bytes[..8]),
            (..=9, Ok(-999_999_999..=999_999_999)) => {
                self.scalar(&[layout::DECIMAL4 << 2, scale], &bytes[..4])
            }
            (..=18, Ok(-999_999_999_999_999_999..=999_999_999_999_999_999)) => {
                self.scalar(&[layout::DECIMAL8 << 2, scale], &bytes[..8])
            }
            _ => self.scalar(&[layout::DECIMAL16 << 2, scale], &bytes),
        }
    }

    fn timestamp(&mut self, nanos: i128, zone: Zone) {
        let micros = i64::try_from(nanos / 1000).ok().filter(|_| nanos % 1000 == 0);
        let kind = match (zone, micros.map(i64::to_le_bytes)) {
            (Zone::None, Some(micros)) => {
                return self.primitive(layout::WALL_CLOCK_MICROS, &micros);
            }
            (Zone::Local(0), Some(micros)) => return self.primitive(layout::UTC_MICROS, &micros),
            (Zone::None, _) => layout::WALL_CLOCK_NANOS,
            (Zone::Local(_), _) => layout::LOCAL_NANOS,
            (Zone::Offset(_), _) => layout::OFFSET_NANOS,
        };
        let mut bytes = nanos.to_le_bytes();
        bytes[layout::NANOS_BYTES..].copy_from_slice(&zone.offset_seconds().to_le_bytes());
        self.primitive(kind, &bytes);
    }

    fn counted(&mut self, kind: u8, bytes: &[u8]) {
        let [a, b, c, d] = (bytes.len() as u32).to_le_bytes();
        self.scalar(&[kind << 2, a, b, c, d], bytes);
    }

    #[inline(always)]
    fn primitive(&mut self, kind: u8, bytes: &[u8]) {
        self.scalar(&[kind << 2], bytes);
    }

    #[inline(always)]
    fn scalar(&mut self, head: &[u8], rest: &[u8]) {
        if self.fault.is_none() {
            let (at, scalar_bytes) = (self.scalars.len() as u32, (head.len() + rest.len()) as u32);
            self.pending.push(Part { key: self.next_key, at, scalar_bytes });
            self.scalars.extend_from_slice(head);
            self.scalars.extend_from_slice(rest);
            self.check_size();
        }
    }

    /// Each part of a large value takes about four bytes for its offset.
    #[inline(always)]
    fn check_size(&mut self) {
        spend(NODE);
        if self.scalars.len() + 4 * (self.pending.len() + self.parts.len()) > MAX_BYTES {
            self.fail(Fault::Size);
        }
    }

    #[cold]
    pub(super) fn fail(&mut self, fault: Fault) {
        self.fault.get_or_insert(fault);
    }

    #[inline]
    pub(super) fn has_failed(&self) -> bool {
        self.fault.is_some()
    }

    /// Appends the value to `out`, and is then ready for another. It appends nothing for a fault, or if
    /// the value is SQL's NULL.
    pub fn finish(&mut self, out: &mut Vec<u8>) -> Result<(), Fault> {
        let start = out.len();
        if self.dictionary.used_bytes() > MAX_BYTES {
            self.fail(Fault::Size);
        }
        match self.pending[..] {
            _ if self.fault.is_some() => {}
            [root] if root.scalar_bytes == 0 => {
                out.extend_from_slice(self.dictionary.encode());
                self.measure();
                out.reserve(self.bytes_of(root));
                self.write(root, out);
            }
            [_] if self.scalars != [layout::UNDEFINED << 2] => {
                out.extend_from_slice(&layout::EMPTY_DICTIONARY);
                out.extend_from_slice(&self.scalars);
            }
            _ => {}
        }
        self.dictionary.start_value();
        self.scalars.clear();
        self.open.clear();
        self.pending.clear();
        self.closed.clear();
        self.parts.clear();
        // The dictionary may have keys that only the dropped parts used, and a copy has not.
        if std::mem::take(&mut self.has_dropped_parts) && out.len() > start {
            self.copy(Variant::new(&out.split_off(start)));
            return self.finish(out);
        }
        self.fault.take().map_or(Ok(()), Err)
    }

    #[inline]
    fn bytes_of(&self, part: Part) -> usize {
        match part.scalar_bytes {
            0 => self.closed[part.at as usize].bytes,
            bytes => bytes as usize,
        }
    }

    /// The widths of a container's count, of each of its keys' ids, and of each offset.
    #[inline]
    fn widths(&self, container: &Closed) -> (usize, usize, usize) {
        let count_width = if container.parts.len() > 0xff { 4 } else { 1 };
        let id_width =
            if container.kind == Container::Array { 0 } else { self.dictionary.id_width() };
        (count_width, id_width, width_of(container.value_bytes))
    }

    fn measure(&mut self) {
        for index in 0..self.closed.len() {
            let parts = &self.parts[self.closed[index].parts.clone()];
            let value_bytes = parts.iter().map(|part| self.bytes_of(*part)).sum();
            self.closed[index].value_bytes = value_bytes;
            let (count_width, id_width, offset_width) = self.widths(&self.closed[index]);
            let head = 1 + count_width + parts.len() * (id_width + offset_width) + offset_width;
            self.closed[index].bytes = head + value_bytes;
        }
    }

    fn write(&self, container: Part, out: &mut Vec<u8>) {
        let container = &self.closed[container.at as usize];
        let parts = &self.parts[container.parts.clone()];
        let (count_width, id_width, offset_width) = self.widths(container);
        let flag = |is_set: bool, bit: u8| if is_set { bit } else { 0 };
        let first = match container.kind {
            Container::Array => layout::ARRAY | flag(count_width > 1, layout::LARGE_ARRAY),
            kind => {
                layout::OBJECT
                    | (id_width as u8 - 1) << 4
                    | flag(count_width > 1, layout::LARGE_OBJECT)
                    | flag(kind == Container::XmlElement, layout::XML_ELEMENT)
            }
        };
        out.push(first | (offset_width as u8 - 1) << 2);
        write_unsigned(parts.len(), count_width, out);
        if id_width > 0 {
            parts
                .iter()
                .for_each(|part| write_unsigned(self.dictionary.id(part.key), id_width, out));
        }
        let mut offset = 0;
        for part in parts {
            write_unsigned(offset, offset_width, out);
            offset += self.bytes_of(*part);
        }
        write_unsigned(offset, offset_width, out);
        for part in parts {
            match part.scalar_bytes as usize {
                0 => self.write(*part, out),
                bytes => out.extend_from_slice(&self.scalars[part.at as usize..][..bytes]),
            }
        }
    }
}
