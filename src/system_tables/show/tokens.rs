//! SHOW USER TOKENS.

use tidewell_storage::Id;
use tidewell_types::Result;

use crate::context::Context;
use crate::response::{Listing, Response};

pub fn show_tokens(context: &Context, user: Id) -> Result<Response> {
    let objects = context.services.catalog.objects();
    let tokens = Vec::from_iter(objects.principal(user).into_iter().flat_map(|user| &user.tokens));
    Listing::of(&tokens)
        .text("name", |(name, _)| (*name).clone())
        .time("created_on", |(_, token)| token.created_at)
        .time("expires_at", |(_, token)| token.expires_at)
        .finish(context.services.catalog.store.clock.wall())
}
