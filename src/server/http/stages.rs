//! `PUT` and `GET /v1/stages/{stage}/{name}`. A file of any size passes through, a part at a time.

use std::io::{self, Read};

use axum::body::Body;
use axum::extract::Path;
use axum::extract::rejection::PathRejection;
use axum::{Extension, Json};
use bytes::{Buf, Bytes};
use futures::StreamExt;
use serde_json::{Value, json};

use super::admission::{Admission, BODY_TIMEOUT};
use super::blocking;
use super::failure::Failure;
use super::guard::Caller;
use crate::requests;

const PART_BYTES: u64 = 1 << 20;

type Names = Result<Path<(String, String)>, PathRejection>;

struct Parts<I> {
    rest: I,
    current: Bytes,
}

impl<I: Iterator<Item = Result<Bytes, axum::Error>>> Read for Parts<I> {
    fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
        while self.current.is_empty()
            && let Some(next) = self.rest.next()
        {
            self.current = next.map_err(io::Error::other)?;
        }
        (&mut self.current).reader().read(out)
    }
}

pub async fn upload(
    caller: Caller,
    Extension(admission): Extension<Admission>,
    names: Names,
    body: Body,
) -> Result<Json<Value>, Failure> {
    let (Path((stage, name)), admitted) = (names?, admission.enter_upload().await?);
    blocking(move || {
        let (_admitted, mut pieces) = (admitted, body.into_data_stream());
        let next = || {
            let next =
                futures::executor::block_on(tokio::time::timeout(BODY_TIMEOUT, pieces.next()));
            next.unwrap_or_else(|late| Some(Err(axum::Error::new(late))))
        };
        let mut parts = Parts { rest: std::iter::from_fn(next), current: Bytes::new() };
        let size = requests::upload(&caller.session().context(), &stage, &name, &mut parts)?;
        Ok(Json(json!({"name": name, "size": size})))
    })
    .await
}

pub async fn download(caller: Caller, names: Names) -> Result<Body, Failure> {
    let Path((stage, name)) = names?;
    let file =
        blocking(move || requests::download(&caller.session().context(), &stage, &name)).await?;
    let next_part = |mut file: std::fs::File| async {
        let read = move || {
            let mut part = Vec::new();
            let size = file.by_ref().take(PART_BYTES).read_to_end(&mut part)?;
            io::Result::Ok((size > 0).then_some((part, file)))
        };
        tokio::task::spawn_blocking(read).await?
    };
    Ok(Body::from_stream(futures::stream::try_unfold(file, next_part)))
}
