//! From credentials to a session, and the tokens that are one kind of them.

use std::collections::VecDeque;

use parking_lot::Mutex;
use tidewell_sql::Name;
use tidewell_sql::statement::{ObjectKind, TokenAction};

use super::Identity;
use crate::catalog::{DAY_MICROS, FIRST_USER, Objects, Path, Principal, Token, Verifier};
use crate::error::{Code, Error, Result};
use crate::session::listing::Listing;
use crate::session::{Engine, Response, Session};
use crate::storage::Id;

const LOGIN_MICROS: u64 = DAY_MICROS / 2;
const MAX_LOGINS_OF_USER: usize = 100;

pub enum Credentials<'a> {
    None,
    /// A name alone, which does only while no credentials are needed and the user has no password.
    Name(&'a str),
    Password {
        user: &'a str,
        password: &'a str,
    },
    Token(&'a str),
}

/// The tokens that signing in has given. Each ends with the process, or with the password that it was for.
#[derive(Default)]
pub struct Logins(Mutex<VecDeque<(Id, Option<Verifier>, Token)>>);

fn enabled_user<'a>(objects: &'a Objects, name: &str) -> Option<(Id, &'a Principal)> {
    let object = objects.get(&Path::User(name.to_lowercase()))?;
    Some((object.id, object.as_principal().filter(|user| !user.is_disabled)?))
}

impl Engine {
    /// A new session with the rights of a user, whose password is not asked for.
    pub fn session_as(&self, user: &str) -> Result<Session> {
        let unknown = || {
            Error::new(Code::Unauthenticated, format!("user {user} does not exist, or is disabled"))
        };
        let objects = self.services.catalog.objects();
        Ok(self.session_of(enabled_user(&objects, user).ok_or_else(unknown)?.0))
    }

    pub(crate) fn session_of(&self, user: Id) -> Session {
        let mut session = self.session();
        session.identity = Identity { user, definer: None };
        session
    }

    pub(crate) fn needs_credentials(&self) -> bool {
        self.services.catalog.objects().needs_credentials()
    }

    /// Gives the first user a password, unless it has that one.
    pub(crate) fn set_first_password(&self, password: &str) -> Result<()> {
        let setting = tidewell_sql::statement::Setting::Password(Some(password.to_owned()));
        self.services
            .refresher
            .edit(|edit| {
                match edit.objects.principal(FIRST_USER).and_then(|user| user.password.as_ref()) {
                    Some(verifier) if verifier.accepts(password) => Ok(()),
                    _ => edit.update(FIRST_USER, |user| user.apply(&setting)),
                }
            })
            .map(drop)
    }

    /// What a password is checked against. If there is no user to be, it is one that nothing matches.
    pub(crate) fn verifier(&self, name: &str) -> (Option<Id>, Verifier) {
        let objects = self.services.catalog.objects();
        let known = enabled_user(&objects, name)
            .and_then(|(id, user)| Some((Some(id), user.password.clone()?)));
        known.unwrap_or_else(|| (None, Verifier::decoy(&name.to_lowercase())))
    }

    pub(crate) fn authenticate(&self, credentials: &Credentials) -> Result<Id> {
        let (objects, now) =
            (self.services.catalog.objects(), self.services.catalog.store.clock.wall());
        let trusted = |name| {
            let user = enabled_user(&objects, name).filter(|(_, user)| user.password.is_none());
            user.filter(|_| !objects.needs_credentials()).map(|(id, _)| id)
        };
        let (user, failure) = match *credentials {
            Credentials::None => (
                (!objects.needs_credentials()).then_some(FIRST_USER),
                "a password or a token is needed",
            ),
            Credentials::Name(name) => (trusted(name), "a password is needed"),
            Credentials::Password { user, password } => {
                let (id, verifier) = self.verifier(user);
                (
                    trusted(user).or(verifier.accepts(password).then_some(id).flatten()),
                    "the user or the password is wrong",
                )
            }
            Credentials::Token(text) => {
                let is_own = |id: &Id| {
                    let Some(user) = objects.principal(*id).filter(|user| !user.is_disabled) else {
                        return false;
                    };
                    Token::is_among(text, user.tokens.values(), now) || {
                        let logins = self.services.logins.0.lock();
                        let own = logins
                            .iter()
                            .filter(|(of, password, _)| of == id && *password == user.password);
                        Token::is_among(text, own.map(|(.., token)| token), now)
                    }
                };
                (Token::user_in(text).filter(is_own), "the token is wrong, or has expired")
            }
        };
        user.ok_or_else(|| Error::new(Code::Unauthenticated, failure))
    }

    /// A token for a user who has just given their password.
    pub(crate) fn sign_in(&self, user: Id) -> String {
        let now = self.services.catalog.store.clock.wall();
        let password =
            self.services.catalog.objects().principal(user).and_then(|user| user.password.clone());
        let ((token, text), mut logins) =
            (Token::new(user, now, Some(now + LOGIN_MICROS)), self.services.logins.0.lock());
        logins.push_front((user, password, token));
        let mut count = 0;
        logins.retain(|(of, _, token)| {
            count += usize::from(*of == user);
            token.expires_at > Some(now) && (*of != user || count <= MAX_LOGINS_OF_USER)
        });
        text
    }

    pub(crate) fn sign_out(&self, text: &str) {
        self.services
            .logins
            .0
            .lock()
            .retain(|(.., token)| !Token::is_among(text, std::iter::once(token), 0));
    }
}

impl Session {
    pub(super) fn is_signed_in_as(&self, user: Id) -> bool {
        self.identity.definer.is_none() && self.identity.user == user
    }

    pub(super) fn act_on_token(
        &self,
        user: Option<&Name>,
        action: &TokenAction,
    ) -> Result<Response> {
        let (objects, now) =
            (self.services.catalog.objects(), self.services.catalog.store.clock.wall());
        let user = user.map_or(Ok(self.identity.user), |name| {
            objects.find(ObjectKind::User, name, self.current()).map(|user| user.id)
        })?;
        if !self.is_signed_in_as(user) {
            self.rights(&objects).require_admin("manage another user's tokens")?;
        }
        match action {
            TokenAction::Show => {
                let tokens = Vec::from_iter(
                    objects.principal(user).into_iter().flat_map(|user| &user.tokens),
                );
                Listing::of(&tokens)
                    .text("name", |(name, _)| (*name).clone())
                    .time("created_on", |(_, token)| token.created_at)
                    .time("expires_at", |(_, token)| token.expires_at)
                    .finish(now)
            }
            TokenAction::Remove(name) => self.edit(|edit| {
                edit.update(user, |user| {
                    let missing =
                        Error::new(Code::UndefinedObject, format!("{user} has no token {name}"));
                    user.principal_mut().tokens.remove(name).map(drop).ok_or(missing)
                })
            }),
            TokenAction::Add { name, days } => {
                let (token, text) =
                    Token::new(user, now, days.map(|days| now + u64::from(days) * DAY_MICROS));
                let done = self.edit(|edit| {
                    edit.update(user, |user| {
                        let taken = Error::new(
                            Code::DuplicateObject,
                            format!("{user} has a token {name} already"),
                        );
                        user.principal_mut()
                            .tokens
                            .insert(name.clone(), token)
                            .map_or(Ok(()), |_| Err(taken))
                    })
                })?;
                let listing = Listing::of(&[()])
                    .text("token_name", |()| name.clone())
                    .text("token_secret", |()| text.clone());
                Ok(listing
                    .finish(done.timestamp)?
                    .noting(["the secret cannot be shown again".to_owned()]))
            }
        }
    }
}
