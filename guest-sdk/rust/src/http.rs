//! HTTP, to the hosts that the operator granted with `--allow-http`.
//!
//! ```
//! # use islet_sdk::prelude::*;
//! # async fn run(ctx: &Context) -> AgentResult {
//! let issues: Value = ctx.http.get("https://api.github.com/issues")
//!     .query("state", "open")
//!     .bearer(ctx.env.require("GITHUB_TOKEN")?)
//!     .await?
//!     .error_for_status()?
//!     .json()?;
//! # ok(issues) }
//! ```

use std::fmt::Display;
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde::{Deserialize, Serialize};

use crate::sys::Host;
use crate::{Call, Error, Result, json};

/// How much of a failed response's body goes into the error.
const ERROR_BODY_BYTES: usize = 500;

/// A request that has not been awaited yet.
pub type Fetch<'a> = Call<'a, Request, Response>;

/// Makes HTTP requests.
#[derive(Clone, Debug, Default)]
pub struct Http(pub(crate) Host);

macro_rules! methods {
    ($($name:ident $method:literal)*) => {$(
        #[doc = concat!("A `", $method, "` request.")]
        pub fn $name(&self, url: impl Into<String>) -> Fetch<'_> {
            self.request($method, url.into())
        }
    )*};
}

impl Http {
    /// A request, `GET` unless [`method`](Call::method) says otherwise. Any status is a success.
    pub fn fetch(&self, url: impl Into<String>) -> Fetch<'_> {
        self.get(url)
    }

    fn request(&self, method: &str, url: String) -> Fetch<'_> {
        let request = Request { method: method.into(), url, follow_redirects: true, ..Request::default() };
        Call::new(request, async |request| self.0.fetch(request).await)
    }

    methods! { get "GET" post "POST" put "PUT" patch "PATCH" delete "DELETE" head "HEAD" }
}

/// What is sent. The methods of [`Fetch`] fill it in, and tests read it.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Request {
    /// Such as `GET`.
    pub method: String,
    /// Without the pairs in `query`.
    pub url: String,
    /// Pairs that the host encodes and appends.
    pub query: Vec<(String, String)>,
    /// Names may repeat.
    pub headers: Vec<(String, String)>,
    /// The bytes to send.
    pub body: Option<Vec<u8>>,
    /// For the whole call.
    pub timeout: Option<Duration>,
    /// How often to try again.
    pub retries: Option<u32>,
    /// Whether redirects are followed.
    pub follow_redirects: bool,
}

impl Request {
    /// The first value of a header, whatever the case of its name.
    pub fn header(&self, name: &str) -> Option<&str> {
        find_header(&self.headers, name)
    }
}

impl Fetch<'_> {
    /// Sets the method.
    pub fn method(self, method: impl Into<String>) -> Self {
        self.with(|request| request.method = method.into())
    }

    /// Adds a pair to the query. The host encodes it.
    pub fn query(self, name: impl Into<String>, value: impl Display) -> Self {
        self.with(|request| request.query.push((name.into(), value.to_string())))
    }

    /// Adds a header. Names may repeat, except that `Authorization` and `Content-Type` are replaced.
    pub fn header(self, name: impl Into<String>, value: impl Into<String>) -> Self {
        let name = name.into();
        self.with(|request| {
            if ["authorization", "content-type"].iter().any(|single| name.eq_ignore_ascii_case(single)) {
                request.headers.retain(|(other, _)| !other.eq_ignore_ascii_case(&name));
            }
            request.headers.push((name, value.into()));
        })
    }

    /// Authenticates with a bearer token.
    pub fn bearer(self, token: impl Display) -> Self {
        self.header("authorization", format!("Bearer {token}"))
    }

    /// Authenticates with a user name and password.
    pub fn basic_auth(self, user: impl Display, password: impl Display) -> Self {
        self.header(
            "authorization",
            format!("Basic {}", BASE64_STANDARD.encode(format!("{user}:{password}"))),
        )
    }

    /// Sends text or bytes as they are.
    pub fn body(self, body: impl Into<Vec<u8>>) -> Self {
        self.with(|request| request.body = Some(body.into()))
    }

    /// Sends `body` as JSON, with that content type unless another is set.
    pub fn json(self, body: impl Serialize) -> Self {
        self.try_with(|request| {
            request.body = Some(json::encode(&body, "the request's body")?.into());
            if request.header("content-type").is_none() {
                request.headers.push(("content-type".into(), "application/json".into()));
            }
            Ok(())
        })
    }

    /// Limits the whole call, with redirects, retries and the body. The default is 30 seconds.
    pub fn timeout(self, limit: Duration) -> Self {
        self.with(|request| request.timeout = Some(limit))
    }

    /// Sets how often to try again, with backoff and `Retry-After`, after a failed connection or status
    /// 408, 429, 502, 503 or 504. The default is 2 where repeating is safe, and 0 otherwise.
    pub fn retries(self, retries: u32) -> Self {
        self.with(|request| request.retries = Some(retries))
    }

    /// Sets whether to follow redirects, which is the default.
    pub fn follow_redirects(self, follow: bool) -> Self {
        self.with(|request| request.follow_redirects = follow)
    }
}

/// An answer of any status.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Response {
    /// Such as 200.
    pub status: u16,
    /// Names in lower case, one entry for each value.
    pub headers: Vec<(String, String)>,
    /// Decompressed.
    pub body: Vec<u8>,
    /// The URL that answered, after redirects.
    pub url: String,
}

impl Response {
    /// Makes a response, as a test does to script one.
    pub fn new(status: u16, body: impl Into<Vec<u8>>) -> Self {
        Self { status, headers: Vec::new(), body: body.into(), url: String::new() }
    }

    /// Whether the status is 200 to 299.
    pub fn is_success(&self) -> bool {
        (200..300).contains(&self.status)
    }

    /// Turns a status of 400 or above into an `Upstream` error that quotes the start of the body.
    pub fn error_for_status(self) -> Result<Self> {
        if self.status < 400 {
            return Ok(self);
        }
        let body = String::from_utf8_lossy(self.body.get(..ERROR_BODY_BYTES).unwrap_or(&self.body));
        let message = format!("HTTP {} from {}: {}", self.status, self.source(), body.trim());
        Err(Error::upstream(self.status, message.trim_end_matches([':', ' '])))
    }

    /// The first value of a header, whatever the case of its name.
    pub fn header(&self, name: &str) -> Option<&str> {
        find_header(&self.headers, name)
    }

    /// The body as UTF-8, without a byte order mark.
    pub fn text(&self) -> Result<String> {
        self.as_str().map(str::to_owned)
    }

    fn as_str(&self) -> Result<&str> {
        let text = str::from_utf8(&self.body).map_err(|error| {
            Error::decode(format!("the body from {} is not UTF-8: {error}", self.source()))
        })?;
        Ok(text.trim_start_matches('\u{feff}'))
    }

    /// The body, decoded from JSON.
    pub fn json<'a, T: Deserialize<'a>>(&'a self) -> Result<T> {
        json::decode(self.as_str()?, format_args!("the body from {} (HTTP {})", self.source(), self.status))
    }

    /// The URL without its query, which may hold a key.
    fn source(&self) -> &str {
        self.url.split_once('?').map_or(&self.url, |(before, _)| before)
    }
}

/// A JSON response with status 200.
impl From<serde_json::Value> for Response {
    fn from(body: serde_json::Value) -> Self {
        let headers = vec![("content-type".into(), "application/json".into())];
        Self { headers, ..Self::new(200, body.to_string()) }
    }
}

fn find_header<'a>(headers: &'a [(String, String)], name: &str) -> Option<&'a str> {
    headers.iter().find(|(key, _)| key.eq_ignore_ascii_case(name)).map(|(_, value)| value.as_str())
}
