use std::sync::Arc;

use arrow::array::*;
use tidewell_connectors::encode::{Encoder, Encoding, cell_text};

use crate::support::*;

fn encode(encoding: Encoding, batch: &RecordBatch) -> Vec<u8> {
    let mut encoder = Encoder::new(encoding, batch.schema()).unwrap();
    let mut out = encoder.encode(&batch.slice(0, 0)).unwrap();
    for row in 0..batch.num_rows() {
        out.extend(encoder.encode(&batch.slice(row, 1)).unwrap());
    }
    out.extend(encoder.finish().unwrap());
    out
}

#[test]
fn each_text_encoding_has_its_shape() {
    let batch = RecordBatch::try_from_iter([
        ("x", Arc::new(Float64Array::from(vec![Some(0.1), Some(f64::NAN), None])) as ArrayRef),
        ("a,b", Arc::new(StringArray::from(vec![Some("\"\n"), Some(""), None]))),
    ])
    .unwrap();
    let text = |encoding| String::from_utf8(encode(encoding, &batch)).unwrap();
    assert_eq!(text(Encoding::JsonArrays), r#"[0.1,"\"\n"],["NaN",""],[null,null]"#);
    assert_eq!(text(Encoding::JsonLines).lines().next(), Some(r#"{"x":0.1,"a,b":"\"\n"}"#));
    assert_eq!(text(Encoding::Csv), "x,\"a,b\"\n0.1,\"\"\"\n\"\nNaN,\"\"\n,\n");
    let no_rows = Encoder::new(Encoding::Csv, batch.schema()).unwrap();
    assert_eq!(no_rows.finish().unwrap(), b"x,\"a,b\"\n");
}

#[test]
fn every_type_reads_back_from_every_encoding() {
    let decimals = Decimal128Array::from(vec![Some(1 - 10i128.pow(38)), Some(-5), None]);
    let timestamps =
        TimestampMicrosecondArray::from(vec![Some(-1), Some(1_767_225_607_000_020), None]);
    let arrays: [ArrayRef; 10] = [
        Arc::new(BooleanArray::from(vec![Some(true), Some(false), None])),
        Arc::new(Int64Array::from(vec![Some(i64::MIN), Some(i64::MAX), None])),
        Arc::new(decimals.with_precision_and_scale(38, 10).unwrap()),
        Arc::new(Float64Array::from(vec![Some(f64::NEG_INFINITY), Some(5e-324), None])),
        Arc::new(StringArray::from(vec![Some("\\N"), Some(" é,\r"), None])),
        Arc::new(BinaryArray::from(vec![Some(&b"\x00\xff"[..]), Some(b""), None])),
        Arc::new(Date32Array::from(vec![Some(-719_162), Some(2_932_896), None])),
        Arc::new(Time64MicrosecondArray::from(vec![Some(0), Some(86_399_999_999), None])),
        Arc::new(timestamps.clone().with_timezone("+00:00")),
        Arc::new(timestamps),
    ];
    let batch = RecordBatch::try_from_iter(('a'..).map(String::from).zip(arrays)).unwrap();
    let columns: Vec<_> = batch
        .schema_ref()
        .fields()
        .iter()
        .map(|field| column(field.name(), field.data_type().clone()))
        .collect();
    for (encoding, format) in
        [(Encoding::JsonLines, "JSON"), (Encoding::Csv, "CSV"), (Encoding::Arrow, "ARROW")]
    {
        let given = [("TYPE", format), ("SKIP_BLANK_LINES", "FALSE")];
        let reader = decoder(
            columns.clone(),
            &given[..1 + usize::from(format == "CSV")],
            tidewell_connectors::ColumnMatch::CaseInsensitive,
        );
        let loaded = load(&reader, encode(encoding, &batch));
        loaded.assert_rejected(&[]);
        assert_eq!(
            arrow::compute::concat_batches(&batch.schema(), &loaded.batches).unwrap(),
            batch
        );
    }
}

#[test]
fn a_value_outside_the_calendar_is_an_error() {
    assert_fails(cell_text(&Date32Array::from(vec![i32::MAX]), 0), "date");
    assert_fails(cell_text(&TimestampMicrosecondArray::from(vec![i64::MIN]), 0), "timestamp");
    assert_fails(cell_text(&Time64MicrosecondArray::from(vec![-1]), 0), "time");
}
