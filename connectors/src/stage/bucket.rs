//! A folder on S3, or on a store that speaks its protocol.
//!
//! Keys come only from options, never from the environment or a metadata address. With none, requests are
//! anonymous.

use std::fs::File;
use std::io::{Read, Seek, Write};
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::{Arc, LazyLock, mpsc};
use std::time::Duration;

use bytes::Bytes;
use futures::TryStreamExt;
use object_store::aws::{AmazonS3, AmazonS3Builder};
use object_store::path::Path as Key;
use object_store::{
    ClientOptions, GetOptions, ObjectMeta, ObjectStore, ObjectStoreExt, RetryConfig,
};
use tokio::runtime::Runtime;

use super::{Selection, StagedFile, check_name, is_ignored};
use crate::options::{OptionReader, invalid};
use crate::sink::place::web_server;
use crate::{Error, Options};

const PART_BYTES: u64 = 16 << 20;
const TIMEOUT: Duration = Duration::from_secs(60);
/// How often a waiting caller is checked for cancellation.
const CANCEL_CHECK_INTERVAL: Duration = Duration::from_millis(50);

#[derive(Clone)]
pub struct Bucket {
    store: Arc<AmazonS3>,
    /// It ends in a slash.
    url: String,
    /// The server and the bucket's name, in one spelling.
    address: String,
    /// It is empty, or ends in a slash.
    folder: String,
    scratch: PathBuf,
    is_wanted: Arc<dyn Fn() -> bool + Send + Sync>,
}

impl std::fmt::Debug for Bucket {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        out.write_str(&self.url)
    }
}

impl Bucket {
    pub fn new(url: &str, access: &Options, scratch: &Path) -> Result<Self, Error> {
        let url = format!("{}/", url.trim_end_matches('/'));
        let parts = url
            .split_once("://")
            .and_then(|(scheme, rest)| Some((scheme.to_lowercase(), rest.split_once('/')?)));
        let is_name = |bucket: &str| {
            !bucket.is_empty()
                && bucket.bytes().all(|byte| byte.is_ascii_alphanumeric() || b".-_".contains(&byte))
        };
        let (scheme, (bucket, folder)) = parts
            .filter(|(_, (bucket, _))| is_name(bucket))
            .ok_or_else(|| invalid("URL", &url, "s3://bucket/folder/"))?;
        let mut given = OptionReader::new("a stage on a bucket", access);
        let mut either = |keys: &[&'static str]| {
            let values: Vec<_> =
                keys.iter().map(|key| given.text(key)).collect::<Result<_, _>>()?;
            Ok::<_, Error>(values.into_iter().flatten().next())
        };
        let id = either(&["AWS_KEY_ID", "ACCESS_ID", "ACCESS_KEY_ID"])?;
        let (secret, third) = (
            either(&["AWS_SECRET_KEY", "SECRET_KEY", "SECRET_ACCESS_KEY"])?,
            either(&["ACCESS_KEY"])?,
        );
        let (token, region, endpoint) =
            (either(&["AWS_TOKEN"])?, either(&["REGION"])?, either(&["ENDPOINT"])?);
        let needs = |key| Error::InvalidOption(format!("a stage on {scheme}:// needs {key}"));
        given.finish()?;
        let endpoint = endpoint.or(match (scheme.as_str(), &region) {
            ("oss", Some(region)) => {
                Some(format!("oss-{}.aliyuncs.com", region.trim_start_matches("oss-")))
            }
            ("cos", Some(region)) => Some(format!("cos.{region}.myqcloud.com")),
            _ => None,
        });
        let retry =
            RetryConfig { max_retries: 3, retry_timeout: TIMEOUT, ..RetryConfig::default() };
        let mut builder = AmazonS3Builder::new()
            .with_client_options(ClientOptions::new().with_timeout(TIMEOUT).with_allow_http(true))
            .with_bucket_name(bucket)
            .with_region(region.as_deref().unwrap_or("us-east-1"))
            .with_retry(retry);
        let mut address = bucket.to_owned();
        if let Some(endpoint) = endpoint {
            let endpoint =
                if endpoint.contains("://") { endpoint } else { format!("https://{endpoint}") };
            let parsed = crate::outbound::http::url("ENDPOINT", &endpoint)?;
            address = format!("{}/{bucket}", web_server(&parsed));
            // These two refuse a bucket's name in the path.
            let is_hosted = [".aliyuncs.com", ".myqcloud.com"]
                .iter()
                .any(|domain| parsed.host_str().is_some_and(|host| host.ends_with(domain)));
            let endpoint = if is_hosted {
                endpoint.replacen("://", &format!("://{bucket}."), 1)
            } else {
                endpoint
            };
            builder = builder.with_endpoint(endpoint).with_virtual_hosted_style_request(is_hosted);
        } else if !["s3", "s3a"].contains(&scheme.as_str()) {
            return Err(needs("an ENDPOINT"));
        }
        // ACCESS_KEY is the secret beside OSS's ACCESS_ID, and the id beside COS's SECRET_KEY.
        builder = match (id, secret, third) {
            (Some(id), Some(secret), None)
            | (Some(id), None, Some(secret))
            | (None, Some(secret), Some(id)) => {
                if [&id, token.as_ref().unwrap_or(&id), region.as_ref().unwrap_or(&id)]
                    .iter()
                    .any(|text| !text.bytes().all(|byte| byte.is_ascii_graphic()))
                {
                    return Err(needs("keys and a region with no spaces or unusual characters"));
                }
                token.into_iter().fold(
                    builder.with_access_key_id(id).with_secret_access_key(secret),
                    AmazonS3Builder::with_token,
                )
            }
            (None, None, None) => {
                builder.with_access_key_id("").with_secret_access_key("").with_skip_signature(true)
            }
            _ => return Err(needs("one AWS_KEY_ID and one AWS_SECRET_KEY, or neither")),
        };
        let store = builder
            .build()
            .map_err(|cause| Error::InvalidOption(format!("cannot use {url}: {cause}")))?;
        Ok(Self {
            store: Arc::new(store),
            address,
            folder: folder.to_owned(),
            scratch: scratch.to_owned(),
            url: url.clone(),
            is_wanted: Arc::new(|| true),
        })
    }

    /// A request is abandoned once this callback returns false. It runs on the caller's thread.
    pub fn only_while(self, is_wanted: impl Fn() -> bool + Send + Sync + 'static) -> Self {
        Self { is_wanted: Arc::new(is_wanted), ..self }
    }

    pub fn url(&self) -> &str {
        &self.url
    }

    /// What tells this folder from all others, however its URL was written.
    pub(super) fn identity(&self) -> PathBuf {
        Path::new(&self.address).join(&self.folder)
    }

    pub fn list(&self, selection: &Selection) -> Result<Vec<StagedFile>, Error> {
        let mut files = Vec::new();
        if let Some(names) = &selection.files {
            for name in names {
                let slash = if selection.prefix.is_empty() || selection.prefix.ends_with('/') {
                    ""
                } else {
                    "/"
                };
                let key = self.key(check_name(&format!("{}{slash}{name}", selection.prefix))?)?;
                files.push(self.describe(self.run(|store| async move { store.head(&key).await })?));
            }
        } else {
            let folder =
                self.key(selection.prefix.rsplit_once('/').map_or("", |(folder, _)| folder))?;
            let objects: Vec<_> = self.run(|store| store.list(Some(&folder)).try_collect())?;
            files.extend(objects.into_iter().map(|object| self.describe(object)));
            files.retain(|file| {
                !file.name.is_empty()
                    && !is_ignored(&file.name)
                    && selection.admits(&file.name, false)
            });
        }
        files.sort_unstable_by(|one, other| one.name.cmp(&other.name));
        files.dedup_by(|one, other| one.name == other.name);
        Ok(files)
    }

    /// Copies the very version that was listed, a part at a time, to a file that has no name.
    pub(super) fn download(&self, file: &StagedFile) -> Result<File, Error> {
        let unwritable =
            |source| Error::Write { path: format!("a copy of {}", file.name).into(), source };
        let mut copy = tempfile::tempfile_in(&self.scratch).map_err(unwritable)?;
        for start in (0..file.size).step_by(PART_BYTES as usize) {
            let range = Some((start..file.size.min(start + PART_BYTES)).into());
            let (key, options) = (
                self.key(&file.name)?,
                GetOptions { if_match: file.tag.clone(), range, ..GetOptions::default() },
            );
            let part = self
                .run(|store| async move { store.get_opts(&key, options).await?.bytes().await })?;
            copy.write_all(&part).map_err(unwritable)?;
        }
        copy.rewind().map_err(unwritable).map(|()| copy)
    }

    pub fn put(&self, name: &str, contents: &mut dyn Read) -> Result<u64, Error> {
        let mut next_part = || {
            let mut part = Vec::new();
            contents
                .take(PART_BYTES)
                .read_to_end(&mut part)
                .map(|_| part)
                .map_err(|source| Error::io(Path::new(name), source))
        };
        let (key, mut part, mut size) = (self.key(name)?, next_part()?, 0);
        if let whole @ ..PART_BYTES = part.len() as u64 {
            return self
                .run(|store| async move { store.put(&key, part.into()).await })
                .map(|_| whole);
        }
        let mut upload = self.run(|store| async move { store.put_multipart(&key).await })?;
        let mut send = || {
            while !part.is_empty() {
                size += part.len() as u64;
                let sent = upload.put_part(std::mem::replace(&mut part, next_part()?).into());
                self.run(|_| sent)?;
            }
            Ok(())
        };
        match send() {
            Ok(()) => self.run(|_| async move { upload.complete().await }).map(|_| size),
            Err(error) => {
                drop(self.run(|_| async move { upload.abort().await }));
                Err(error)
            }
        }
    }

    pub fn read(&self, name: &str, range: Range<u64>) -> Result<Bytes, Error> {
        let key = self.key(name)?;
        self.run(|store| async move { store.get_range(&key, range).await })
    }

    /// Removing an object that does not exist succeeds.
    pub fn delete(&self, name: &str) -> Result<(), Error> {
        let key = self.key(name)?;
        self.run(|store| async move {
            match store.delete(&key).await {
                Err(object_store::Error::NotFound { .. }) => Ok(()),
                outcome => outcome,
            }
        })
    }

    pub(super) fn remove(&self, file: &StagedFile) -> Result<bool, Error> {
        let (key, tag) = (self.key(&file.name)?, file.tag.clone());
        self.run(|store| async move {
            match store.head(&key).await?.e_tag == tag {
                true => store.delete(&key).await.map(|()| true),
                false => Ok(false),
            }
        })
    }

    fn key(&self, name: &str) -> Result<Key, Error> {
        Key::parse(format!("{}{name}", self.folder))
            .map_err(|cause| Error::InvalidOption(cause.to_string()))
    }

    fn describe(&self, object: ObjectMeta) -> StagedFile {
        let name =
            object.location.as_ref().strip_prefix(&self.folder).unwrap_or_default().to_owned();
        // A listing gives milliseconds, and a look at one object only seconds.
        let modified_micros = object.last_modified.timestamp() * 1_000_000;
        StagedFile {
            path: format!("{}{name}", self.url).into(),
            name,
            size: object.size,
            modified_micros,
            tag: object.e_tag,
        }
    }

    /// The caller may be on any runtime or none, so requests have a thread of their own.
    fn run<T: Send + 'static, F>(
        &self,
        request: impl FnOnce(Arc<AmazonS3>) -> F,
    ) -> Result<T, Error>
    where
        F: Future<Output = object_store::Result<T>> + Send + 'static,
    {
        static RUNTIME: LazyLock<std::io::Result<Runtime>> = LazyLock::new(|| {
            tokio::runtime::Builder::new_multi_thread()
                .worker_threads(1)
                .thread_name("buckets")
                .enable_all()
                .build()
        });
        let ((sender, receiver), request) = (mpsc::channel(), request(self.store.clone()));
        let task = RUNTIME
            .as_ref()
            .map_err(|cause| self.failure(cause))?
            .spawn(async move { sender.send(request.await).is_ok() });
        loop {
            match receiver.recv_timeout(CANCEL_CHECK_INTERVAL) {
                Ok(outcome) => return outcome.map_err(|cause| self.failure(cause)),
                Err(mpsc::RecvTimeoutError::Timeout) if (self.is_wanted)() => {}
                Err(mpsc::RecvTimeoutError::Timeout) => {
                    task.abort();
                    return Err(Error::Cancelled);
                }
                Err(cause) => return Err(self.failure(cause)),
            }
        }
    }

    fn failure(&self, cause: impl std::fmt::Display) -> Error {
        Error::Remote(format!("cannot use {}: {cause}", self.url))
    }
}
