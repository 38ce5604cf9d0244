//! Every test that drives the product from outside, in one binary so that it links once.

mod access;
mod buckets;
mod cancellation;
mod cli;
mod clock;
mod cluster;
mod concurrency;
mod consumers;
mod corpus;
#[cfg(target_os = "linux")]
mod crash;
mod debezium;
#[cfg(target_os = "linux")]
mod disk;
#[cfg(target_os = "linux")]
mod disk_faults;
mod dropped_rows;
mod dry_run;
mod endpoints;
mod erasure;
mod examples;
mod extra_fields;
mod files;
mod formats;
mod frozen;
mod fuzz;
mod http;
mod indexes;
mod kafka;
#[cfg(target_os = "linux")]
mod keys;
mod large_messages;
mod large_state;
mod large_values;
mod lean_plans;
mod logins;
mod names;
mod nesting;
mod objects;
mod observability;
mod outbound;
#[cfg(target_os = "linux")]
mod overload;
#[cfg(target_os = "linux")]
mod partition;
mod pitfalls;
mod policies;
mod postgres;
mod privileges;
mod query_generator;
mod random_changes;
mod random_queries;
#[cfg(target_os = "linux")]
mod rounds;
mod row_patterns;
mod safekeeping;
mod saved_files;
mod scheduling;
mod scripts;
mod sealed;
mod secrets;
mod sensors;
mod short_plans;
mod sink_doris;
mod sink_places;
mod sinks;
mod spilling;
mod storage;
mod streams;
mod support;
mod tasks;
mod times;
mod transactions;
#[cfg(target_os = "linux")]
mod waiting;
#[cfg(target_os = "linux")]
mod wall_clock;
mod warehouses;
mod workers;
