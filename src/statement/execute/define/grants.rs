//! GRANT and REVOKE.

use tidewell_sql::statement::{Grant, ObjectKind, Privilege};
use tidewell_storage::Id;
use tidewell_types::{Code, Error, Result};

use super::edit_catalog;
use crate::catalog::{ADMIN_ROLE, Edit, FIRST_USER, Object, PUBLIC_ROLE};
use crate::context::Context;
use crate::response::Response;
use crate::statement::plan::{GrantTarget, privileges};

pub fn grant_privileges(
    context: &Context,
    grant: &Grant,
    grantee: Id,
    target: &GrantTarget,
) -> Result<Response> {
    edit_catalog(context, |edit| match target {
        GrantTarget::Account => grant_on_account(grant, grantee, edit),
        GrantTarget::Future { kind, container } => {
            grant_future(grant, grantee, *kind, container, edit)
        }
        GrantTarget::Objects(objects) => {
            objects.iter().try_for_each(|object| grant_on(object, grant, grantee, edit))
        }
    })
}

pub fn grant_role(
    context: &Context,
    role: &Object,
    member: &Object,
    is_granted: bool,
) -> Result<Response> {
    edit_catalog(context, |edit| {
        let refusal = match is_granted {
            true if edit.objects.rights(role.id).holds(member.id) => {
                Some(format!("{role} has {member}, so it cannot be granted to that"))
            }
            false if role.id == PUBLIC_ROLE || (role.id, member.id) == (ADMIN_ROLE, FIRST_USER) => {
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

fn grant_on(object: &Object, grant: &Grant, grantee: Id, edit: &mut Edit) -> Result<()> {
    edit.update(object.id, |object| {
        if grant.revokes_others {
            object.grants.given.clear();
        }
        for privilege in privileges(grant, Some(object.kind()))? {
            match grant.is_granted {
                true => object.grants.give(grantee, *privilege),
                false => object.grants.take(grantee, *privilege),
            }
        }
        Ok(())
    })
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
    kind: ObjectKind,
    container: &Object,
    edit: &mut Edit,
) -> Result<()> {
    edit.update(container.id, |container| {
        let future = &mut container.grants.future;
        for privilege in privileges(grant, Some(kind))?.iter().copied() {
            let is_transfer = grant.is_granted && privilege == Privilege::Ownership;
            future.retain(|(of, holder, granted)| {
                (*of, *granted) != (kind, privilege) || *holder != grantee && !is_transfer
            });
            future.extend(grant.is_granted.then_some((kind, grantee, privilege)));
        }
        Ok(())
    })
}
