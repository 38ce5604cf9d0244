//! The hashes of passwords and tokens. They are stored as JSON, so their fields keep their names.

use aws_lc_rs::constant_time::verify_slices_are_equal;
use aws_lc_rs::digest::{SHA256, digest};
use pgwire::api::auth::sasl::scram::{ScramSecret, gen_salted_password};
use serde::{Deserialize, Serialize};
use tidewell_storage::{Commit, Id, Record, Store, Timestamp};

use super::FIRST_USER;

/// PostgreSQL's default, which drivers expect to compute at each connection.
const ITERATIONS: usize = 4096;

/// A SCRAM-SHA-256 verifier.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Verifier {
    salt: Vec<u8>,
    iterations: usize,
    stored_key: Vec<u8>,
    server_key: Vec<u8>,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Token {
    /// The SHA-256 of its text, in hex.
    digest: String,
    pub created_at: Timestamp,
    pub expires_at: Option<Timestamp>,
}

/// The key that derives fake salts for names that have no password. It is stored, since a salt that
/// changed with a restart would reveal that there is no such user.
#[derive(Serialize, Deserialize)]
pub struct Decoys([u8; 16]);

impl Record for Decoys {
    const KIND: &str = "decoys";
}

impl Decoys {
    /// Loads or creates the key. A failing disk must not block sign-ins, so a key that cannot be
    /// stored is used until the process ends.
    pub fn of(store: &Store) -> Self {
        store.record(FIRST_USER, "").ok().flatten().unwrap_or_else(|| {
            let (decoys, mut commit) = (Self(rand::random()), Commit::default());
            commit.put(FIRST_USER, "", &decoys);
            if let Err(error) = store.commit(commit) {
                tracing::warn!(%error, "cannot store the key that hides which users exist");
            }
            decoys
        })
    }

    /// A fake verifier that matches no password. Like a real one, it has the same salt at each
    /// attempt.
    pub fn verifier(&self, name: &str) -> Verifier {
        let hash = digest(&SHA256, &[&self.0[..], name.to_lowercase().as_bytes()].concat());
        let (salt, key) = (hash.as_ref()[..16].to_vec(), || rand::random::<[u8; 32]>().to_vec());
        Verifier { salt, iterations: ITERATIONS, stored_key: key(), server_key: key() }
    }
}

impl Verifier {
    pub fn new(password: &str) -> Self {
        Self::salted(password, rand::random::<[u8; 16]>().to_vec(), ITERATIONS)
    }

    fn salted(password: &str, salt: Vec<u8>, iterations: usize) -> Self {
        let salted = gen_salted_password(password, &salt, iterations);
        let ScramSecret::Verifier { salt, iterations, stored_key, server_key } =
            ScramSecret::verifier_from_salted_password(salt, salted, iterations)
        else {
            unreachable!("a verifier was asked for")
        };
        Self { salt, iterations, stored_key, server_key }
    }

    pub fn accepts(&self, password: &str) -> bool {
        let other = Self::salted(password, self.salt.clone(), self.iterations);
        verify_slices_are_equal(&other.stored_key, &self.stored_key).is_ok()
    }

    pub fn into_secret(self) -> ScramSecret {
        let Self { salt, iterations, stored_key, server_key } = self;
        ScramSecret::Verifier { salt, iterations, stored_key, server_key }
    }
}

impl Token {
    /// Returns the token and its text, which contains the user's id.
    pub fn new(user: Id, now: Timestamp, expires_at: Option<Timestamp>) -> (Self, String) {
        let text = format!("tw_{user}_{}", hex::encode(rand::random::<[u8; 24]>()));
        (Self { digest: Self::digest_of(&text), created_at: now, expires_at }, text)
    }

    pub fn user_in(text: &str) -> Option<Id> {
        text.strip_prefix("tw_")?.split_once('_')?.0.parse().ok()
    }

    pub fn digest_of(text: &str) -> String {
        hex::encode(digest(&SHA256, text.as_bytes()))
    }

    /// Whether it has this digest, and has not expired.
    pub fn accepts(&self, digest: &str, now: Timestamp) -> bool {
        self.digest == digest && self.expires_at.is_none_or(|end| now < end)
    }
}
