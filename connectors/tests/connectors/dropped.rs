//! Every format names the fields that match no column.

use std::sync::Arc;

use arrow::array::{ArrayRef, Int64Array, RecordBatch};
use arrow::datatypes::DataType;
use bytes::Bytes;
use tidewell_connectors::{ColumnMatch, Decoder, DroppedFields};

use crate::columnar::containers;
use crate::support::*;

fn dropped(decoder: &Decoder, input: impl AsRef<[u8]>) -> Vec<String> {
    let mut all = DroppedFields::default();
    for decoded in decoder.read_bytes(Bytes::copy_from_slice(input.as_ref())).unwrap() {
        all.merge(&decoded.unwrap().dropped);
    }
    all.listed()
}

#[test]
fn a_schema_names_them() {
    let one = || Arc::new(Int64Array::from(vec![1])) as ArrayRef;
    let columns = vec![("Colour", one()), ("ID", one()), ("size", one())];
    let batch = RecordBatch::try_from_iter(columns.clone()).unwrap();
    let mut avro =
        arrow_avro::writer::AvroWriter::new(Vec::new(), batch.schema().as_ref().clone()).unwrap();
    avro.write(&batch).unwrap();
    avro.finish().unwrap();
    for (format, bytes) in containers(columns).into_iter().chain([("AVRO", avro.into_inner())]) {
        assert_eq!(dropped(&by_name(id_and_name(), format), bytes), ["Colour", "size"], "{format}");
    }
}

#[test]
fn a_header_names_them_but_not_a_margin() {
    let csv = by_name(id_and_name(), "CSV");
    assert_eq!(dropped(&csv, "id,colour,NAME\n1,,a\n"), ["colour"]);
    assert_eq!(dropped(&csv, ",id,,name,\n,1,,a,\n,2,x,b,\n"), ["c3"]);
    assert!(dropped(&csv, "name,id\na,1\n").is_empty());
    let inferred = vec![column("c1", DataType::Int64), column("id", DataType::Int64)];
    assert_eq!(load(&by_name(inferred, "CSV"), "#,id\n1,2\n").rows(), ["1|2"]);
}

#[test]
fn json_names_one_that_comes_late_but_not_those_of_a_rejected_record() {
    let json = by_name(id_and_name(), "JSON");
    let early = "{\"id\": 1, \"name\": \"a\"}\n".repeat(20_000);
    let (bad, good) = ("{\"late\": 1, \"id\": \"x\"}\n", "{\"late\": 1, \"id\": 2}\n");
    assert!(dropped(&json, format!("{early}{bad}{bad}{early}")).is_empty());
    assert_eq!(dropped(&json, format!("{early}{bad}{good}{early}")), ["late"]);
    assert_eq!(dropped(&json, r#"[{"id": 1}, {"id": 2, "l\u0061te": {"id": 3}}]"#), ["late"]);
}

#[test]
fn a_change_event_names_those_of_its_new_row() {
    let mut columns = id_and_name();
    columns[0].is_key = true;
    let format = [("TYPE", "JSON"), ("ENVELOPE", "DEBEZIUM")];
    let events = r#"{"op": "d", "before": {"id": 1, "old": 1}, "ts_ms": 1}
                    {"op": "c", "after": {"id": 1, "new": 1}, "source": {}}"#;
    assert_eq!(dropped(&decoder(columns, &format, ColumnMatch::CaseInsensitive), events), ["new"]);
}

#[test]
fn the_list_is_bounded() {
    let record = |n| format!("{{\"id\": 1, \"{n}{}\": 1}}\n", "é".repeat(500));
    let names = dropped(&by_name(id_and_name(), "JSON"), String::from_iter((0..100).map(record)));
    assert_eq!((names.len(), names[20].as_str()), (21, "..."));
    assert!(names[..20].iter().all(|name| name.chars().count() == 60));
}
