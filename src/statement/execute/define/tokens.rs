//! ALTER USER ... ADD TOKEN and REMOVE TOKEN.

use tidewell_storage::Id;
use tidewell_types::{Code, Error, Result};

use super::edit_catalog;
use crate::catalog::{DAY_MICROS, Token};
use crate::context::Context;
use crate::response::{Listing, Response};
use crate::statement::plan::TOKEN_COLUMNS;

pub fn add_token(context: &Context, user: Id, name: &str, days: Option<u32>) -> Result<Response> {
    let now = context.services.catalog.store.clock.wall();
    let (token, secret) =
        Token::new(user, now, days.map(|days| now + u64::from(days) * DAY_MICROS));
    let done = edit_catalog(context, |edit| {
        edit.update(user, |user| {
            let taken =
                Error::new(Code::DuplicateObject, format!("{user} has a token {name} already"));
            user.principal_mut()
                .tokens
                .insert(name.to_owned(), token)
                .map_or(Ok(()), |_| Err(taken))
        })
    })?;
    let [name_column, secret_column] = TOKEN_COLUMNS;
    let listing = Listing::of(&[()])
        .text(name_column, |()| name.to_owned())
        .text(secret_column, |()| secret.clone());
    Ok(listing.finish(done.timestamp)?.noting(["the secret cannot be shown again".to_owned()]))
}

pub fn remove_token(context: &Context, user: Id, name: &str) -> Result<Response> {
    edit_catalog(context, |edit| {
        edit.update(user, |user| {
            let missing = Error::new(Code::UndefinedObject, format!("{user} has no token {name}"));
            user.principal_mut().tokens.remove(name).map(drop).ok_or(missing)
        })
    })
}
