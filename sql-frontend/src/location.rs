//! Places in a script, from the parser's spans.

use datafusion::sql::sqlparser::tokenizer::Span;
use tidewell_types::Location;

/// Where a span starts. Nodes that a rewrite made have no place.
pub(crate) fn start_of(span: Span) -> Option<Location> {
    (span.start.line > 0).then_some(Location { line: span.start.line, column: span.start.column })
}
