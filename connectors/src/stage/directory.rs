//! Stages on a local directory.

use std::collections::{HashMap, HashSet};
use std::fs::{self, File, Metadata};
use std::io::{self, ErrorKind, Read};
use std::path::{Path, PathBuf};
use std::time::UNIX_EPOCH;

use percent_encoding::percent_decode_str;
use walkdir::{DirEntry, WalkDir};

use super::{Selection, StagedFile, check_name, is_ignored};
use crate::Error;

const UPLOAD_PREFIX: &str = ".tidewell-upload-";

#[derive(Clone, Debug)]
pub struct Directory {
    path: PathBuf,
    /// What messages call it.
    shown: PathBuf,
}

impl Directory {
    /// Takes `file:///absolute/path`. The directory need not exist yet.
    pub(super) fn from_url(url: &str) -> Result<Self, Error> {
        let invalid = |fact| {
            Error::InvalidOption(format!("stage URL '{url}' {fact}; write file:///absolute/path"))
        };
        let (_, path) = url.split_once("://").ok_or_else(|| invalid("has no scheme"))?;
        if !path.starts_with('/') {
            return Err(invalid("is not an absolute path"));
        }
        let path = percent_decode_str(path)
            .decode_utf8()
            .map_err(|_| invalid("has escapes that are not UTF-8"))?;
        Ok(Self::at(PathBuf::from(&*path)))
    }

    pub fn at(path: PathBuf) -> Self {
        Self { shown: path.clone(), path }
    }

    /// A directory whose path is hidden from users in messages.
    pub fn shown_as(self, name: &str) -> Self {
        Self { shown: name.into(), ..self }
    }

    /// What messages call a path at or under it.
    pub fn show(&self, path: &Path) -> PathBuf {
        match path.strip_prefix(&self.path) {
            Ok(rest) => self.shown.components().chain(rest.components()).collect(),
            Err(_) => path.to_owned(),
        }
    }

    pub(super) fn unreadable(&self, path: &Path, source: io::Error) -> Error {
        Error::Io { path: self.show(path), source }
    }

    pub fn unwritable(&self, path: &Path, source: io::Error) -> Error {
        Error::Write { path: self.show(path), source }
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    /// The selected files at any depth, sorted by name.
    pub fn list(&self, selection: &Selection) -> Result<Vec<StagedFile>, Error> {
        let root =
            self.path.canonicalize().map_err(|source| self.unreadable(&self.path, source))?;
        if !root.is_dir() {
            return Err(self.unreadable(&self.path, ErrorKind::NotADirectory.into()));
        }
        let mut files = match &selection.files {
            Some(names) => names
                .iter()
                .map(|name| self.look_up(&root, &selection.prefix, name))
                .collect::<Result<_, _>>()?,
            None => self.walk(&self.path, selection)?,
        };
        files.sort_unstable_by(|one, other| one.name.cmp(&other.name));
        let mut seen = HashSet::new();
        files.retain(|file| seen.insert(file.path.clone()));
        Ok(files)
    }

    /// The selected files at or under these paths, which need not exist.
    pub fn list_at(
        &self,
        paths: impl IntoIterator<Item = PathBuf>,
        selection: &Selection,
    ) -> Result<Vec<StagedFile>, Error> {
        let mut files = Vec::new();
        for path in paths.into_iter().filter(|path| path.exists()) {
            files.extend(
                self.walk(&path, selection)
                    .or_else(|error| if path.exists() { Err(error) } else { Ok(Vec::new()) })?,
            );
        }
        files.sort_unstable_by(|one, other| one.name.cmp(&other.name));
        let mut seen = HashSet::new();
        files.retain(|file| seen.insert(file.path.clone()));
        Ok(files)
    }

    /// The file appears whole, and is on the disk when this returns.
    pub(super) fn put(&self, name: &str, contents: &mut dyn Read) -> Result<u64, Error> {
        let path = self.path.join(check_name(name)?);
        let mut write = || {
            let folder = path.parent().unwrap_or(&self.path);
            let made = folder.ancestors().take_while(|ancestor| !ancestor.exists()).count();
            fs::create_dir_all(folder)?;
            let mut file = tempfile::Builder::new()
                .prefix(UPLOAD_PREFIX)
                .make_in(folder, |path| File::create_new(path))?;
            // Writing through the temporary file's wrapper would put the temporary name in an error.
            let size = io::copy(contents, file.as_file_mut())?;
            // Without a sync, a crash could leave the name with no contents, to be loaded as an empty file.
            file.as_file().sync_all()?;
            file.persist(&path)?;
            folder
                .ancestors()
                .take(made + 1)
                .try_for_each(|ancestor| File::open(ancestor)?.sync_all())
                .map(|()| size)
        };
        write().map_err(|source| self.unwritable(&path, source))
    }

    pub fn is_unfinished_upload(path: &Path) -> bool {
        path.file_name().is_some_and(|name| name.to_string_lossy().starts_with(UPLOAD_PREFIX))
    }
    /// Whether the file still has the size and modification time with which it was listed.
    pub(super) fn is_unchanged(file: &StagedFile) -> bool {
        let is_same = |now: Metadata| {
            now.len() == file.size && modified_micros(&now).ok() == Some(file.modified_micros)
        };
        fs::metadata(&file.path).is_ok_and(is_same)
    }

    fn walk(&self, from: &Path, selection: &Selection) -> Result<Vec<StagedFile>, Error> {
        let worth_visiting = |entry: &DirEntry| {
            let name = self.name_of(entry.path());
            name.is_empty()
                || (!is_ignored(&name) && selection.admits(&name, entry.file_type().is_dir()))
        };
        let (mut files, mut real_folders) = (Vec::new(), HashMap::new());
        for entry in WalkDir::new(from).follow_links(true).into_iter().filter_entry(worth_visiting)
        {
            match entry.and_then(|entry| Ok((entry.metadata()?, entry))) {
                Ok((metadata, entry)) if metadata.is_file() => {
                    if let Some(real) = real_path(&entry, &mut real_folders) {
                        files.push(self.describe(entry.path(), real, &metadata)?);
                    }
                }
                Ok(_) => {}
                Err(error) if leads_nowhere(&error) => {}
                Err(error) => {
                    let path = error.path().unwrap_or(&self.path).to_owned();
                    let source = error.into_io_error().unwrap_or(ErrorKind::Other.into());
                    return Err(self.unreadable(&path, source));
                }
            }
        }
        Ok(files)
    }

    fn look_up(&self, root: &Path, prefix: &str, name: &str) -> Result<StagedFile, Error> {
        let needs_slash = !prefix.is_empty() && self.path.join(prefix).is_dir();
        let relative = format!("{prefix}{}{name}", if needs_slash { "/" } else { "" });
        let refuse = |fact| {
            Error::InvalidOption(format!("'{relative}' {fact}; name a file inside the stage"))
        };
        let path: PathBuf = self.path.join(check_name(&relative)?).components().collect();
        let unreadable = |source| self.unreadable(&path, source);
        let real = path.canonicalize().map_err(unreadable)?;
        if !real.starts_with(root) {
            return Err(refuse("links outside the stage"));
        }
        let metadata = fs::metadata(&path).map_err(unreadable)?;
        if !metadata.is_file() {
            return Err(refuse("is not a file"));
        }
        self.describe(&path, real, &metadata)
    }

    fn describe(
        &self,
        found: &Path,
        path: PathBuf,
        metadata: &Metadata,
    ) -> Result<StagedFile, Error> {
        Ok(StagedFile {
            name: self.name_of(found),
            size: metadata.len(),
            modified_micros: modified_micros(metadata)
                .map_err(|source| self.unreadable(found, source))?,
            path,
            tag: None,
        })
    }

    /// Bytes that are not UTF-8 are escaped, since replacing them could give two files one name.
    fn name_of(&self, path: &Path) -> String {
        let relative = path.strip_prefix(&self.path).unwrap_or(path).as_os_str();
        match relative.to_str() {
            Some(name) => name.to_owned(),
            None => relative.as_encoded_bytes().escape_ascii().to_string(),
        }
    }
}

/// `None` if the file has vanished. Each folder is resolved once.
fn real_path(entry: &DirEntry, folders: &mut HashMap<PathBuf, Option<PathBuf>>) -> Option<PathBuf> {
    if entry.path_is_symlink() {
        return entry.path().canonicalize().ok();
    }
    let folder = folders.entry(entry.path().parent()?.to_owned());
    Some(
        folder
            .or_insert_with_key(|folder| folder.canonicalize().ok())
            .as_ref()?
            .join(entry.file_name()),
    )
}

/// Whether the entry has vanished since it was listed, or is a link that dangles or loops.
fn leads_nowhere(error: &walkdir::Error) -> bool {
    match error.io_error().map(io::Error::kind) {
        None => true,
        Some(ErrorKind::NotFound) => error.depth() > 0,
        Some(ErrorKind::PermissionDenied) => false,
        Some(_) => error.path().is_some_and(|path| path.is_symlink() && !path.exists()),
    }
}

fn modified_micros(metadata: &Metadata) -> io::Result<i64> {
    Ok(match metadata.modified()?.duration_since(UNIX_EPOCH) {
        Ok(after) => after.as_micros() as i64,
        Err(before) => -(before.duration().as_micros() as i64),
    })
}
