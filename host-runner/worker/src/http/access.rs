//! Who may use the HTTP front: the bearer of the token or, with none set, programs on this machine.

use std::net::IpAddr;

use hyper::header::{AUTHORIZATION, HOST, ORIGIN};
use hyper::{HeaderMap, StatusCode};
use islet_host::{Failure, FailureKind};
use subtle::ConstantTimeEq;

const MIN_TOKEN_BYTES: usize = 16;

pub enum Access {
    Token(String),
    /// A web page can reach loopback through the operator's browser, so what a browser sends is refused.
    LocalPrograms,
}

impl Access {
    pub fn new(address: IpAddr, token: Option<String>) -> Result<Self, Failure> {
        let is_sound =
            |token: &str| token.len() >= MIN_TOKEN_BYTES && token.bytes().all(|byte| byte.is_ascii_graphic());
        let fault = match token {
            None if address.to_canonical().is_loopback() => return Ok(Self::LocalPrograms),
            Some(token) if is_sound(&token) => return Ok(Self::Token(token)),
            None => format!(
                "other machines can reach {address}, so it needs a bearer token: set ISLET_HTTP_TOKEN or pass --http-token-file"
            ),
            Some(_) => format!(
                "the bearer token must be one word of at least {MIN_TOKEN_BYTES} ASCII characters; make one with `openssl rand -hex 32`"
            ),
        };
        Err(Failure::new(FailureKind::Config, fault))
    }

    pub fn check(&self, headers: &HeaderMap) -> Result<(), (StatusCode, &'static str)> {
        let text = |name| headers.get(name).and_then(|value| value.to_str().ok());
        match self {
            Self::Token(token) => {
                let given = text(AUTHORIZATION).and_then(|value| value.split_once(' '));
                let is_ours = |(scheme, given): (&str, &str)| {
                    scheme.eq_ignore_ascii_case("bearer")
                        && given.trim().as_bytes().ct_eq(token.as_bytes()).into()
                };
                let refusal = "send the worker's token as `Authorization: Bearer TOKEN`";
                given.is_some_and(is_ours).then_some(()).ok_or((StatusCode::UNAUTHORIZED, refusal))
            }
            // A page whose name was rebound to loopback still sends that name.
            Self::LocalPrograms if !text(HOST).is_some_and(names_loopback) => Err((
                StatusCode::FORBIDDEN,
                "without a bearer token, the Host header must be localhost or a loopback address",
            )),
            Self::LocalPrograms
                if headers.contains_key(ORIGIN)
                    || headers.get("sec-fetch-site").is_some_and(|site| site != "none") =>
            {
                Err((StatusCode::FORBIDDEN, "without a bearer token, requests from web pages are refused"))
            }
            Self::LocalPrograms => Ok(()),
        }
    }
}

fn names_loopback(host: &str) -> bool {
    let without_port = host.rsplit_once(':').filter(|(_, port)| port.parse::<u16>().is_ok());
    let name = without_port.map_or(host, |(name, _)| name);
    name.eq_ignore_ascii_case("localhost")
        || name.trim_matches(['[', ']']).parse::<IpAddr>().is_ok_and(|ip| ip.to_canonical().is_loopback())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_address_but_loopback_needs_a_sound_token() {
        let allowed =
            |ip: &str, token: Option<&str>| Access::new(ip.parse().unwrap(), token.map(Into::into)).is_ok();
        assert!(allowed("127.0.0.1", None) && allowed("::1", None));
        for ip in ["0.0.0.0", "::", "10.0.0.1", "::ffff:10.0.0.1"] {
            assert!(!allowed(ip, None) && !allowed(ip, Some("")) && !allowed(ip, Some("short")), "{ip}");
            assert!(allowed(ip, Some("0123456789abcdef")), "{ip}");
        }
    }

    #[test]
    fn only_loopback_names_pass() {
        for host in ["localhost", "LOCALHOST:80", "127.0.0.1:8080", "[::1]", "[::1]:8080"] {
            assert!(names_loopback(host), "{host}");
        }
        for host in ["", "localhost.example.com", "127.0.0.1.example.com:80", "0.0.0.0:80", "a@localhost"] {
            assert!(!names_loopback(host), "{host}");
        }
    }
}
