//! The benchmarks, in small. Each checks its dynamic tables against the batch engine, and fails if one differs.

use std::process::Command;

use serde_json::Value;

fn bench(arguments: &str) -> Vec<Value> {
    let mut command = Command::new(env!("CARGO_BIN_EXE_tidewell-bench"));
    let output = command.args(arguments.split(' ')).arg("--json").output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout)
        .unwrap()
        .lines()
        .map(|line| serde_json::from_str(line).unwrap())
        .collect()
}

#[test]
fn the_tpch_queries_follow_orders_as_they_come_and_go() {
    assert_eq!(bench("tpch --scale 0.003 --one-in 7").len(), 22);
}

#[test]
fn the_everyday_queries_follow_their_changes() {
    assert_eq!(bench("everyday --rows 4000").len(), 14);
}

#[test]
fn each_nexmark_query_has_rows() {
    let results = bench("nexmark --events 5000 --step 500");
    assert_eq!(results.len(), 23);
    assert!(results.iter().all(|result| result["rows"].as_u64() > Some(0)), "{results:?}");
}

#[test]
fn rows_age_out_of_a_window_while_others_arrive() {
    assert_eq!(bench("latency --rate 1000 --window 1 --seconds 1")[0]["window_rows"], 1000);
}

#[test]
fn each_row_reaches_the_end_of_a_chain() {
    assert_eq!(bench("chain --tables 5 --rows 3")[0]["tables"], 5);
}

#[test]
fn each_query_follows_the_loss_of_its_greatest_rows() {
    assert_eq!(bench("change --rows 20000 --changes 2").len(), 10);
}

#[test]
fn ten_joins_share_one_index() {
    let result = &bench("state --files 1")[0];
    assert_eq!([&result["indexes_of_readings"], &result["joins"]], [1, 10]);
}

#[test]
fn a_killed_server_returns_with_its_checkpoint_and_without() {
    assert_eq!(bench("restart --seconds 3 --steady-seconds 1").len(), 3);
}

#[test]
fn a_join_follows_small_changes_with_little_memory() {
    assert_eq!(bench("spill --orders 5000 --memory-limit 64MiB")[0]["memory_limit_mb"], 64);
}

#[test]
fn a_sink_sends_each_row_and_each_change_once() {
    let result = &bench("sink --into @scratch --rows 500 --transactions 3 --changes 50")[0];
    assert!(result["large_changes_per_second"].as_u64() > Some(0), "{result}");
}

#[test]
fn each_small_statement_of_many_clients_has_its_effect() {
    assert_eq!(bench("clients --rows 1000 --milliseconds 100").len(), 8);
}

#[test]
fn a_mixed_load_loses_no_reading() {
    assert_eq!(bench("soak --seconds 20 --rate 200").len(), 10);
}

#[test]
fn a_feed_is_measured_at_two_ages() {
    let results = bench("growth --loads 10 --settling-seconds 0");
    assert_eq!([&results[0]["commits"], &results[1]["commits"]], [2, 20]);
}

#[test]
fn a_join_is_the_same_on_each_shape_of_warehouse() {
    let results = bench("cluster --orders 3000 --runs 1");
    assert_eq!(results[3]["percent_of_state"].as_str().unwrap().split(' ').count(), 3);
}

#[test]
fn a_small_table_is_watched_while_a_join_is_built() {
    assert_eq!(bench("isolation --orders 3000")[0]["joined_rows"], 3000);
}

#[test]
fn the_lags_of_a_hundred_tables_are_sampled() {
    let result = &bench("lag --hundreds 1 --seconds 1")[0];
    assert_eq!(result["tables"], 100);
    assert!(result["within_target_percent"].as_f64() > Some(0.0), "{result}");
}

#[test]
fn idle_tables_reach_their_subscribers_and_return_after_a_kill() {
    let results = bench("idle --tables 100 --seconds 1");
    assert_eq!([&results[0]["subscribers"], &results[1]["subscribers"]], [1, 10]);
}
