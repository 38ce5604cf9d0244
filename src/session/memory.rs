//! What a session remembers between statements. An HTTP client carries it from request to request.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use tidewell_connectors::encode::cell_text;
use tidewell_sql::statement::{Assignment, Limit, Query, Switch};
use tidewell_types::{Code, ColumnType, Error, Result, SchemaName, suggest};

use super::listing::Listing;
use super::{Response, Session};
use crate::history::QueryId;

const KEPT_QUERY_IDS: usize = 10;

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Memory {
    #[serde(flatten)]
    pub current: SchemaName,
    /// The role of USE ROLE.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(super) role: Option<String>,
    /// That of USE WAREHOUSE.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(super) warehouse: Option<String>,
    /// In milliseconds.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    limits: BTreeMap<Limit, u64>,
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    switches: BTreeMap<Switch, bool>,
    /// The token of the open transaction.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub transaction: Option<String>,
    /// Each with its type, and its value as text.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    variables: BTreeMap<String, (ColumnType, Option<String>)>,
    /// The last comes last.
    #[serde(default)]
    pub(super) query_ids: Vec<String>,
}

impl Memory {
    pub(super) fn limit(&self, limit: Limit) -> Option<Duration> {
        self.limits.get(&limit).copied().map(Duration::from_millis)
    }

    /// Each is on unless it has been set.
    pub(super) fn is_on(&self, switch: Switch) -> bool {
        self.switches.get(&switch).copied().unwrap_or(true)
    }

    /// Takes any assignment that needs no query to be run.
    pub(super) fn set_parameter(&mut self, assignment: &Assignment) {
        match assignment {
            Assignment::Limit(limit, Some(time)) => {
                _ = self.limits.insert(*limit, time.as_millis() as u64)
            }
            Assignment::Limit(limit, None) => _ = self.limits.remove(limit),
            Assignment::Switch(switch, Some(is_on)) => _ = self.switches.insert(*switch, *is_on),
            Assignment::Switch(switch, None) => _ = self.switches.remove(switch),
            Assignment::Variable(name, _) => drop(self.variables.remove(name)),
        }
    }

    pub(super) fn variable(&self, name: &str) -> Result<(ColumnType, Option<String>)> {
        self.variables.get(name).cloned().ok_or_else(|| {
            Error::new(Code::UndefinedObject, format!("variable ${name} does not exist"))
                .with_hint(format!("SET {name} = ..."))
                .with_hint(suggest(name, self.variables.keys()))
        })
    }
    pub(super) fn note(&mut self, id: QueryId) {
        self.query_ids.push(id.to_string());
        self.query_ids.drain(..self.query_ids.len().saturating_sub(KEPT_QUERY_IDS));
    }
}

impl Session {
    pub(super) fn set(&mut self, assignments: &[Assignment]) -> Result<Response> {
        let mut memory = self.memory.clone();
        for assignment in assignments {
            match assignment {
                Assignment::Variable(name, Some(value)) => {
                    drop(memory.variables.insert(name.clone(), self.evaluate(value)?))
                }
                other => memory.set_parameter(other),
            }
        }
        self.memory = memory;
        Ok(self.done())
    }

    fn evaluate(&self, value: &Query) -> Result<(ColumnType, Option<String>)> {
        let response = self.query(value)?;
        let batches = response.batches.collect::<Result<Vec<_>>>()?;
        let no_value = || Error::new(Code::InvalidStatement, "a variable needs a value");
        let row = batches.iter().find(|batch| batch.num_rows() > 0).ok_or_else(no_value)?;
        Ok((response.columns[0].column_type, cell_text(row.column(0), 0)?))
    }

    pub(super) fn show_variables(&self) -> Result<Response> {
        let limits = self.memory.limits.iter().map(|(limit, millis)| {
            (
                limit.keyword().to_lowercase(),
                (ColumnType::TEXT, Some(format!("{millis} milliseconds"))),
            )
        });
        let switches = self.memory.switches.iter().map(|(switch, is_on)| {
            (switch.keyword().to_lowercase(), (ColumnType::Boolean, Some(is_on.to_string())))
        });
        let variables: Vec<_> =
            self.memory.variables.clone().into_iter().chain(limits).chain(switches).collect();
        Listing::of(&variables)
            .text("name", |(name, _)| name.clone())
            .text("value", |(_, (_, value))| value.clone())
            .text("type", |(_, (column_type, _))| column_type.to_string())
            .finish(self.done().timestamp)
    }
}
