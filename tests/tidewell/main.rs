//! Every test that drives the product from outside, in one binary so that it links once.

mod cli;
mod clock;
mod consumers;
mod corpus;
mod crash;
mod endpoints;
mod erasure;
mod examples;
mod files;
mod http;
mod kafka;
mod outbound;
mod pitfalls;
mod query_generator;
mod random_changes;
mod random_queries;
mod scheduling;
mod scripts;
mod sensors;
mod storage;
mod streams;
mod support;
mod tasks;
mod tpch;
mod transactions;
