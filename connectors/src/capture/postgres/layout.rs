//! Notices the changes to a table's rows that the log leaves out: a partition that is attached, detached,
//! dropped or truncated by itself, and a column that is rewritten with `USING`.

use std::collections::BTreeMap;

use postgres::Client;

use super::catalog::Relation;
use crate::Error;
use crate::capture::Layout;

/// The table and its partitions at any depth, each with its file and the transaction that attached it.
const PARTS: &str = "
    WITH RECURSIVE part (oid, attached) AS (
        SELECT $1::oid, ''
        UNION ALL
        SELECT inhrelid, i.xmin::text
        FROM part JOIN pg_inherits AS i ON inhparent = part.oid
                  JOIN pg_class AS c ON c.oid = inhrelid AND relispartition)
    SELECT oid, relfilenode, attached FROM part JOIN pg_class USING (oid)";
const COLUMN_VERSIONS: &str = "
    SELECT COALESCE(string_agg(xmin::text, ' ' ORDER BY attnum), '') FROM pg_attribute
    WHERE attrelid = $1 AND attnum > 0";
const IS_EMPTY: &str = "SELECT COALESCE(pg_relation_size($1::oid::regclass) = 0, FALSE)";

pub(super) fn read(client: &mut Client, relations: &[Relation]) -> Result<Vec<Layout>, Error> {
    let layout = |relation: &Relation| {
        // Both are read at one moment, or a rewrite between them would show as two harmless changes.
        let query = format!("SELECT *, ({COLUMN_VERSIONS}) FROM ({PARTS}) AS parts");
        let rows = client.query(&query, &[&relation.oid])?;
        let mut partitions: BTreeMap<u32, (u32, String)> =
            rows.iter().map(|row| (row.get(0), (row.get(1), row.get(2)))).collect();
        let file = partitions.remove(&relation.oid).map_or(0, |(file, _)| file);
        let columns = rows.first().map(|row| row.get(3)).unwrap_or_default();
        Ok(Layout { file, columns, partitions })
    };
    relations.iter().map(layout).collect()
}

/// Whether rows may have changed unseen. A new file alone is a TRUNCATE, which is logged, or a VACUUM FULL. An
/// altered column alone is a new default or grant. A partition that is new and empty has brought no rows.
pub(super) fn hides_changes(
    client: &mut Client,
    then: &[Layout],
    now: &[Layout],
) -> Result<bool, Error> {
    for (old, new) in then.iter().zip(now) {
        let is_rewritten = old.file != new.file && old.columns != new.columns;
        if is_rewritten
            || old.partitions.iter().any(|(id, was)| new.partitions.get(id) != Some(was))
        {
            return Ok(true);
        }
        for id in new.partitions.keys().filter(|id| !old.partitions.contains_key(id)) {
            if !client.query_one(IS_EMPTY, &[id])?.get::<_, bool>(0) {
                return Ok(true);
            }
        }
    }
    Ok(false)
}
