//! What PURGE takes out of history: the texts and the messages that may quote a table's values.

use tidewell_storage::Timestamp;

use super::{ErrorRecord, KEPT_BYTES};

pub(super) const ERASED: &str = "(removed by PURGE)";

/// Picks the SQL that may have involved certain objects.
pub struct ErasureFilter<'a> {
    pub names: Vec<&'a str>,
    /// Before this, one of them had another name.
    pub renamed_at: Option<Timestamp>,
}

impl ErasureFilter<'_> {
    /// Whether the text has one of the names in it, runs other SQL, or ran when an object had
    /// another name.
    pub(super) fn include(&self, text: &str, ran_at: Timestamp) -> bool {
        let text = text.to_lowercase();
        let indirect = ["call", "execute", "identifier", "result_scan"];
        // The name may be in the part of a long text that was not kept.
        self.names.iter().chain(&indirect).any(|name| has_word(&text, name))
            || text.len() + 4 > KEPT_BYTES
            || Some(ran_at) < self.renamed_at
    }
}

/// Says whether there was a message to erase.
pub(super) fn erase_message(fault: &mut Option<ErrorRecord>) -> bool {
    let fault = fault.as_mut().filter(|fault| fault.message != ERASED);
    fault.map(|fault| fault.message = ERASED.to_owned()).is_some()
}

fn has_word(text: &str, word: &str) -> bool {
    let is_part = |character: char| character.is_alphanumeric() || character == '_';
    text.match_indices(word).any(|(start, _)| {
        !text[..start].ends_with(is_part) && !text[start + word.len()..].starts_with(is_part)
    })
}
