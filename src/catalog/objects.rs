//! One version of the catalog, and the lookup of names in it. Versions share all that they have in common.

use std::sync::Arc;

use imbl::ordmap::DiffItem;
use imbl::{OrdMap, OrdSet};
use tidewell_sql::statement::ObjectKind;
use tidewell_storage::Id;
use tidewell_types::{
    Code, Collation, Error, Name, ObjectName, Result, SchemaName, identifier, suggest,
};

use super::sequence::Counters;
use super::{Columns, Object, Path, Properties};

pub const DAY_MICROS: u64 = 86_400_000_000;
const DEFAULT_RETENTION_DAYS: u32 = 1;
const DEFAULT_EXTENSION_DAYS: u32 = 14;

#[derive(Clone, Default)]
pub struct Objects {
    /// By the unquoted form of the path, under which quoted names that differ only in case stand together.
    by_path: OrdMap<Path, Vec<Arc<Object>>>,
    by_id: OrdMap<Id, Version>,
    /// The permanent objects.
    by_kind: OrdSet<(ObjectKind, Id)>,
    /// The tables that have foreign keys, or defaults from sequences.
    referring: OrdSet<Id>,
    /// What can still be undropped.
    dropped: OrdMap<Id, Arc<Object>>,
    /// Counts the changes to who may do what, and to what policies let them see.
    access_revision: u64,
    /// Each session's temporary objects, which `by_id` has too and `by_path` has not.
    pub(super) sessions: OrdMap<Id, Arc<Self>>,
    /// It is itself one of those.
    is_of_one_session: bool,
    /// Every version of the catalog shares them.
    pub counters: Arc<Counters>,
}

/// An object that equals only itself, so that two catalogs can be compared without reading any definition.
#[derive(Clone)]
struct Version(Arc<Object>);

impl PartialEq for Version {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

/// An object that differs between two versions of the catalog. One that is dropped has no `new`.
pub struct Change<'a> {
    pub id: Id,
    pub old: Option<&'a Arc<Object>>,
    pub new: Option<&'a Arc<Object>>,
}

impl Change<'_> {
    pub fn is_of(&self, kind: ObjectKind) -> bool {
        self.old.or(self.new).is_some_and(|object| object.kind() == kind)
    }
}

impl Objects {
    pub(super) fn of_one_session() -> Self {
        Self { is_of_one_session: true, ..Self::default() }
    }

    /// Adds an object, in place of any with its id.
    pub fn insert(&mut self, object: Arc<Object>) {
        let old = self.by_id(object.id);
        let has_other_access = old
            .is_some_and(|old| old.grants != object.grants || old.governance != object.governance);
        // A new form of a function can take calls from another, so queries must be bound again.
        let is_new_function =
            old.is_none() && object.kind() == ObjectKind::Function && !object.is_temporary();
        self.access_revision += u64::from(has_other_access || is_new_function);
        self.remove(object.id);
        if object.dropped.is_some() {
            self.dropped.insert(object.id, object);
            return;
        }
        self.by_id.insert(object.id, Version(object.clone()));
        if object.columns().is_some_and(Columns::has_references) {
            self.referring.insert(object.id);
        }
        if let Some(session) = object.session.filter(|_| !self.is_of_one_session) {
            self.name_temporary(session, object);
        } else {
            self.by_kind.insert((object.kind(), object.id));
            let alike = self.by_path.entry(object.path.unquoted()).or_default();
            alike.retain(|other| other.path != object.path);
            alike.insert(alike.partition_point(|other| other.path < object.path), object);
        }
    }

    pub fn remove(&mut self, id: Id) {
        self.dropped.remove(&id);
        self.unname_temporary(id);
        let governs = |old: &Arc<Object>| old.kind().is_principal() || old.kind().is_attachable();
        self.access_revision += u64::from(self.by_id(id).is_some_and(governs));
        let Some(Version(old)) = self.by_id.remove(&id) else { return };
        self.by_kind.remove(&(old.kind(), id));
        self.referring.remove(&id);
        let name = old.path.unquoted();
        if let Some(alike) = self.by_path.get_mut(&name) {
            // In a swap, the other table may have taken the name already.
            alike.retain(|named| named.id != id);
            if alike.is_empty() {
                self.by_path.remove(&name);
            }
        }
    }

    /// The permanent objects that differ from those of `earlier`. It does not visit the others.
    pub fn changes_since<'a>(&'a self, earlier: &'a Self) -> impl Iterator<Item = Change<'a>> {
        let changes = earlier.by_id.diff(&self.by_id).map(|item| match item {
            DiffItem::Add(id, new) => Change { id: *id, old: None, new: Some(&new.0) },
            DiffItem::Update { old: (id, old), new: (_, new) } => {
                Change { id: *id, old: Some(&old.0), new: Some(&new.0) }
            }
            DiffItem::Remove(id, old) => Change { id: *id, old: Some(&old.0), new: None },
        });
        changes
            .filter(|change| change.old.into_iter().chain(change.new).any(|it| !it.is_temporary()))
    }

    /// The permanent objects of a kind, oldest first.
    pub fn of_kind(&self, kind: ObjectKind) -> impl Iterator<Item = &Arc<Object>> {
        self.by_kind.range((kind, 0)..=(kind, Id::MAX)).filter_map(|(_, id)| self.by_id(*id))
    }

    /// The tables, temporary ones too, that have foreign keys or defaults from sequences.
    pub fn referring(&self) -> impl Iterator<Item = &Arc<Object>> {
        self.referring.iter().filter_map(|id| self.by_id(*id))
    }

    /// The permanent objects that are neither tables nor dynamic tables.
    pub fn without_rows(&self) -> impl Iterator<Item = &Arc<Object>> {
        let first = self.by_kind.get_min().map(|(kind, _)| *kind);
        let kinds =
            std::iter::successors(first, |kind| Some(self.by_kind.get_next(&(*kind, Id::MAX))?.0));
        kinds.filter(|kind| !kind.has_rows()).flat_map(|kind| self.of_kind(kind))
    }

    pub fn access_revision(&self) -> u64 {
        self.access_revision
    }

    pub fn kept(&self, id: Id) -> Option<&Arc<Object>> {
        self.by_id(id).or(self.dropped.get(&id))
    }

    /// Whether an object exists or can be undropped.
    pub fn is_kept(&self, id: Id) -> bool {
        self.kept(id).is_some()
    }

    pub fn dropped(&self) -> impl Iterator<Item = &Arc<Object>> {
        self.dropped.values()
    }

    /// For how many days an object's past can be read, and it can be undropped.
    pub fn retention_days(&self, object: &Object) -> u32 {
        let days = self
            .inherited(object, |properties| properties.retention_days)
            .unwrap_or(DEFAULT_RETENTION_DAYS);
        if self.is_transient(object) || object.is_temporary() { days.min(1) } else { days }
    }

    /// For how many days its changes are kept for a stream or sink that has not consumed them.
    pub fn extension_days(&self, object: &Object) -> u32 {
        self.inherited(object, |properties| properties.extension_days)
            .unwrap_or(DEFAULT_EXTENSION_DAYS)
    }

    /// For a column of text that is declared in a table, or in a schema's new table, and has none of its own.
    pub fn default_collation(&self, object: &Object) -> Option<Collation> {
        let text = self.inherited(object, |properties| properties.default_collation.clone())?;
        Collation::parse(&text).ok()?
    }

    pub fn is_transient(&self, object: &Object) -> bool {
        self.inherited(object, |properties| properties.is_transient.then_some(())).is_some()
    }

    fn inherited<T>(&self, object: &Object, property: fn(&Properties) -> Option<T>) -> Option<T> {
        property(&object.properties)
            .or_else(|| self.inherited(self.get(&object.path.parent()?)?, property))
    }

    /// In order of namespace, then name.
    pub fn iter(&self) -> impl Iterator<Item = &Arc<Object>> {
        self.by_path.values().flatten()
    }

    pub fn pipes(&self) -> impl Iterator<Item = &Arc<Object>> {
        let first = Path::Pipe(ObjectName { schema: SchemaName::new("", ""), name: String::new() });
        let pipes =
            self.by_path.range(first..).take_while(|(path, _)| matches!(path, Path::Pipe(_)));
        pipes.flat_map(|(_, alike)| alike)
    }

    /// The object that a name finds. `None` also if it is ambiguous.
    pub fn get(&self, path: &Path) -> Option<&Arc<Object>> {
        // Nearly every name is unquoted, and is that of an object.
        if let Some([only]) = self.by_path.get(path).map(Vec::as_slice)
            && only.path == *path
        {
            return Some(only);
        }
        let alike = self.alike(path);
        match identifier::best_matches(path.name(), alike.iter().map(|each| each.path.name()))[..] {
            [only] => Some(alike[only]),
            _ => self.only_overload(path),
        }
    }

    /// The objects in a name's container whose names differ from it at most in case.
    fn alike(&self, path: &Path) -> Vec<&Arc<Object>> {
        let all = self.by_path.get(&path.unquoted());
        all.map_or_else(Vec::new, |all| self.beside(path, all.iter()))
    }

    /// Those of the objects that are in the container that a name finds.
    fn beside<'a>(
        &self,
        path: &Path,
        objects: impl Iterator<Item = &'a Arc<Object>>,
    ) -> Vec<&'a Arc<Object>> {
        let container = |path: &Path| Some(self.get(&path.parent()?)?.id);
        let wanted = container(path);
        // A session's temporary objects are kept without their containers.
        let is_beside = |other: &Path| match (wanted, path.parent()) {
            (None, Some(parent)) => self.is_of_one_session && other.is_inside(&parent),
            _ => container(other) == wanted,
        };
        objects.filter(|each| is_beside(&each.path)).collect()
    }

    /// What a client means by a name that it cannot put in quotes, such as its user's: first the one that is spelled so.
    pub fn get_spelled(&self, path: fn(String) -> Path, text: &str) -> Option<&Arc<Object>> {
        self.get(&path(identifier::quoted(text))).or_else(|| self.get(&path(text.to_lowercase())))
    }

    /// Fails if an unquoted name matches several quoted ones, and none exactly.
    pub fn check_unambiguous(&self, path: &Path) -> Result<()> {
        path.parent().map_or(Ok(()), |parent| self.check_unambiguous(&parent))?;
        let names = Vec::from_iter(self.alike(path).into_iter().map(|each| each.path.name()));
        if identifier::best_matches(path.name(), &names).len() < 2 {
            return Ok(());
        }
        Err(Error::new(Code::InvalidStatement, format!("name {} is ambiguous", path.name()))
            .with_hint(format!("write {}", names.join(" or "))))
    }

    /// The path of an object that is given this name. Its containers are spelled as they were created. Beside others
    /// that differ only in case it stays quoted, since an unquoted name would be one with all of them.
    pub fn path_for_new(&self, session: Option<Id>, path: &Path) -> Path {
        let parent = path.parent().and_then(|parent| self.get(&parent));
        let mut parts = parent.map_or_else(Vec::new, |parent| parent.path.parts());
        let crowded = self.among(session).filter(|objects| objects.alike(path).len() > 1);
        if let Some(existing) = crowded.and_then(|objects| objects.get(path)) {
            parts = existing.path.parts();
        }
        path.map_parts(|index, part| parts.get(index).copied().unwrap_or(part).to_owned())
    }

    /// The functions or procedures that the name of `path` finds, whatever their parameters.
    pub fn overloads(&self, path: &Path) -> impl Iterator<Item = &Arc<Object>> + use<'_> {
        let shared = path.unquoted().with_parameter_types(None);
        let following = self.by_path.range(shared.clone()..);
        let named = following.take_while(|(key, _)| key.with_parameter_types(None) == shared);
        let all = self.beside(path, named.flat_map(|(_, alike)| alike));
        let found = identifier::best_matches(path.name(), all.iter().map(|each| each.path.name()));
        found.into_iter().map(move |position| all[position])
    }

    pub fn by_id(&self, id: Id) -> Option<&Arc<Object>> {
        self.by_id.get(&id).map(|version| &version.0)
    }

    /// Fails if an object no longer has the name that it was found by.
    pub fn check_named(&self, id: Id, name: &Path) -> Result<()> {
        match self.by_id(id).is_some_and(|object| object.path.matches(name)) {
            true => Ok(()),
            false => Err(Error::new(
                Code::Conflict,
                format!("{name} was renamed, replaced or dropped meanwhile"),
            )),
        }
    }

    /// The object at `path`, or an error that says which part of the name is wrong.
    pub fn require(&self, path: &Path) -> Result<&Arc<Object>> {
        if let Some(object) = self.get(path) {
            return Ok(object);
        }
        self.check_overloads(path)?;
        if let Some(parent) = path.parent() {
            self.require(&parent)?;
        }
        self.check_unambiguous(path)?;
        let (code, kind) = match path {
            Path::Database(_) => (Code::UndefinedDatabase, "database"),
            Path::Schema(_) => (Code::UndefinedSchema, "schema"),
            Path::Relation(_) => (Code::UndefinedTable, "table"),
            Path::Stage(_) => (Code::UndefinedObject, "stage"),
            Path::FileFormat(_) => (Code::UndefinedObject, "file format"),
            Path::Sequence(_) => (Code::UndefinedObject, "sequence"),
            Path::Pipe(_) => (Code::UndefinedObject, "pipe"),
            Path::Sink(_) => (Code::UndefinedObject, "sink"),
            Path::Tag(_) => (Code::UndefinedObject, "tag"),
            Path::Policy(_) => (Code::UndefinedObject, "policy"),
            Path::Function(_) => (Code::UndefinedFunction, "function"),
            Path::Procedure(_) => (Code::UndefinedFunction, "procedure"),
            Path::Task(_) => (Code::UndefinedObject, "task"),
            Path::Alert(_) => (Code::UndefinedObject, "alert"),
            Path::Integration(_) => (Code::UndefinedObject, "integration"),
            Path::User(_) => (Code::UndefinedObject, "user"),
            Path::Role(_) => (Code::UndefinedObject, "role"),
            Path::Warehouse(_) => (Code::UndefinedObject, "warehouse"),
        };
        let same_kind =
            |other: &&Path| std::mem::discriminant(*other) == std::mem::discriminant(path);
        let others = || self.iter().map(|object| &object.path).filter(same_kind);
        let elsewhere = others()
            .find(|other| identifier::unquoted(other.name()) == identifier::unquoted(path.name()));
        let can_return = self.dropped().any(|old| {
            old.path.matches(path)
                && old.dropped.is_some_and(|it| it.with == old.id && it.until > it.at)
        });
        let hint = can_return
            .then(|| "it was dropped, and UNDROP brings it back".to_owned())
            .or(elsewhere.map(|other| format!("did you mean {}?", other.parts().join("."))))
            .or_else(|| suggest(&path.to_string(), others().map(Path::to_string)));
        let written = path.short_parts().join(".");
        Err(Error::new(code, format!("{kind} {written} does not exist")).with_hint(hint))
    }

    /// The object that a statement names, which must be of this kind.
    pub fn find(
        &self,
        kind: ObjectKind,
        name: &Name,
        current: &SchemaName,
    ) -> Result<&Arc<Object>> {
        let path = Path::resolve(kind, name, current)?;
        let object = self.require(&path).map_err(|error| error.at(name.location))?;
        if object.kind() == kind {
            return Ok(object);
        }
        let hint = (object.kind().is_dynamic() && kind == ObjectKind::Table)
            .then(|| "its rows come from its query, so change the tables that it reads".to_owned());
        let message = format!("{path} is a {}, not a {kind}", object.kind());
        Err(Error::new(Code::WrongObjectKind, message).with_hint(hint).at(name.location))
    }
}
