//! `palpatine serve`.

use std::collections::HashMap;
use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use axum::Router;
use axum::extract::{Query, Request, State};
use axum::http::{StatusCode, header};
use axum::middleware::{self, Next};
use axum::response::{Html, IntoResponse, Response};
use axum::routing::get;
use serde_json::Value;

use super::export::CeilingArgs;
use super::source::SourceArgs;
use crate::analysis::phases::Phases;
use crate::profile::{Interval, Profile};
use crate::view::page::{self, Ceilings, Source};

#[derive(clap::Args)]
pub struct Args {
    /// A loopback address and a port; port 0 takes a free one
    #[arg(long, value_name = "ADDRESS", default_value = "127.0.0.1:7878", value_parser = parse_address)]
    listen: SocketAddr,
    #[command(flatten)]
    ceilings: CeilingArgs,
    #[command(flatten)]
    source: SourceArgs,
}

fn parse_address(text: &str) -> Result<SocketAddr, String> {
    let whole = if text.contains(':') {
        text.replace("localhost:", "127.0.0.1:")
    } else {
        format!(":{text}")
    };
    let whole = if whole.starts_with(':') { format!("127.0.0.1{whole}") } else { whole };
    whole.parse().map_err(|_| "write an address and a port, as in 127.0.0.1:7878".into())
}

struct Loaded(Profile, Option<Phases>, Ceilings);

impl Loaded {
    fn source(&self) -> Source<'_> {
        Source { profile: &self.0, phases: self.1.as_ref(), ceilings: self.2 }
    }
}

type Asked = Query<HashMap<String, String>>;

pub fn run(args: &Args) -> Result<()> {
    ensure!(
        args.listen.ip().is_loopback(),
        "anyone who can reach {} could read the profile; listen on 127.0.0.1, and forward the port with `ssh -L`",
        args.listen
    );
    let (profile, phases) = args.source.selection.open_any(&args.source.source)?;
    let routes = Router::new()
        .route("/", get(whole_page))
        .route("/detail", get(detail))
        .route("/instructions", get(instructions))
        .layer(middleware::from_fn(only_local_names))
        .with_state(Arc::new(Loaded(profile, phases, args.ceilings.get())));
    tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(async {
        let listener = tokio::net::TcpListener::bind(args.listen).await;
        let listener = listener.with_context(|| {
            format!("can't listen on {}; choose another port with --listen", args.listen)
        })?;
        super::print(|out| {
            writeln!(out, "Serving http://{}/ until Ctrl-C", listener.local_addr()?)
        })?;
        Ok(axum::serve(listener, routes).await?)
    })
}

/// A web page could otherwise point a name of its own at loopback, and read the profile.
async fn only_local_names(request: Request, next: Next) -> Response {
    let host = request
        .headers()
        .get(header::HOST)
        .and_then(|host| host.to_str().ok()?.parse::<axum::http::uri::Authority>().ok());
    let is_local = |name: &str| {
        name.eq_ignore_ascii_case("localhost")
            || name
                .trim_matches(['[', ']'])
                .parse::<IpAddr>()
                .is_ok_and(|address| address.is_loopback())
    };
    if host.is_some_and(|host| is_local(host.host())) {
        next.run(request).await
    } else {
        (StatusCode::FORBIDDEN, "use localhost or 127.0.0.1 in the address\n").into_response()
    }
}

fn json(value: &Value) -> Response {
    (
        [(header::CONTENT_TYPE, "application/json"), (header::X_CONTENT_TYPE_OPTIONS, "nosniff")],
        value.to_string(),
    )
        .into_response()
}

async fn whole_page(State(loaded): State<Arc<Loaded>>) -> Response {
    let mut bytes = Vec::new();
    page::write(&mut bytes, &loaded.source().page(true))
        .map_or(StatusCode::INTERNAL_SERVER_ERROR.into_response(), |()| Html(bytes).into_response())
}

async fn detail(State(loaded): State<Arc<Loaded>>, Query(asked): Asked) -> Response {
    let time = |key: &str| {
        asked.get(key)?.parse::<f64>().ok().map(|seconds| (seconds * 1e9).round() as u64)
    };
    match time("from")
        .zip(time("to"))
        .map(|(start, end)| Interval { start, end }.intersect(loaded.0.span))
    {
        Some(span) if span.length() != 0 => json(&loaded.source().detail(span)),
        _ => {
            (StatusCode::BAD_REQUEST, "give `from` and `to` in seconds, inside the source's time\n")
                .into_response()
        }
    }
}

async fn instructions(State(loaded): State<Arc<Loaded>>, Query(asked): Asked) -> Response {
    json(&loaded.source().instructions(asked.get("function").map_or("", String::as_str)))
}
