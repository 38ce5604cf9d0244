//! A statement's failure, shown with the place that it points at.

use serde::Deserialize;
use tidewell_types::{Code, Error};

use crate::cli::Failure;

#[derive(Deserialize)]
pub struct SqlError {
    code: String,
    message: String,
    hint: Option<String>,
    statement: Option<usize>,
    line: Option<u64>,
    column: Option<u64>,
}

impl From<Error> for SqlError {
    fn from(error: Error) -> Self {
        let (line, column) = error.position().unzip();
        let (code, message) = (error.sqlstate().to_owned(), error.message().to_owned());
        Self {
            code,
            message,
            hint: error.hint().map(str::to_owned),
            statement: error.statement(),
            line,
            column,
        }
    }
}

impl SqlError {
    /// The error, with the line of the script that it points at.
    pub fn in_script(self, script: &str) -> Failure {
        const CONTEXT: usize = 60;
        let mut text = format!("error {}: {}", self.code, self.message);
        if let (Some(statement), Some(line), Some(column)) =
            (self.statement.filter(|_| !script.is_empty()), self.line, self.column)
        {
            text += &format!("\n  in statement {statement}, at line {line}, column {column}");
            if let Some(source) = script.lines().nth(line.saturating_sub(1) as usize) {
                let before = column.saturating_sub(1) as usize;
                let skipped = before.saturating_sub(CONTEXT);
                let shown: String =
                    source.replace('\t', " ").chars().skip(skipped).take(2 * CONTEXT).collect();
                text += &format!("\n  {shown}\n  {}^", " ".repeat(before - skipped));
            }
        }
        let credentials = || "give --user and TIDEWELL_PASSWORD, or TIDEWELL_TOKEN".to_owned();
        let is_unknown = self.code == Code::Unauthenticated.sqlstate();
        text.extend(
            self.hint.or(is_unknown.then(credentials)).map(|hint| format!("\nhint: {hint}")),
        );
        Failure::Described(text)
    }
}
