//! The tables of `pg_catalog` that have rows.

use std::sync::Arc;

use serde_json::{Value, json};
use tidewell_sql::parse::postgres::CATALOG_TABLES;
use tidewell_sql::statement::ObjectKind;
use tidewell_types::{Code, Error, Result, suggest};

use super::{CATALOG_SCHEMA, Key, TYPES, oid};
use crate::catalog::{ADMIN_ROLE, FIRST_USER, Object};
use crate::response::{Listed, Listing};
use crate::system_tables::show::body;
use crate::system_tables::{QueryEnvironment, postgres_type};

pub(super) const CLASS_TABLE: i64 = 1259;
pub(super) const SCHEMA_TABLE: i64 = 2615;
const HEAP: i64 = 2;
const BTREE: i64 = 403;
const DYNAMIC: i64 = 9000;

/// Columns that are the same in every row, each group with its value.
fn fixed<'a, T>(listing: Listing<'a, T>, groups: &[(&str, Value)]) -> Result<Listed> {
    let columns = groups
        .iter()
        .flat_map(|(names, value)| names.split_whitespace().map(move |name| (name, value)));
    let add = |listing: Listing<'a, T>, (name, value): (&str, &Value)| match value {
        Value::Bool(truth) => listing.flag(name, |_| *truth),
        Value::Number(number) => listing.integer(name, |_| number.as_i64()),
        Value::String(text) => listing.text(name, |_| text.clone()),
        _ => listing.json(name, |_| value.clone()),
    };
    columns.fold(listing, add).listed()
}

pub fn table(environment: &QueryEnvironment, name: &str) -> Result<Listed> {
    let of_kind = |wanted| environment.seen(|kind| kind == wanted);
    match name {
        "pg_class" => classes(environment),
        "pg_attribute" => attributes(environment),
        "pg_index" => indexes(&environment.keys()),
        "pg_constraint" => constraints(environment),
        "pg_type" => types(),
        "pg_roles" => roles(environment, &environment.seen(ObjectKind::is_principal), "rol"),
        "pg_user" => roles(environment, &of_kind(ObjectKind::User), "use"),
        "pg_proc" => routines(environment),
        "pg_tables" => summary(
            environment,
            &environment.seen(|kind| matches!(kind, ObjectKind::Table | ObjectKind::DynamicTable)),
            "table",
        ),
        "pg_views" => summary(environment, &of_kind(ObjectKind::View), "view"),
        "pg_matviews" => summary(environment, &of_kind(ObjectKind::MaterializedView), "matview"),
        "pg_namespace" => {
            let own = of_kind(ObjectKind::Schema)
                .into_iter()
                .map(|own| (oid(own.id), own.path.name().to_owned(), own.grants.owner));
            let schemas: Vec<_> =
                own.chain([(CATALOG_SCHEMA, "pg_catalog".to_owned(), FIRST_USER)]).collect();
            let listing = Listing::of(&schemas)
                .integer("oid", |own| own.0)
                .text("nspname", |own| own.1.clone());
            fixed(listing.integer("nspowner", |own| oid(own.2)), &[("nspacl", Value::Null)])
        }
        "pg_database" => fixed(
            Listing::of(&of_kind(ObjectKind::Database))
                .integer("oid", |own| oid(own.id))
                .text("datname", |own| own.path.name().to_owned())
                .integer("datdba", |own| oid(own.grants.owner)),
            &[
                ("encoding", json!(6)),
                ("datcollate datctype", json!("C")),
                ("datlocprovider", json!("c")),
                ("datallowconn", json!(true)),
                ("datistemplate", json!(false)),
                ("datconnlimit", json!(-1)),
                ("dattablespace", json!(0)),
                ("datacl daticulocale", Value::Null),
            ],
        ),
        "pg_am" => {
            Listing::of(&[(HEAP, "heap", "t"), (BTREE, "btree", "i"), (DYNAMIC, "dynamic", "t")])
                .integer("oid", |own| own.0)
                .word("amname", |own| own.1)
                .word("amtype", |own| own.2)
                .listed()
        }
        "pg_attrdef" => {
            let columns = environment.all_columns();
            Listing::of(&Vec::from_iter(columns.iter().filter(|own| own.default().is_some())))
                .integer("adrelid", |own| oid(own.table.id))
                .count("adnum", |own| own.position as u64 + 1)
                .text("adbin", |own| own.default())
                .listed()
        }
        "pg_description" => Listing::of(&environment.comments())
            .integer("objoid", |own| oid(own.0.id))
            .integer("classoid", |own| {
                if own.0.kind() == ObjectKind::Schema { SCHEMA_TABLE } else { CLASS_TABLE }
            })
            .count("objsubid", |own| own.1 as u64)
            .text("description", |own| own.2.clone())
            .listed(),
        "pg_indexes" => Listing::of(&environment.keys())
            .text("schemaname", |own| own.table.schema().schema.clone())
            .text("tablename", |own| own.table.path.name().to_owned())
            .text("indexname", |own| own.name.clone())
            .text("indexdef", Key::index)
            .listed(),
        "pg_settings" => {
            Listing::of(&Vec::from_iter(environment.context.client.connection.iter().flatten()))
                .word("name", |(name, _)| **name)
                .text("setting", |(_, value)| (*value).clone())
                .listed()
        }
        "pg_auth_members" => {
            let members = environment.seen(ObjectKind::is_principal);
            let roles_of = |member: &Arc<Object>| {
                Vec::from_iter(
                    member
                        .as_principal()
                        .into_iter()
                        .flat_map(|own| &own.roles)
                        .map(|role| (*role, member.id)),
                )
            };
            let pairs: Vec<_> = members.iter().flat_map(roles_of).collect();
            Listing::of(&pairs)
                .integer("roleid", |own| oid(own.0))
                .integer("member", |own| oid(own.1))
                .listed()
        }
        _ => Err(Error::new(Code::UndefinedTable, format!("pg_catalog has no table {name}"))
            .with_hint(suggest(name, CATALOG_TABLES.split_whitespace()))),
    }
}

fn classes(environment: &QueryEnvironment) -> Result<Listed> {
    let keys = environment.keys();
    let tables = environment.seen(ObjectKind::is_readable).into_iter().map(|table| (table, None));
    let all: Vec<_> = tables.chain(keys.iter().map(|key| (key.table.clone(), Some(key)))).collect();
    let kind = |(table, key): &(Arc<Object>, Option<&Key>)| match table.kind() {
        _ if key.is_some() => ("i", BTREE),
        ObjectKind::Table => ("r", HEAP),
        ObjectKind::DynamicTable => ("r", DYNAMIC),
        ObjectKind::MaterializedView => ("m", DYNAMIC),
        _ => ("v", 0),
    };
    let listing = Listing::of(&all)
        .integer("oid", |(table, key)| key.map_or(oid(table.id), |key| key.oid))
        .text("relname", |(table, key)| key.map_or(table.path.name(), |key| &key.name).to_owned())
        .integer("relnamespace", |(table, _)| environment.schema_oid(table))
        .integer("relowner", |(table, _)| oid(table.grants.owner))
        .word("relkind", |own| kind(own).0)
        .integer("relam", |own| kind(own).1)
        .number("reltuples", |(table, _)| {
            environment.state.snapshot.log(table.id).map_or(-1.0, |log| log.rows() as f64)
        })
        .flag("relhasindex", |(table, key)| {
            key.is_none() && keys.iter().any(|own| own.table.id == table.id)
        });
    fixed(
        listing,
        &[
            ("reltype reloftype reltablespace reltoastrelid relchecks relpages", json!(0)),
            (
                "relhasrules relhastriggers relhassubclass relrowsecurity relforcerowsecurity relispartition relisshared",
                json!(false),
            ),
            ("relispopulated", json!(true)),
            ("relpersistence", json!("p")),
            ("relreplident", json!("d")),
            ("relacl reloptions relpartbound", Value::Null),
        ],
    )
}

fn attributes(environment: &QueryEnvironment) -> Result<Listed> {
    let columns = environment.all_columns();
    let listing = Listing::of(&columns)
        .integer("attrelid", |own| oid(own.table.id))
        .text("attname", |own| own.column.name.clone())
        .count("attnum", |own| own.position as u64 + 1)
        .integer("atttypid", |own| i64::from(postgres_type(own.column.column_type).0.oid()))
        .integer("attlen", |own| i64::from(postgres_type(own.column.column_type).1))
        .integer("atttypmod", |own| i64::from(postgres_type(own.column.column_type).2))
        .flag("attnotnull", |own| !own.column.nullable)
        .flag("atthasdef", |own| own.default().is_some());
    fixed(
        listing,
        &[
            ("attcollation attndims attinhcount", json!(0)),
            ("attstattarget", json!(-1)),
            ("attisdropped", json!(false)),
            ("attislocal", json!(true)),
            ("attidentity attgenerated attcompression", json!("")),
            ("attstorage", json!("p")),
            ("attacl attoptions attfdwoptions", Value::Null),
        ],
    )
}

fn indexes(keys: &[Key]) -> Result<Listed> {
    let listing = Listing::of(keys)
        .integer("indexrelid", |key| key.oid)
        .integer("indrelid", |key| oid(key.table.id))
        .count("indnatts", |key| key.numbers.len() as u64)
        .also(&["indnkeyatts"])
        .json("indkey", |key| json!(key.numbers))
        .json("indoption", |key| json!(vec![0; key.numbers.len()]))
        .also(&["indclass", "indcollation"])
        .word("indexprs", |_| None)
        .also(&["indpred"]);
    fixed(
        listing,
        &[
            ("indisunique indisprimary indisvalid indisready indislive indimmediate", json!(true)),
            ("indisclustered indisreplident indisexclusion indnullsnotdistinct", json!(false)),
        ],
    )
}

fn constraints(environment: &QueryEnvironment) -> Result<Listed> {
    let keys = environment.keys();
    let listing = Listing::of(&keys)
        .integer("oid", |key| key.oid)
        .also(&["conindid"])
        .text("conname", |key| key.name.clone())
        .integer("connamespace", |key| environment.schema_oid(&key.table))
        .integer("conrelid", |key| oid(key.table.id))
        .json("conkey", |key| json!(key.numbers));
    fixed(
        listing,
        &[
            ("contype", json!("p")),
            ("confrelid contypid conparentid", json!(0)),
            ("condeferrable condeferred connoinherit", json!(false)),
            ("convalidated conislocal", json!(true)),
            ("confupdtype confdeltype confmatchtype", json!(" ")),
            ("confkey conbin", Value::Null),
        ],
    )
}

fn types() -> Result<Listed> {
    let listing = Listing::of(&TYPES)
        .integer("oid", |(own, _)| i64::from(own.oid()))
        .text("typname", |(own, _)| own.name().to_owned());
    fixed(
        listing.word("typdefault", |_| None),
        &[
            ("typnamespace", json!(CATALOG_SCHEMA)),
            ("typowner", json!(oid(FIRST_USER))),
            ("typtype", json!("b")),
            ("typdelim", json!(",")),
            ("typinput typcategory", json!("")),
            ("typstorage", json!("p")),
            ("typarray typelem typrelid typbasetype typcollation typndims", json!(0)),
            ("typtypmod typlen", json!(-1)),
            ("typnotnull", json!(false)),
        ],
    )
}

fn roles(
    environment: &QueryEnvironment,
    principals: &[Arc<Object>],
    prefix: &str,
) -> Result<Listed> {
    let listing = Listing::of(principals)
        .integer("oid", |own| oid(own.id))
        .also(&["usesysid"])
        .text(&format!("{prefix}name"), |own| own.path.name().to_owned())
        .flag(&format!("{prefix}super"), |own| {
            environment.state.objects.rights(own.id).holds(ADMIN_ROLE)
        })
        .also(&["rolcreaterole", "rolcreatedb"])
        .flag("rolcanlogin", |own| own.as_principal().map(|own| own.is_user && !own.is_disabled))
        .time("rolvaliduntil", |_| None);
    fixed(
        listing,
        &[
            ("rolinherit", json!(true)),
            ("rolreplication rolbypassrls", json!(false)),
            ("rolconnlimit", json!(-1)),
        ],
    )
}

fn routines(environment: &QueryEnvironment) -> Result<Listed> {
    let routines = environment.seen(ObjectKind::has_parameters);
    Listing::of(&routines)
        .integer("oid", |own| oid(own.id))
        .text("proname", |own| own.path.name().to_owned())
        .integer("pronamespace", |own| environment.schema_oid(own))
        .integer("proowner", |own| oid(own.grants.owner))
        .word("prokind", |own| if own.kind() == ObjectKind::Function { "f" } else { "p" })
        .text("prosrc", |own| body(own))
        .listed()
}

fn summary(environment: &QueryEnvironment, objects: &[Arc<Object>], noun: &str) -> Result<Listed> {
    Listing::of(objects)
        .text("schemaname", |own| own.schema().schema.clone())
        .text(&format!("{noun}name"), |own| own.path.name().to_owned())
        .text(&format!("{noun}owner"), |own| {
            environment.state.objects.principal_name(own.grants.owner)
        })
        .text("definition", |own| body(own))
        .listed()
}
