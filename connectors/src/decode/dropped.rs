//! The names of an input's fields that match no column.

use std::fmt;

/// An input can have any number of names, of any length.
const MAX_NAMES: usize = 20;
const MAX_NAME_CHARS: usize = 60;

/// The first few names, in the order in which they were met.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct DroppedFields {
    names: Vec<String>,
    has_more: bool,
}

fn shortened(name: &str) -> &str {
    name.char_indices().nth(MAX_NAME_CHARS).map_or(name, |(end, _)| &name[..end])
}

impl DroppedFields {
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.names.is_empty()
    }

    /// The names, and then `...` if there were more.
    pub fn listed(&self) -> Vec<String> {
        self.names.iter().cloned().chain(self.has_more.then(|| "...".to_owned())).collect()
    }

    pub fn merge(&mut self, other: &Self) {
        other.names.iter().for_each(|name| self.add(name));
        self.has_more |= other.has_more;
    }

    /// Whether adding the name would change nothing.
    pub(super) fn covers(&self, name: &str) -> bool {
        let name = shortened(name);
        self.has_more || self.names.iter().any(|known| known == name)
    }

    pub(super) fn add(&mut self, name: &str) {
        if self.covers(name) {
            return;
        }
        if self.names.len() < MAX_NAMES {
            self.names.push(shortened(name).to_owned());
        } else {
            self.has_more = true;
        }
    }
}

/// A clause, such as `field "colour" matches no column`.
impl fmt::Display for DroppedFields {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let quoted: Vec<_> = self.names.iter().map(|name| format!("{name:?}")).collect();
        let more = if self.has_more { " and more" } else { "" };
        match &quoted[..] {
            [only] => write!(out, "field {only} matches no column"),
            _ => write!(out, "fields {}{more} match no column", quoted.join(", ")),
        }
    }
}
