//! Listening for HTTP, and who may read a profile.

use std::net::{IpAddr, SocketAddr, TcpListener};
use std::sync::Arc;

use anyhow::{Context, Result};
use axum::Router;
use axum::extract::{Request, State};
use axum::http::uri::Authority;
use axum::http::{StatusCode, header};
use axum::middleware::{self, Next};
use axum::response::{IntoResponse, Response};
use subtle::ConstantTimeEq;

use crate::http::is_loopback;

const COOKIE: &str = "palpatine_token";

pub fn parse_address(text: &str) -> Result<SocketAddr, String> {
    let whole = if text.contains(':') {
        text.replace("localhost:", "127.0.0.1:")
    } else {
        format!(":{text}")
    };
    let whole = if whole.starts_with(':') { format!("127.0.0.1{whole}") } else { whole };
    whole.parse().map_err(|_| "write an address and a port, as in 127.0.0.1:7878".into())
}

pub fn bind(address: SocketAddr) -> Result<TcpListener> {
    TcpListener::bind(address)
        .with_context(|| format!("can't listen on {address}; choose another port with --listen"))
}

pub fn serve(listener: TcpListener, routes: Router) -> Result<()> {
    listener.set_nonblocking(true)?;
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    runtime.block_on(async {
        Ok(axum::serve(tokio::net::TcpListener::from_std(listener)?, routes).await?)
    })
}

pub struct Guard {
    pub token: Option<String>,
    /// Names that the server may be called by, besides loopback's and, with a token, addresses.
    pub hosts: Vec<String>,
}

impl Guard {
    pub fn protect(self, routes: Router) -> Router {
        routes.layer(middleware::from_fn_with_state(Arc::new(self), check))
    }

    /// A web page could otherwise point a name of its own at us, and read the profile.
    fn knows(&self, host: &str) -> bool {
        is_loopback(host)
            || self.hosts.iter().any(|known| known.eq_ignore_ascii_case(host))
            || self.token.is_some() && host.trim_matches(['[', ']']).parse::<IpAddr>().is_ok()
    }
}

async fn check(State(guard): State<Arc<Guard>>, request: Request, next: Next) -> Response {
    let refusal = refusal(&guard, &request);
    match refusal {
        Some(response) => response,
        None => next.run(request).await,
    }
}

/// The answer to a request that isn't to get through as it is.
fn refusal(guard: &Guard, request: &Request) -> Option<Response> {
    let field = |name| {
        request.headers().get(name).and_then(|value| value.to_str().ok()).unwrap_or_default()
    };
    if !field(header::HOST).parse::<Authority>().is_ok_and(|host| guard.knows(host.host())) {
        return Some(
            (
                StatusCode::FORBIDDEN,
                "use localhost or 127.0.0.1 in the address, or allow this name with --allow-host\n",
            )
                .into_response(),
        );
    }
    let token = guard.token.as_deref()?;
    let is_token = |given: &str| bool::from(given.as_bytes().ct_eq(token.as_bytes()));
    let (asked, rest): (Vec<&str>, Vec<&str>) = request
        .uri()
        .query()
        .unwrap_or_default()
        .split('&')
        .partition(|pair| pair.starts_with("token="));
    if asked.iter().any(|pair| is_token(&pair["token=".len()..])) {
        // This takes the token out of the address bar, and so out of shared links.
        let cookie = format!("{COOKIE}={token}; HttpOnly; SameSite=Lax; Path=/");
        return Some(
            (
                StatusCode::SEE_OTHER,
                [(header::SET_COOKIE, cookie), (header::LOCATION, format!("?{}", rest.join("&")))],
            )
                .into_response(),
        );
    }
    let cookies = field(header::COOKIE)
        .split(';')
        .filter_map(|cookie| cookie.trim().strip_prefix(COOKIE)?.strip_prefix('='));
    let is_allowed =
        cookies.chain(field(header::AUTHORIZATION).strip_prefix("Bearer ")).any(is_token);
    (!is_allowed).then(|| {
        (
            StatusCode::UNAUTHORIZED,
            [(header::WWW_AUTHENTICATE, "Bearer")],
            "add ?token=TOKEN to the address, or send it as a bearer token\n",
        )
            .into_response()
    })
}
