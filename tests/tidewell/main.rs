//! Every test that drives the product from outside, in one binary so that it links once.

mod access;
mod benchmarks;
mod buckets;
mod cli;
mod clock;
mod consumers;
mod corpus;
mod crash;
mod dry_run;
mod endpoints;
mod erasure;
mod examples;
mod files;
mod http;
mod indexes;
mod kafka;
mod observability;
mod outbound;
mod pitfalls;
mod postgres;
mod privileges;
mod query_generator;
mod random_changes;
mod random_queries;
mod saved_files;
mod scheduling;
mod scripts;
mod sensors;
mod storage;
mod streams;
mod support;
mod tasks;

mod transactions;
