//! Who may read a served profile.

use std::sync::Arc;

use axum::Router;
use axum::extract::{Request, State};
use axum::http::{HeaderMap, StatusCode, header};
use axum::middleware::{self, Next};
use axum::response::{Html, IntoResponse, Response};
use headers::{Cookie, HeaderMapExt, Host};
use percent_encoding::percent_decode_str;
use subtle::ConstantTimeEq;

use crate::http::{ip_address, is_loopback};

/// A browser sends a host's cookies to all its ports, so each server adds its port to this name.
const COOKIE_NAME: &str = "palpatine_token";
/// Asks for the token, and then loads the same address again.
const LOGIN_PAGE: &str = include_str!("login.html");

/// The checks that every request has to pass.
pub struct Guard {
    /// What a visitor must give: as `?token=` once and then in a cookie, or as a bearer token.
    pub token: Option<String>,
    /// Names that the server may be called by, besides loopback's and, with a token, IP addresses.
    pub hosts: Vec<String>,
}

impl Guard {
    /// Puts the checks in front of all of `routes`.
    pub fn protect(self, routes: Router) -> Router {
        routes.layer(middleware::from_fn_with_state(Arc::new(self), check))
    }

    /// The answer to a request that isn't to reach the routes: a refusal, or a redirect after a
    /// login.
    fn intercept(&self, request: &Request) -> Option<Response> {
        let host = request.headers().typed_get::<Host>();
        let Some(host) = host.filter(|host| self.allows_host(host.hostname())) else {
            let advice =
                "use localhost or 127.0.0.1 in the address, or allow this name with --allow-host\n";
            return Some((StatusCode::FORBIDDEN, advice).into_response());
        };
        let token = self.token.as_deref()?;
        let cookie = host.port().map_or(COOKIE_NAME.into(), |port| format!("{COOKIE_NAME}_{port}"));
        if let Some(redirect) = log_in(token, &cookie, request.uri().query().unwrap_or_default()) {
            return Some(redirect);
        }
        if carries_token(token, request.headers()) {
            return None;
        }
        let challenge = [(header::WWW_AUTHENTICATE, "Bearer")];
        let accepted = request.headers().get(header::ACCEPT).and_then(|value| value.to_str().ok());
        if accepted.is_some_and(|types| types.contains("text/html")) {
            return Some((StatusCode::UNAUTHORIZED, challenge, Html(LOGIN_PAGE)).into_response());
        }
        let advice = "add token=TOKEN to the address's query, or send it as a bearer token\n";
        Some((StatusCode::UNAUTHORIZED, challenge, advice).into_response())
    }

    /// This stops DNS rebinding, in which a web page points a name of its own at this server and
    /// then reads the profile through the visitor's browser.
    fn allows_host(&self, host: &str) -> bool {
        is_loopback(host)
            || self.hosts.iter().any(|allowed| allowed.eq_ignore_ascii_case(host))
            || self.token.is_some() && ip_address(host).is_some()
    }
}

async fn check(State(guard): State<Arc<Guard>>, request: Request, next: Next) -> Response {
    match guard.intercept(&request) {
        Some(response) => response,
        None => next.run(request).await,
    }
}

/// If a query string has the token, a redirect that moves it into a cookie. That takes it out of
/// the address bar, and so out of shared links.
///
/// The token may be pasted as it is or be encoded, so a `+` in it is no space. It may follow a second `?`.
fn log_in(token: &str, cookie: &str, query: &str) -> Option<Response> {
    const PARAMETER: &str = "token=";
    let query = query.replace(&format!("?{PARAMETER}"), &format!("&{PARAMETER}"));
    let mut offered = query.split('&').filter_map(|pair| pair.strip_prefix(PARAMETER));
    if !offered.any(|offered| is_token(token, &percent_decode_str(offered).decode_utf8_lossy())) {
        return None;
    }
    let others: Vec<&str> = query.split('&').filter(|pair| !pair.starts_with(PARAMETER)).collect();
    let headers = [
        (header::SET_COOKIE, format!("{cookie}={token}; HttpOnly; SameSite=Lax; Path=/")),
        (header::LOCATION, format!("?{}", others.join("&"))),
    ];
    Some((StatusCode::SEE_OTHER, headers).into_response())
}

fn carries_token(token: &str, headers: &HeaderMap) -> bool {
    let in_cookie = headers.typed_get::<Cookie>().is_some_and(|cookies| {
        cookies.iter().any(|(name, value)| name.starts_with(COOKIE_NAME) && is_token(token, value))
    });
    let authorization = headers.get(header::AUTHORIZATION).and_then(|value| value.to_str().ok());
    let bearer = authorization.and_then(|value| value.strip_prefix("Bearer "));
    in_cookie || bearer.is_some_and(|bearer| is_token(token, bearer))
}

/// Compares in constant time, so that the time of a refusal doesn't tell how much was right.
fn is_token(token: &str, offered: &str) -> bool {
    offered.as_bytes().ct_eq(token.as_bytes()).into()
}

#[cfg(test)]
mod tests {
    use super::*;

    const TOKEN: &str = "abc+def/12==";

    fn intercept(token: Option<&str>, target: &str, headers: &[(&str, &str)]) -> Option<Response> {
        let mut request = Request::builder().uri(target);
        for (name, value) in headers {
            request = request.header(*name, *value);
        }
        let guard = Guard { token: token.map(String::from), hosts: vec!["node7".into()] };
        guard.intercept(&request.body(Default::default()).unwrap())
    }

    #[test]
    fn only_known_hosts_get_through() {
        let passes = |host| intercept(None, "/", &[("host", host)]).is_none();
        assert!(["localhost:7878", "127.0.0.1", "[::1]:80", "NODE7:1"].into_iter().all(passes));
        assert!(!["example.org", "192.0.2.1:7878", ""].into_iter().any(passes));
        assert!(intercept(None, "/", &[]).is_some());
    }

    #[test]
    fn a_token_in_the_address_moves_to_a_cookie() {
        let target = format!("/?from=-1h&token={TOKEN}&host=a%20b");
        let redirect = intercept(Some(TOKEN), &target, &[("host", "192.0.2.1")]).unwrap();
        assert_eq!(redirect.status(), StatusCode::SEE_OTHER);
        assert_eq!(redirect.headers()["location"], "?from=-1h&host=a%20b");
        let cookie = redirect.headers()["set-cookie"].to_str().unwrap();
        assert!(cookie.starts_with(&format!("palpatine_token={TOKEN};")));
    }

    #[test]
    fn a_token_may_be_encoded_or_appended_and_each_port_has_its_cookie() {
        for target in ["/?a=b&token=abc%2Bdef%2F12%3D%3D", "/?a=b?token=abc+def/12=="] {
            let redirect = intercept(Some(TOKEN), target, &[("host", "localhost:81")]).unwrap();
            assert_eq!(redirect.headers()["location"], "?a=b");
            assert!(
                redirect.headers()["set-cookie"].as_bytes().starts_with(b"palpatine_token_81=")
            );
        }
    }

    #[test]
    fn a_cookie_or_a_bearer_token_must_be_right() {
        for (name, prefix) in [("cookie", "a=b; palpatine_token="), ("authorization", "Bearer ")] {
            let status = |offered: &str| {
                let value = format!("{prefix}{offered}");
                let headers = [("host", "localhost"), (name, &value)];
                intercept(Some(TOKEN), "/?token=wrong", &headers).map(|response| response.status())
            };
            assert_eq!(status(TOKEN), None);
            assert_eq!(status("abc"), Some(StatusCode::UNAUTHORIZED));
        }
    }
}
