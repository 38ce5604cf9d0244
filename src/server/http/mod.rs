//! The HTTP API and the console. Handlers parse a request, and do its work on a blocking thread.

mod admission;
mod aside;
mod attendant;
mod changes;
mod connections;
mod console;
mod encode;
mod failure;
mod guard;
mod login;
mod metrics;
mod peer;
mod requests;
mod socket;
mod sql;
mod stages;
mod tables;
mod transactions;
mod unread;

use std::time::Duration;

use axum::extract::DefaultBodyLimit;
use axum::handler::Handler;
use axum::http::{Method, StatusCode, Uri};
use axum::middleware::from_fn_with_state;
use axum::routing::{MethodRouter, on};
use axum::{Extension, Json, Router};
use tidewell_storage::background::with_deep_stack;
use tidewell_types::{Code, Error, Result, contain_panic};

use self::failure::Failure;
use self::guard::Caller;
use super::common::Closing;
use super::common::capacity::Capacity;
use crate::engine::Engine;
use crate::system_tables::{graph_report, lag_report};

pub use connections::{MAX_CONNECTIONS, serve};
pub use encode::result_json;
pub use guard::Hosts;
pub use requests::{Progress, Requests};

/// The body limit of the routes that take neither SQL nor rows.
const MAX_BODY_BYTES: usize = 64 << 10;
/// A waiting client is sent a heartbeat this often, which also detects that it has disconnected.
const HEARTBEAT: Duration = Duration::from_secs(10);
const DESCRIPTION: &str = include_str!("openapi.json");

struct Route {
    #[cfg(test)]
    method: Method,
    path: &'static str,
    handler: MethodRouter<Engine>,
}

fn route<T: 'static>(
    method: Method,
    path: &'static str,
    handler: impl Handler<T, Engine>,
) -> Route {
    let filter = method.clone().try_into().expect("it is one of the usual methods");
    Route {
        #[cfg(test)]
        method,
        path,
        handler: on(filter, handler),
    }
}

/// These show nothing of the data, and need no credentials.
fn open_routes() -> Vec<Route> {
    vec![
        route(Method::GET, "/healthz", async || "ok\n"),
        route(Method::GET, "/openapi.json", async || {
            ([("content-type", "application/json")], DESCRIPTION)
        }),
        route(Method::GET, "/", console::page),
        route(Method::GET, "/console/{*path}", console::file),
        route(Method::POST, "/v1/login", login::sign_in),
    ]
}

fn guarded_routes() -> Vec<Route> {
    let lag = async |caller: Caller| {
        blocking(move || Ok(Json(lag_report(&caller.session().context())))).await
    };
    let graph = async |caller: Caller| {
        blocking(move || Ok(Json(graph_report(&caller.session().context())))).await
    };
    vec![
        route(Method::DELETE, "/v1/login", login::sign_out),
        route(Method::POST, "/v1/sql", sql::run),
        route(Method::POST, "/v1/transactions/{token}/hold", transactions::hold),
        route(Method::GET, "/v1/requests/{id}", requests::show),
        route(Method::DELETE, "/v1/requests/{id}", requests::cancel),
        route(Method::GET, "/v1/tables/{name}", tables::read),
        route(Method::POST, "/v1/tables/{name}/rows", tables::append),
        route(Method::GET, "/v1/tables/{name}/changes", changes::subscribe),
        route(Method::GET, "/v1/streams/{name}", changes::read_stream),
        route(Method::POST, "/v1/streams/{name}/ack", changes::acknowledge),
        route(Method::GET, "/v1/stages/{stage}/{*name}", stages::download),
        route(Method::PUT, "/v1/stages/{stage}/{*name}", stages::upload),
        route(Method::GET, "/v1/lag", lag),
        route(Method::GET, "/v1/graph", graph),
        route(Method::GET, "/metrics", metrics::scrape),
    ]
}

pub fn router(engine: Engine, hosts: Hosts, capacity: Capacity, closing: Closing) -> Router {
    let not_found = |status| {
        move |method: Method, uri: Uri| async move {
            let error = Error::new(
                Code::UndefinedObject,
                format!("there is no route {method} {}", uri.path()),
            );
            Failure::new(status, error.with_hint("GET /openapi.json lists them".to_owned()))
        }
    };
    let joined = |routes: Vec<Route>| {
        routes.into_iter().fold(Router::new(), |all, route| all.route(route.path, route.handler))
    };
    joined(guarded_routes())
        .route_layer(from_fn_with_state(engine.clone(), guard::identify))
        .merge(joined(open_routes()))
        .fallback(not_found(StatusCode::NOT_FOUND))
        .method_not_allowed_fallback(not_found(StatusCode::METHOD_NOT_ALLOWED))
        .layer(DefaultBodyLimit::max(MAX_BODY_BYTES))
        .layer(Extension(closing))
        .layer(Extension(admission::Admission::new(engine.resources().clone(), capacity)))
        .layer(Extension(Requests::default()))
        .layer(from_fn_with_state(hosts, guard::check_site))
        .with_state(engine)
}

async fn blocking<T: Send + 'static>(
    work: impl FnOnce() -> Result<T> + Send + 'static,
) -> Result<T, Failure> {
    let outcome = tokio::task::spawn_blocking(|| contain_panic(|| with_deep_stack(work))).await;
    Ok(outcome.map_err(|_| Error::shutting_down())??)
}

/// The same, for a request that a client may send again as soon as it has the answer.
async fn attended<T: Send + 'static>(
    work: impl FnOnce() -> Result<T> + Send + 'static,
) -> Result<T, Failure> {
    let outcome = attendant::attend(|| contain_panic(|| with_deep_stack(work))).await;
    Ok(outcome.ok_or_else(Error::shutting_down)??)
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    #[test]
    fn the_description_has_each_route_and_says_which_need_credentials() {
        let description: serde_json::Value = serde_json::from_str(DESCRIPTION).unwrap();
        let mut described = BTreeSet::new();
        for (path, methods) in description["paths"].as_object().unwrap() {
            for (method, operation) in methods.as_object().unwrap() {
                let is_open = operation["security"] == serde_json::json!([]);
                described.insert((method.to_uppercase(), path.clone(), is_open));
            }
        }
        let served = [(open_routes(), true), (guarded_routes(), false)].into_iter().flat_map(
            |(routes, is_open)| {
                routes.into_iter().map(move |route| {
                    (route.method.to_string(), route.path.replace('*', ""), is_open)
                })
            },
        );
        assert_eq!(served.collect::<BTreeSet<_>>(), described);
    }
}
