//! Stages on a local directory.

use std::collections::{HashMap, HashSet};
use std::fs::{self, File, Metadata};
use std::io::{self, ErrorKind};
use std::path::{Component, Path, PathBuf};
use std::time::UNIX_EPOCH;

use flate2::CrcWriter;
use percent_encoding::percent_decode_str;
use regex::Regex;
use walkdir::{DirEntry, WalkDir};

use crate::Error;

/// How common writers name a file until it is complete.
const UNFINISHED_SUFFIXES: [&str; 3] = [".tmp", ".part", ".crdownload"];

#[derive(Clone, Debug)]
pub struct Directory {
    path: PathBuf,
}

/// Which files of a stage a statement means. The default is all of them.
#[derive(Clone, Debug, Default)]
pub struct Selection {
    prefix: String,
    pattern: Option<Regex>,
    files: Option<Vec<String>>,
}

#[derive(Clone, Debug)]
pub struct StagedFile {
    /// Relative to the stage.
    pub name: String,
    /// With links resolved, so that a file has one path however it is reached.
    pub path: PathBuf,
    pub size: u64,
    pub modified_micros: i64,
}

impl Directory {
    /// Takes `file:///absolute/path`. The directory need not exist yet.
    pub fn from_url(url: &str) -> Result<Self, Error> {
        let invalid = |fact| {
            Error::InvalidOption(format!("stage URL '{url}' {fact}; write file:///absolute/path"))
        };
        let (scheme, path) = url.split_once("://").ok_or_else(|| invalid("has no scheme"))?;
        if !scheme.eq_ignore_ascii_case("file") {
            return Err(Error::UnsupportedOption(format!(
                "stages on {scheme}:// are not supported; write file:///absolute/path"
            )));
        }
        if !path.starts_with('/') {
            return Err(invalid("is not an absolute path"));
        }
        let path = percent_decode_str(path)
            .decode_utf8()
            .map_err(|_| invalid("has escapes that are not UTF-8"))?;
        Ok(Self::at(PathBuf::from(&*path)))
    }

    pub fn at(path: PathBuf) -> Self {
        Self { path }
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    /// The selected files at any depth, sorted by name.
    pub fn list(&self, selection: &Selection) -> Result<Vec<StagedFile>, Error> {
        let root = self.path.canonicalize().map_err(|source| Error::io(&self.path, source))?;
        if !root.is_dir() {
            return Err(Error::io(&self.path, ErrorKind::NotADirectory.into()));
        }
        let mut files = match &selection.files {
            Some(names) => names
                .iter()
                .map(|name| self.look_up(&root, &selection.prefix, name))
                .collect::<Result<_, _>>()?,
            None => self.walk(selection)?,
        };
        files.sort_unstable_by(|one, other| one.name.cmp(&other.name));
        let mut seen = HashSet::new();
        files.retain(|file| seen.insert(file.path.clone()));
        Ok(files)
    }

    fn walk(&self, selection: &Selection) -> Result<Vec<StagedFile>, Error> {
        let worth_visiting = |entry: &DirEntry| {
            let is_dir = entry.file_type().is_dir();
            entry.depth() == 0
                || (!is_ignored(entry) && selection.admits(&self.name_of(entry.path()), is_dir))
        };
        let (mut files, mut real_folders) = (Vec::new(), HashMap::new());
        for entry in
            WalkDir::new(&self.path).follow_links(true).into_iter().filter_entry(worth_visiting)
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
                    return Err(Error::Io { path, source });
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
        let mut path = self.path.clone();
        for component in Path::new(&relative).components() {
            match component {
                Component::Normal(part) => path.push(part),
                Component::CurDir => {}
                _ => return Err(refuse("leaves the stage")),
            }
        }
        let unreadable = |source| Error::io(&path, source);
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
                .map_err(|source| Error::io(&path, source))?,
            path,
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

fn is_ignored(entry: &DirEntry) -> bool {
    let name = entry.file_name().to_string_lossy();
    name.starts_with(['.', '_'])
        || name == "lost+found"
        || UNFINISHED_SUFFIXES.iter().any(|suffix| name.ends_with(suffix))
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

impl Selection {
    /// `prefix` is a string prefix of the relative path, `pattern` must match the whole of that
    /// path, and `files` are named from the prefix on.
    pub fn new(
        prefix: &str,
        pattern: Option<&str>,
        files: Option<Vec<String>>,
    ) -> Result<Self, Error> {
        if pattern.is_some() && files.is_some() {
            return Err(Error::InvalidOption(
                "FILES and PATTERN cannot be combined; remove one".to_owned(),
            ));
        }
        let compile = |pattern| {
            // Checked alone first, since the anchoring group could balance a stray parenthesis.
            Regex::new(pattern).and_then(|_| Regex::new(&format!("^(?:{pattern})$"))).map_err(
                |error| {
                    let error = error.to_string();
                    let cause =
                        error.lines().last().unwrap_or_default().trim_start_matches("error: ");
                    Error::InvalidOption(format!(
                        "PATTERN '{pattern}' is not a regular expression ({cause}); write one \
                     such as '.*[.]csv'"
                    ))
                },
            )
        };
        Ok(Self {
            prefix: prefix.trim_start_matches('/').to_owned(),
            pattern: pattern.map(compile).transpose()?,
            files,
        })
    }

    /// Whether a file is selected, or a directory could hold one that is.
    fn admits(&self, name: &str, is_dir: bool) -> bool {
        let has_prefix = name.starts_with(&self.prefix);
        if is_dir {
            return has_prefix
                || self.prefix.strip_prefix(name).is_some_and(|rest| rest.starts_with('/'));
        }
        has_prefix && self.pattern.as_ref().is_none_or(|pattern| pattern.is_match(name))
    }
}

impl StagedFile {
    /// The CRC-32 of the contents, as gzip computes it. Callers store it, so it must not change.
    pub fn checksum(&self) -> Result<u32, Error> {
        let mut summed = CrcWriter::new(io::sink());
        File::open(&self.path)
            .and_then(|mut file| io::copy(&mut file, &mut summed))
            .map_err(|source| Error::io(&self.path, source))?;
        Ok(summed.crc().sum())
    }

    /// Whether the file still has the size and modification time with which it was listed.
    pub fn is_unchanged(&self) -> bool {
        fs::metadata(&self.path).is_ok_and(|metadata| {
            metadata.len() == self.size
                && modified_micros(&metadata).ok() == Some(self.modified_micros)
        })
    }
}
