//! GRANT and REVOKE.

use std::sync::Arc;

use tidewell_sql::statement::{Grant, Grantee, Named, ObjectKind, Privilege, Securable};
use tidewell_storage::Id;
use tidewell_types::{Code, Error, Name, Result};

use crate::catalog::{ADMIN_ROLE, Edit, FIRST_USER, Object, Objects, PUBLIC_ROLE, Path};
use crate::session::{Response, Session};

impl Session {
    pub(super) fn grant(&self, grant: &Grant) -> Result<Response> {
        let mut notice = None;
        let response = self.edit(|edit| {
            let objects = edit.objects.clone();
            let (rights, grantee) =
                (self.rights(&objects), self.grantee(&grant.grantee, &objects)?.id);
            let targets = match &grant.on {
                Securable::Account => {
                    rights.require_admin("grant or revoke on the account")?;
                    return grant_on_account(grant, grantee, edit);
                }
                Securable::Future { kind, container } => {
                    rights.require_admin("grant or revoke on future objects")?;
                    return grant_future(
                        grant,
                        grantee,
                        (*kind, self.securable(container, &objects)?),
                        edit,
                    );
                }
                Securable::Object(named) => vec![self.securable(named, &objects)?],
                Securable::All { kind, container } => {
                    privileges(grant, Some(*kind))?;
                    let container = self.securable(container, &objects)?;
                    rights.require(container, Privilege::Usage)?;
                    let is_inside = |own: &&Arc<Object>| {
                        own.kind() == *kind && own.path.is_inside(&container.path)
                    };
                    let all: Vec<_> = objects.iter().filter(is_inside).collect();
                    notice = all.is_empty().then(|| format!("{container} holds no {kind}"));
                    all
                }
            };
            targets.into_iter().try_for_each(|object| {
                rights.require(object, Privilege::Ownership)?;
                let privileges = privileges(grant, Some(object.kind()))?;
                // A view or a task would gain the rights of its new owner.
                if privileges == [Privilege::Ownership] && !rights.acts_for(grantee) {
                    return Err(
                        rights.refusal("can give OWNERSHIP only to a role that it has".to_owned())
                    );
                }
                edit.update(object.id, |object| {
                    if grant.revokes_others {
                        object.grants.given.clear();
                    }
                    for privilege in privileges {
                        match grant.is_granted {
                            true => object.grants.give(grantee, *privilege),
                            false => object.grants.take(grantee, *privilege),
                        }
                    }
                    Ok(())
                })
            })
        })?;
        Ok(response.noting(notice))
    }

    pub(super) fn grant_role(
        &self,
        role: &Name,
        member: &Grantee,
        is_granted: bool,
    ) -> Result<Response> {
        self.edit(|edit| {
            self.rights(&edit.objects).require_admin("grant or revoke a role")?;
            let role = edit.objects.find(ObjectKind::Role, role, self.current())?.clone();
            let member = self.grantee(member, &edit.objects)?.clone();
            let refusal = match is_granted {
                true if edit.objects.rights(role.id).holds(member.id) => {
                    Some(format!("{role} has {member}, so it cannot be granted to that"))
                }
                false
                    if role.id == PUBLIC_ROLE
                        || (role.id, member.id) == (ADMIN_ROLE, FIRST_USER) =>
                {
                    Some(format!("{member} always has {role}"))
                }
                _ => None,
            };
            refusal.map_or(Ok(()), |message| Err(Error::new(Code::InvalidStatement, message)))?;
            edit.update(member.id, |member| {
                let roles = &mut member.principal_mut().roles;
                let _ = if is_granted { roles.insert(role.id) } else { roles.remove(&role.id) };
                Ok(())
            })
        })
    }

    pub(super) fn grantee<'a>(
        &self,
        grantee: &Grantee,
        objects: &'a Objects,
    ) -> Result<&'a Arc<Object>> {
        let find = |kind| objects.find(kind, &grantee.name, self.current());
        match grantee.kind {
            Some(kind) => find(kind),
            None => find(ObjectKind::Role).or_else(|error| find(ObjectKind::User).or(Err(error))),
        }
    }

    /// TABLE stands for all that a query can read.
    pub(super) fn securable<'a>(
        &self,
        named: &Named,
        objects: &'a Objects,
    ) -> Result<&'a Arc<Object>> {
        match objects.get(&Path::resolve(named.kind, &named.name, self.current())?) {
            Some(object) if named.kind == ObjectKind::Table => Ok(object),
            _ => objects.find(named.kind, &named.name, self.current()),
        }
    }
}

fn privileges(grant: &Grant, kind: Option<ObjectKind>) -> Result<&[Privilege]> {
    let all = Privilege::all_on(kind);
    let privileges = grant.privileges.as_deref().unwrap_or(all);
    let Some(other) = privileges.iter().find(|privilege| !privilege.applies_to(kind)) else {
        return Ok(privileges);
    };
    let subject = kind.map_or("the account".to_owned(), ObjectKind::with_article);
    let names: Vec<_> = all.iter().map(Privilege::to_string).collect();
    Err(Error::new(Code::InvalidOption, format!("{other} is not a privilege on {subject}"))
        .with_hint((!names.is_empty()).then(|| format!("it has {}", names.join(", ")))))
}

fn grant_on_account(grant: &Grant, grantee: Id, edit: &mut Edit) -> Result<()> {
    edit.update(grantee, |grantee| {
        let held = &mut grantee.principal_mut().on_account;
        for privilege in privileges(grant, None)? {
            let _ = if grant.is_granted { held.insert(*privilege) } else { held.remove(privilege) };
        }
        Ok(())
    })
}

fn grant_future(
    grant: &Grant,
    grantee: Id,
    (kind, container): (ObjectKind, &Arc<Object>),
    edit: &mut Edit,
) -> Result<()> {
    edit.update(container.id, |container| {
        let future = &mut container.grants.future;
        for privilege in privileges(grant, Some(kind))?.iter().copied() {
            let is_transfer = grant.is_granted && privilege == Privilege::Ownership;
            future.retain(|(of, holder, own)| {
                (*of, *own) != (kind, privilege) || *holder != grantee && !is_transfer
            });
            future.extend(grant.is_granted.then_some((kind, grantee, privilege)));
        }
        Ok(())
    })
}
