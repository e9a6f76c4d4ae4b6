//! `echo` for `wasmtime serve`: it reads the same request and gives the same data.

use serde_json::{Value, json};
use wstd::http::{Body, Error, Request, Response};

#[wstd::http_server]
async fn main(mut request: Request<Body>) -> Result<Response<Body>, Error> {
    let request: Value = serde_json::from_slice(request.body_mut().contents().await?)?;
    let answer = json!({ "ok": true, "data": request["prompt"] }).to_string();
    Ok(Response::builder().header("content-type", "application/json").body(answer.into())?)
}
