//! Short ways to declare a load and to look at its result.

use std::path::{Path, PathBuf};

use arrow::array::RecordBatch;
use arrow::datatypes::{DataType, TimeUnit};
use bytes::Bytes;
use tidewell_connectors::encode::cell_text;
use tidewell_connectors::{
    ColumnMatch, Decoded, Decoder, Error, FileFormat, Options, Place, Records, Rejected, Rules,
    TargetColumn,
};

pub const TIMESTAMP: DataType = DataType::Timestamp(TimeUnit::Microsecond, None);

pub fn column(name: &str, data_type: DataType) -> TargetColumn {
    TargetColumn::plain(name, data_type)
}

pub fn id_and_name() -> Vec<TargetColumn> {
    vec![column("id", DataType::Int64), column("name", DataType::Utf8)]
}

/// A repeated key makes a list.
pub fn options(pairs: &[(&str, &str)]) -> Options {
    let mut options = Options::new();
    for &(key, value) in pairs {
        options.entry(key.to_owned()).or_default().push(value.to_owned());
    }
    options
}

pub fn decoder(
    columns: Vec<TargetColumn>,
    format: &[(&str, &str)],
    matching: ColumnMatch,
) -> Decoder {
    Decoder::new(
        columns,
        FileFormat::from_options(&options(format)).unwrap(),
        Rules { matching, ..Rules::default() },
    )
    .unwrap()
}

pub fn by_name(columns: Vec<TargetColumn>, format: &str) -> Decoder {
    decoder(columns, &[("TYPE", format)], ColumnMatch::CaseInsensitive)
}

pub trait ReadPath {
    fn read_path(&self, path: &Path) -> Result<Records, Error>;
}

impl ReadPath for Decoder {
    fn read_path(&self, path: &Path) -> Result<Records, Error> {
        self.read_file(std::fs::File::open(path).unwrap(), path)
    }
}
#[derive(Debug, Default)]
pub struct Loaded {
    pub batches: Vec<RecordBatch>,
    pub rejected: Vec<Rejected>,
}

impl Loaded {
    pub fn collect(records: Result<Records, Error>) -> Result<Self, Error> {
        let mut loaded = Self::default();
        for decoded in records? {
            loaded.add(decoded?);
        }
        Ok(loaded)
    }

    pub fn add(&mut self, decoded: Decoded) {
        self.batches.push(decoded.batch);
        self.rejected.extend(decoded.rejected);
    }

    pub fn cells(&self) -> Vec<Vec<Option<String>>> {
        let mut rows = Vec::new();
        for batch in &self.batches {
            for row in 0..batch.num_rows() {
                rows.push(
                    batch.columns().iter().map(|array| cell_text(array, row).unwrap()).collect(),
                );
            }
        }
        rows
    }

    /// Each row as `1|a|NULL`.
    pub fn rows(&self) -> Vec<String> {
        let join = |row: &Vec<Option<String>>| {
            let cells: Vec<_> = row.iter().map(|cell| cell.as_deref().unwrap_or("NULL")).collect();
            cells.join("|")
        };
        self.cells().iter().map(join).collect()
    }

    /// Checks the place of every rejection, and a part of its reason.
    #[track_caller]
    pub fn assert_rejected(&self, expected: &[(Place, &str)]) {
        let found: Vec<_> =
            self.rejected.iter().map(|one| (one.record.place, &one.reason)).collect();
        assert_eq!(found.len(), expected.len(), "{found:#?}");
        for ((place, reason), (expected_place, part)) in found.into_iter().zip(expected) {
            assert_eq!(place, *expected_place, "{reason}");
            assert!(reason.contains(part), "{place}: {reason}");
        }
    }
}

pub fn try_load(decoder: &Decoder, input: impl AsRef<[u8]>) -> Result<Loaded, Error> {
    Loaded::collect(decoder.read_bytes(Bytes::copy_from_slice(input.as_ref())))
}

#[track_caller]
pub fn load(decoder: &Decoder, input: impl AsRef<[u8]>) -> Loaded {
    try_load(decoder, input).unwrap()
}

#[track_caller]
pub fn assert_fails<T>(result: Result<T, Error>, part: &str) {
    let Err(error) = result else { panic!("expected an error that says: {part}") };
    assert!(error.to_string().contains(part), "{error}");
}

/// A public data set that is kept beside the repository. A test that reads one is ignored unless `build.rs` has
/// found the data, and set the cfg `shared_data`.
pub fn shared_data(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../../shared/data").join(name)
}
