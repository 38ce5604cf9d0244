//! Random queries over tables `a` and `b`, in SQL that DuckDB reads the same way. Every table and
//! subquery has the columns `k INT, x INT, s VARCHAR`, so any can stand for any other.

use rand::prelude::*;

pub struct Generator {
    pub random: StdRng,
    aliases: usize,
}

impl Generator {
    pub fn new(seed: u64) -> Self {
        Self { random: StdRng::seed_from_u64(seed), aliases: 0 }
    }

    fn pick(&mut self, choices: &[&str]) -> String {
        choices.choose(&mut self.random).unwrap().to_string()
    }

    fn alias(&mut self) -> String {
        self.aliases += 1;
        format!("t{}", self.aliases)
    }

    pub fn change(&mut self) -> String {
        let (table, column, value) =
            (self.pick(&["a", "b"]), self.pick(&["k", "x"]), self.random.random_range(0..12));
        match self.random.random_range(0..8) {
            0 => {
                format!("DELETE FROM {table} WHERE {column} = {value} OR s IS NULL AND x > {value}")
            }
            1 => format!("DELETE FROM {table} WHERE x % 5 = {value} % 5"),
            2 => format!(
                "UPDATE {table} SET {column} = {} WHERE x = {value}",
                self.pick(&["NULL", "1", "x + 1", "k"])
            ),
            _ => {
                let row = |this: &mut Self| {
                    let x = if this.random.random_ratio(1, 12) {
                        "NULL".to_owned()
                    } else {
                        this.random.random_range(0..30).to_string()
                    };
                    format!(
                        "({}, {x}, {})",
                        this.pick(&["0", "1", "1", "1", "1", "2", "NULL"]),
                        this.pick(&["'p'", "'q'", "'r'", "NULL"])
                    )
                };
                let rows: Vec<String> =
                    (0..self.random.random_range(1..9)).map(|_| row(self)).collect();
                format!("INSERT INTO {table} VALUES {}", rows.join(", "))
            }
        }
    }

    /// The innermost table is the likeliest.
    fn column(&mut self, tables: &[String], names: &[&str]) -> String {
        let table =
            if self.random.random() { tables.last() } else { tables.choose(&mut self.random) };
        format!("{}.{}", table.unwrap(), self.pick(names))
    }

    fn number(&mut self, tables: &[String], depth: u32) -> String {
        let column = self.column(tables, &["k", "x"]);
        match self.random.random_range(0..if depth == 0 { 7 } else { 10 }) {
            0 => self.random.random_range(0..12).to_string(),
            1 => format!(
                "({column} {} {})",
                self.pick(&["+", "-", "%"]),
                self.random.random_range(1..5)
            ),
            2 => format!("COALESCE({column}, {})", self.column(tables, &["k", "x"])),
            3..7 => column,
            7 => format!(
                "CASE WHEN {} THEN {column} ELSE {} END",
                self.condition(tables, depth - 1),
                self.number(tables, depth - 1)
            ),
            8 => {
                let (rows, alias) = self.filtered(tables, depth - 1);
                format!(
                    "(SELECT {} {rows})",
                    self.pick(&["COUNT(*)", "MAX(?.x)", "SUM(?.k)", "COUNT(DISTINCT ?.x) + 1"])
                        .replace('?', &alias)
                )
            }
            _ => {
                let (rows, alias) = self.filtered(tables, depth - 1);
                format!("(SELECT {alias}.x {rows} ORDER BY {alias}.x {} LIMIT 1)", self.direction())
            }
        }
    }

    fn direction(&mut self) -> String {
        self.pick(&["NULLS LAST", "DESC NULLS FIRST", "NULLS FIRST", "DESC NULLS LAST"])
    }

    fn condition(&mut self, tables: &[String], depth: u32) -> String {
        let (column, operator) =
            (self.column(tables, &["k", "x"]), self.pick(&["=", "=", "<>", "<", "<=", ">", ">="]));
        match self.random.random_range(0..if depth == 0 { 6 } else { 12 }) {
            0 => format!(
                "{} {}",
                self.column(tables, &["k", "x", "s"]),
                self.pick(&["IS NULL", "IS NOT NULL"])
            ),
            1 => format!(
                "{} {} {}",
                self.column(tables, &["s"]),
                self.pick(&["=", "<", "IS NOT DISTINCT FROM"]),
                self.column(tables, &["s"])
            ),
            2 => format!(
                "{column} BETWEEN {} AND {}",
                self.number(tables, 0),
                self.number(tables, 0)
            ),
            3..6 => format!("{column} {operator} {}", self.number(tables, depth)),
            6 | 7 => format!(
                "(({}) {} ({}))",
                self.condition(tables, depth - 1),
                self.pick(&["AND", "OR", "AND NOT"]),
                self.condition(tables, depth - 1)
            ),
            8 | 9 => format!(
                "{} (SELECT 1 {})",
                self.pick(&["EXISTS", "NOT EXISTS"]),
                self.filtered(tables, depth - 1).0
            ),
            _ => {
                let ((rows, alias), test) = (
                    self.filtered(tables, depth - 1),
                    self.pick(&["IN", "NOT IN", "? ANY", "? ALL"]),
                );
                format!(
                    "{column} {} (SELECT {alias}.{} {rows})",
                    test.replace('?', &operator),
                    self.pick(&["k", "x"])
                )
            }
        }
    }

    fn table(&mut self, outer: &[String], depth: u32) -> (String, String) {
        let source = if depth == 0 || self.random.random() {
            self.pick(&["a", "b"])
        } else {
            format!("({})", self.query(outer, depth - 1))
        };
        let alias = self.alias();
        (format!("{source} AS {alias}"), alias)
    }

    /// FROM and WHERE, which may read the `outer` tables.
    fn filtered(&mut self, outer: &[String], depth: u32) -> (String, String) {
        let (table, alias) = self.table(outer, depth);
        (
            format!(
                "FROM {table} WHERE {}",
                self.condition(&[outer, std::slice::from_ref(&alias)].concat(), depth)
            ),
            alias,
        )
    }

    /// Where the order of tied rows could show, rows are ordered by all their columns.
    fn window(&mut self) -> String {
        let (partition, first) = (
            self.pick(&["", "PARTITION BY k", "PARTITION BY k", "PARTITION BY s"]),
            self.direction(),
        );
        let bound = |this: &mut Self, ends: [&str; 2]| {
            this.pick(&[
                ends[0],
                ends[0],
                ends[1],
                "2 PRECEDING",
                "7 PRECEDING",
                "CURRENT ROW",
                "1 FOLLOWING",
            ])
        };
        let [start, end] = [
            bound(self, ["UNBOUNDED PRECEDING", "3 PRECEDING"]),
            bound(self, ["CURRENT ROW", "UNBOUNDED FOLLOWING"]),
        ];
        let (aggregate, by_x) = (
            self.pick(&["SUM(x)", "COUNT(s)", "MIN(k)", "MAX(x)", "COUNT(*)"]),
            format!("{partition} ORDER BY x {first}"),
        );
        let by_all = format!("{by_x}, k NULLS LAST, s NULLS LAST");
        let ranges = [
            "2 PRECEDING AND 1 FOLLOWING",
            "UNBOUNDED PRECEDING AND 3 FOLLOWING",
            "9 PRECEDING AND CURRENT ROW",
            "CURRENT ROW AND UNBOUNDED FOLLOWING",
        ];
        let is_valid = start == "UNBOUNDED PRECEDING"
            || !(end.ends_with("PRECEDING") && !start.ends_with("PRECEDING")
                || start.ends_with("FOLLOWING") && end == "CURRENT ROW");
        let rows = if is_valid {
            format!("ROWS BETWEEN {start} AND {end}")
        } else {
            "ROWS 3 PRECEDING".to_owned()
        };
        match self.random.random_range(0..8) {
            0 => format!("{} OVER ({by_x})", self.pick(&["RANK()", "DENSE_RANK()", &aggregate])),
            1 => format!(
                "{} OVER ({by_all})",
                self.pick(&[
                    "ROW_NUMBER()",
                    "NTILE(3)",
                    "LAG(x)",
                    "LEAD(k, 2, 9)",
                    "LAG(k, 6)",
                    "LAG(k IGNORE NULLS)"
                ])
            ),
            2 => format!("{aggregate} OVER ({partition})"),
            3 => format!("{aggregate} OVER ({by_x} RANGE BETWEEN {})", self.pick(&ranges)),
            4 => format!(
                "{} OVER ({by_all} {rows})",
                self.pick(&[
                    "FIRST_VALUE(k)",
                    "LAST_VALUE(k IGNORE NULLS)",
                    "NTH_VALUE(x, 2)",
                    "FIRST_VALUE(k IGNORE NULLS)"
                ])
            ),
            _ => format!("{aggregate} OVER ({by_all} {rows})"),
        }
    }

    pub fn query(&mut self, outer: &[String], depth: u32) -> String {
        let (table, alias) = self.table(outer, depth);
        let tables = [outer, std::slice::from_ref(&alias)].concat();
        match self.random.random_range(0..14) {
            0 | 1 => format!(
                "SELECT {} AS k, {} AS x, {alias}.s FROM {table} WHERE {}",
                self.number(&tables, 0),
                self.number(&tables, depth),
                self.condition(&tables, depth)
            ),
            2..5 => {
                let (other, name) = self.table(outer, depth.saturating_sub(1));
                let (kind, both) = (
                    self.pick(&["JOIN", "LEFT JOIN", "RIGHT JOIN", "FULL JOIN"]),
                    [alias.clone(), name.clone()],
                );
                let tie = self.pick(&[
                    "?.x = !.x",
                    "?.x = !.x + 1",
                    "?.x BETWEEN !.x - 1 AND !.x + !.k",
                    "?.x > !.x + 15",
                    "?.x IS NOT DISTINCT FROM !.k",
                ]);
                let on = format!(
                    "{} AND ({})",
                    tie.replace('?', &alias).replace('!', &name),
                    self.condition(&both, u32::from(kind == "JOIN").min(depth))
                );
                format!(
                    "SELECT {alias}.k, {name}.x, {} FROM {table} {kind} {other} ON {on}",
                    self.column(&both, &["s"])
                )
            }
            5 | 6 => {
                let call = self.pick(&[
                    "COUNT(*)",
                    "SUM(x)",
                    "MIN(x)",
                    "COUNT(DISTINCT x)",
                    "SUM(x) FILTER (WHERE s = 'p')",
                    "BIT_OR(x)",
                    "CAST(2 * MEDIAN(x) AS INT)",
                    "PERCENTILE_DISC(0.5) WITHIN GROUP (ORDER BY x)",
                ]);
                let (keys, text) = match self.random.random_range(0..4) {
                    0 => ("k, s", "s"),
                    1 => ("ROLLUP (k, s)", "s"),
                    2 => ("k", "MIN(LENGTH(s))::VARCHAR"),
                    _ => ("k HAVING COUNT(*) > 1", "MAX(s)"),
                };
                format!("SELECT k, {call} AS x, {text} AS s FROM {table} GROUP BY {keys}")
            }
            7 => {
                let operator = self.pick(&[
                    "UNION",
                    "UNION ALL",
                    "INTERSECT",
                    "INTERSECT ALL",
                    "EXCEPT",
                    "EXCEPT ALL",
                ]);
                format!(
                    "SELECT k, x % 4 AS x, s FROM {table} {operator} SELECT * FROM {}",
                    self.table(outer, depth).0
                )
            }
            8..11 => format!(
                "SELECT {}, {} AS x, s FROM {table}",
                self.pick(&["k", "x AS k"]),
                self.window()
            ),
            11 => {
                let (rank, order) = (
                    self.pick(&["ROW_NUMBER()", "RANK()", "DENSE_RANK()"]),
                    format!("x {}, k NULLS LAST, s NULLS LAST", self.direction()),
                );
                match self.random.random() {
                    true => format!(
                        "SELECT * FROM {table} QUALIFY {rank} OVER (PARTITION BY k ORDER BY {order}) <= {}",
                        self.random.random_range(1..4)
                    ),
                    false => format!(
                        "SELECT * FROM {table} ORDER BY {order} LIMIT 5 OFFSET {}",
                        self.random.random_range(0..3)
                    ),
                }
            }
            12 => {
                let ((rows, inner), name) =
                    (self.filtered(&tables, depth.saturating_sub(1)), self.alias());
                let lateral = format!(
                    "LATERAL (SELECT {inner}.x {rows} ORDER BY 1 {} LIMIT 2) AS {name}",
                    self.direction()
                );
                format!(
                    "SELECT {alias}.k, {name}.x, {alias}.s FROM {table} {} {lateral} ON TRUE",
                    self.pick(&["JOIN", "LEFT JOIN"])
                )
            }
            _ => {
                let (union, ends) = if self.random.random() {
                    ("UNION", "")
                } else {
                    ("UNION ALL", "AND b.x > r.x + 6")
                };
                let step = format!("SELECT r.k, b.x, b.s FROM r JOIN b ON b.k = r.x % 5 {ends}");
                format!(
                    "WITH RECURSIVE r (k, x, s) AS (SELECT * FROM a WHERE x < 9 {union} {step}) SELECT * FROM r"
                )
            }
        }
    }
}
