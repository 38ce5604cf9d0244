//! Gives storage the connectors' client for buckets.

use std::io::Read;
use std::ops::Range;

use bytes::Bytes;
use tidewell_connectors::{Selection, choose_tls_provider};
use tidewell_storage::{Bucket, BucketAccess, IsWanted};
use tidewell_types::Result;

struct Client(tidewell_connectors::Bucket);

pub fn connect(access: &BucketAccess, is_wanted: IsWanted) -> Result<Box<dyn Bucket>> {
    choose_tls_provider();
    let bucket =
        tidewell_connectors::Bucket::new(&access.url, &access.options, &std::env::temp_dir())?;
    Ok(Box::new(Client(bucket.only_while(is_wanted))))
}

impl Bucket for Client {
    fn url(&self) -> &str {
        self.0.url()
    }

    fn names(&self) -> Result<Vec<String>> {
        Ok(self.0.list(&Selection::default())?.into_iter().map(|file| file.name).collect())
    }

    fn put(&self, name: &str, contents: &mut dyn Read) -> Result<()> {
        self.0.put(name, contents)?;
        Ok(())
    }

    fn read(&self, name: &str, range: Range<u64>) -> Result<Bytes> {
        Ok(self.0.read(name, range)?)
    }

    fn delete(&self, name: &str) -> Result<()> {
        Ok(self.0.delete(name)?)
    }
}
