//! SHOW GRANTS.

use tidewell_sql::statement::{Grants, ObjectKind, Privilege};
use tidewell_storage::Id;
use tidewell_types::Result;

use crate::catalog::{Object, Objects, Path};
use crate::session::listing::Listing;
use crate::session::{Response, Session};

/// A privilege, the kind and the name of what it is on, and its grantee.
type Row = (Privilege, &'static str, Option<String>, Id);

impl Session {
    pub(super) fn show_grants(&self, wanted: &Grants) -> Result<Response> {
        let objects = &*self.services.catalog.objects();
        let rights = self.rights(objects);
        let seen = |object| rights.require_sight(object).map(|()| object);
        let everything =
            || objects.iter().flat_map(|object| on(object, objects)).chain(on_account(objects));
        let mut rows: Vec<Row> = match wanted {
            Grants::Own => everything().filter(|(.., grantee)| rights.holds(*grantee)).collect(),
            Grants::OnAccount => {
                on_account(objects).filter(|(.., grantee)| rights.acts_for(*grantee)).collect()
            }
            Grants::On(named) => on(seen(self.securable(named, objects)?)?, objects),
            Grants::OfRole(name) => {
                on(seen(objects.find(ObjectKind::Role, name, self.current())?)?, objects)
            }
            Grants::To(grantee) => {
                let id = seen(self.grantee(grantee, objects)?)?.id;
                everything().filter(|(.., grantee)| *grantee == id).collect()
            }
            Grants::Future(named) => {
                let container: &Object = seen(self.securable(named, objects)?)?;
                let row = |(kind, grantee, privilege): &(ObjectKind, Id, Privilege)| {
                    (
                        *privilege,
                        kind.keywords(),
                        Some(format!("{}.<{}>", full_name(&container.path), kind.keywords())),
                        *grantee,
                    )
                };
                container.grants.future.iter().map(row).collect()
            }
        };
        rows.retain(|(.., grantee)| objects.principal(*grantee).is_some());
        Listing::of(&rows)
            .text("privilege", |row| row.0.to_string())
            .word("granted_on", |row| row.1)
            .text("name", |row| row.2.clone())
            .word("granted_to", |row| objects.by_id(row.3).map(|grantee| grantee.kind().keywords()))
            .text("grantee_name", |row| objects.principal_name(row.3))
            .finish(self.done().timestamp)
    }
}

/// Having a role shows as USAGE on it.
fn on(object: &Object, objects: &Objects) -> Vec<Row> {
    let row = |(grantee, privilege)| {
        (privilege, object.kind().keywords(), Some(full_name(&object.path)), grantee)
    };
    if object.kind().is_principal() {
        let members = objects
            .iter()
            .filter(|own| own.as_principal().is_some_and(|own| own.roles.contains(&object.id)));
        return members.map(|member| row((member.id, Privilege::Usage))).collect();
    }
    [(object.grants.owner, Privilege::Ownership)]
        .iter()
        .chain(&object.grants.given)
        .copied()
        .map(row)
        .collect()
}

fn on_account(objects: &Objects) -> impl Iterator<Item = Row> {
    let principals = objects.iter().filter_map(|object| Some((object.id, object.as_principal()?)));
    principals.flat_map(|(id, own)| {
        own.on_account.iter().map(move |privilege| (*privilege, "ACCOUNT", None, id))
    })
}

fn full_name(path: &Path) -> String {
    path.parts().join(".")
}
