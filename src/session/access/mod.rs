//! Who a session is, and what it may do.
//!
//! What a statement names as its target is checked before it runs, in [`authorize`]. What it reads is
//! checked as each name is bound, by the catalog's reader.

mod authorize;
mod grants;
mod listings;
mod login;
mod pass;
mod throttle;

pub use authorize::Authorized;
pub use login::{Credentials, Logins, Origin, added_token};
pub use pass::{Pass, Passes};
use tidewell_sql::statement::{Access, ObjectKind};
use tidewell_storage::Id;
use tidewell_types::Result;

use super::{Response, Session};
use crate::catalog::{CatalogSnapshot, FIRST_USER, NOBODY, Objects, Path, Rights};

#[derive(Clone, Copy)]
pub struct Identity {
    pub user: Id,
    /// The owner of the task or procedure that is running.
    pub definer: Option<Id>,
}

impl Default for Identity {
    fn default() -> Self {
        Self { user: FIRST_USER, definer: None }
    }
}

impl Session {
    /// Whose statement it is, whatever role they have taken.
    pub(super) fn author(&self) -> Id {
        self.identity.definer.unwrap_or(self.identity.user)
    }

    /// The user or role whose rights it has. A role that it has lost gives none, until it takes another.
    pub(super) fn actor(&self, objects: &Objects) -> Id {
        let is_disabled =
            objects.principal(self.identity.user).is_some_and(|user| user.is_disabled);
        if is_disabled && self.identity.definer.is_none() {
            return NOBODY;
        }
        let Some(role) = &self.memory.role else { return self.author() };
        let role = objects.get(&Path::Role(role.clone())).map(|role| role.id);
        role.filter(|role| objects.rights(self.author()).acts_for(*role)).unwrap_or(NOBODY)
    }

    pub(super) fn rights<'a>(&self, objects: &'a Objects) -> Rights<'a> {
        objects.rights(self.actor(objects))
    }

    pub(super) fn reader<'a>(
        &self,
        state: &'a CatalogSnapshot,
    ) -> impl tidewell_sql::binder::Catalog + use<'a> {
        state.read_by(self.actor(&state.objects))
    }

    /// The owner of what it creates.
    pub(super) fn creator(&self, objects: &Objects) -> Id {
        let actor = self.actor(objects);
        let role = objects.principal(actor).and_then(|own| own.default_role.clone());
        let role = role.and_then(|role| objects.get(&Path::Role(role))).map(|role| role.id);
        role.filter(|role| objects.rights(actor).acts_for(*role)).unwrap_or(actor)
    }

    /// Whether it may see or cancel the statements of an author.
    pub(super) fn answers_for(&self, author: Id, objects: &Objects) -> bool {
        author == self.author() || self.rights(objects).acts_for(author)
    }

    pub(super) fn access(&mut self, statement: &Access) -> Result<Response> {
        match statement {
            Access::Grant(grant) => self.grant(grant),
            Access::Membership { role, member, is_granted } => {
                self.grant_role(role, member, *is_granted)
            }
            Access::ShowGrants(grants) => self.show_grants(grants),
            Access::Token { user, action } => self.act_on_token(user.as_ref(), action),
            Access::UseRole(None) => {
                self.memory.role = None;
                Ok(self.done())
            }
            Access::UseRole(Some(name)) => {
                let objects = self.services.catalog.objects();
                let role = objects.find(ObjectKind::Role, name, self.current())?;
                let rights = objects.rights(self.author());
                if !rights.acts_for(role.id) {
                    return Err(rights.refusal(format!("has not been granted {role}")));
                }
                self.memory.role = Some(role.path.name().to_owned());
                Ok(self.done())
            }
        }
    }
}
