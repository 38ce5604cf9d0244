//! Every test that drives the product from outside, in one binary so that it links once.

mod cli;
mod crash;
mod files;
mod http;
mod kafka;
mod random_changes;
mod scheduling;
mod scripts;
mod sensors;
mod storage;
mod support;
