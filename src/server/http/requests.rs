//! `GET` and `DELETE /v1/requests/{id}`: how far a script is, and cancelling it, by an id of its sender's.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::sync::Arc;
use std::time::Instant;

use axum::extract::Path;
use axum::extract::rejection::PathRejection;
use axum::http::StatusCode;
use axum::{Extension, Json};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tidewell_storage::Id;
use tidewell_storage::activity::Activity;
use tidewell_types::{Code, Error, Result};

use super::failure::Failure;
use super::guard::Caller;

/// A request is keyed by its user and the id that the user gave it.
type Key = (Id, String);

#[derive(Clone, Default)]
pub struct Requests(Arc<Mutex<HashMap<Key, Running>>>);

#[derive(Clone)]
struct Running {
    activity: Arc<Activity>,
    started: Instant,
}

/// The request stays registered until this is dropped.
pub struct Registration(Requests, Key);

#[derive(Serialize, Deserialize)]
pub struct Progress {
    pub elapsed_ms: u64,
    pub rows_read: u64,
    /// In percent, if it is known how much there is to read.
    pub progress: Option<f64>,
}

impl Progress {
    pub fn of(activity: &Arc<Activity>, started: Instant) -> Self {
        let part = activity.innermost();
        Self {
            elapsed_ms: started.elapsed().as_millis() as u64,
            rows_read: part.rows_read.get(),
            progress: part.progress(),
        }
    }
}

impl Requests {
    pub(super) fn begin(&self, key: Key, activity: &Arc<Activity>) -> Result<Registration> {
        match self.0.lock().entry(key.clone()) {
            Entry::Vacant(place) => {
                _ = place.insert(Running { activity: activity.clone(), started: Instant::now() })
            }
            Entry::Occupied(_) => {
                return Err(Error::new(
                    Code::InUse,
                    format!("request {} is running already", key.1),
                ));
            }
        }
        Ok(Registration(self.clone(), key))
    }

    fn find(&self, key: Key) -> Result<Running, Failure> {
        self.0.lock().get(&key).cloned().ok_or_else(|| {
            let error = Error::new(
                Code::UndefinedObject,
                format!("no request of yours with id {} is running", key.1),
            );
            Failure::new(StatusCode::NOT_FOUND, error)
        })
    }
}

impl Drop for Registration {
    fn drop(&mut self) {
        self.0.0.lock().remove(&self.1);
    }
}

pub async fn show(
    caller: Caller,
    Extension(requests): Extension<Requests>,
    id: Result<Path<String>, PathRejection>,
) -> Result<Json<Progress>, Failure> {
    let running = requests.find((caller.pass.user, id?.0))?;
    Ok(Json(Progress::of(&running.activity, running.started)))
}

pub async fn cancel(
    caller: Caller,
    Extension(requests): Extension<Requests>,
    id: Result<Path<String>, PathRejection>,
) -> Result<StatusCode, Failure> {
    requests.find((caller.pass.user, id?.0))?.activity.cancel();
    Ok(StatusCode::NO_CONTENT)
}
