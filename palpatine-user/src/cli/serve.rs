//! `palpatine serve`.

use std::collections::{BTreeMap, BTreeSet, HashMap, VecDeque};
use std::net::SocketAddr;
use std::sync::{Arc, Mutex, PoisonError};

use anyhow::{Context, Result, ensure};
use axum::Router;
use axum::extract::{Query, State};
use axum::http::{StatusCode, header};
use axum::response::{Html, IntoResponse, Response};
use axum::routing::get;
use palpatine_analysis::phases::Phases;
use palpatine_fleet::clickhouse::Grain;
use palpatine_fleet::web::{self, Guard, parse_address};
use palpatine_profile::{Interval, Profile};
use serde_json::{Value, json};

use super::export::CeilingArgs;
use super::load::Origin;
use super::source::{Need, Selection, SourceArgs};
use crate::view::page::{self, Ceilings, Source};

/// Selections that stay in memory, for the pages that show them.
const REMEMBERED: usize = 4;
const SHORTEST_TOKEN: usize = 8;

#[derive(clap::Args)]
pub struct Args {
    /// An address and a port; port 0 takes a free one. Beyond loopback, it needs a token
    #[arg(long, value_name = "ADDRESS", default_value = "127.0.0.1:7878", value_parser = parse_address)]
    listen: SocketAddr,
    /// What a visitor must give; other users can see a flag, so prefer PALPATINE_TOKEN
    #[arg(long)]
    token: Option<String>,
    /// Another name that visitors call this server by; may be repeated
    #[arg(long, value_name = "NAME")]
    allow_host: Vec<String>,
    #[command(flatten)]
    ceilings: CeilingArgs,
    #[command(flatten)]
    source: SourceArgs,
}

/// One selection of the source.
struct View {
    id: u64,
    query: Vec<(String, String)>,
    profile: Profile,
    phases: Option<Phases>,
    labels: BTreeMap<String, BTreeSet<String>>,
}

struct Served {
    origin: Origin,
    selection: Selection,
    ceilings: Ceilings,
    /// The newest last.
    views: Mutex<VecDeque<Arc<View>>>,
}

type Asked = Query<HashMap<String, String>>;

pub fn run(args: Args) -> Result<()> {
    let token =
        args.token.or(std::env::var("PALPATINE_TOKEN").ok()).filter(|token| !token.is_empty());
    ensure!(
        args.listen.ip().is_loopback() || token.is_some(),
        "anyone who can reach {} could read the profile; set PALPATINE_TOKEN, or listen on 127.0.0.1 and forward the port with `ssh -L`",
        args.listen
    );
    let is_fit = |token: &String| {
        token.len() >= SHORTEST_TOKEN
            && token.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_.~+/=".contains(&byte))
    };
    ensure!(
        token.iter().all(is_fit),
        "a token has {SHORTEST_TOKEN} or more letters, digits or -_.~+/=; `openssl rand -hex 16` makes one"
    );
    let own_name = nix::unistd::gethostname()
        .ok()
        .filter(|_| token.is_some())
        .map(|name| name.to_string_lossy().into_owned());
    let hint = if token.is_some() { "; add ?token=TOKEN the first time" } else { "" };
    let guard = Guard { token, hosts: args.allow_host.into_iter().chain(own_name).collect() };

    let (selection, origin) = args.source.selection.resolve(&args.source.sources)?;
    let served =
        Served { origin, selection, ceilings: args.ceilings.get(), views: Mutex::default() };
    served.load(Vec::new())?;
    let routes = Router::new()
        .route("/", get(whole_page))
        .route("/detail", get(detail))
        .route("/instructions", get(instructions))
        .with_state(Arc::new(served));
    let listener = web::bind(args.listen)?;
    super::print(|out| {
        writeln!(out, "Serving http://{}/ until Ctrl-C{hint}", listener.local_addr()?)
    })?;
    web::serve(listener, guard.protect(routes))
}

impl Served {
    fn find(&self, is_it: impl Fn(&View) -> bool) -> Option<Arc<View>> {
        self.views
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
            .iter()
            .rfind(|view| is_it(view))
            .cloned()
    }

    /// A pipe can't be read twice.
    fn can_reload(&self) -> bool {
        !matches!(&self.origin, Origin::File(path) if !path.is_file())
    }

    fn load(&self, query: Vec<(String, String)>) -> Result<Arc<View>> {
        if let Some(known) =
            self.find(|view| !self.origin.is_live() && (view.query == query || !self.can_reload()))
        {
            return Ok(known);
        }
        let mut selection = self.selection.clone();
        for (key, value) in &query {
            // Values of one label add up, so this would show more than was to be served.
            ensure!(!self.selection.filters_by(key), "`{key}` was chosen when this server started");
            selection.add(key, value)?;
        }
        let (profile, phases) = selection.narrow(&self.origin, Need::IfTimed, Grain::FINEST)?;
        let mut labels = match &self.origin {
            Origin::Fleet(database) => database.label_values(profile.meta.start_unix_ns)?,
            _ => profile.label_values(),
        };
        labels.retain(|name, _| !self.selection.filters_by(name));
        let view = Arc::new(View {
            id: palpatine_profile::random_id() >> 12,
            query,
            profile,
            phases,
            labels,
        });
        let mut views = self.views.lock().unwrap_or_else(PoisonError::into_inner);
        views.push_back(view.clone());
        if views.len() > REMEMBERED {
            views.pop_front();
        }
        Ok(view)
    }

    fn source<'a>(&self, view: &'a View) -> Source<'a> {
        Source { profile: &view.profile, phases: view.phases.as_ref(), ceilings: self.ceilings }
    }

    /// If the selection fails, the page says why and shows the last one that didn't.
    fn page(&self, query: Vec<(String, String)>) -> Result<Vec<u8>> {
        let loaded = self.load(query);
        let error = loaded.as_ref().err().map(|error| format!("{error:#}"));
        let view = loaded.ok().or_else(|| self.find(|_| true)).context("nothing is loaded")?;
        let (mut data, mut bytes) = (self.source(&view).page(true), Vec::new());
        if self.can_reload() {
            data["picker"] = json!({"view": view.id, "query": view.query, "labels": view.labels, "isLive": self.origin.is_live(), "error": error});
        }
        page::write(&mut bytes, &data)?;
        Ok(bytes)
    }

    /// Answers with `answer` for the view that a page names, or else the newest.
    fn about(
        &self,
        asked: &HashMap<String, String>,
        answer: impl FnOnce(Source) -> Option<Value>,
    ) -> Response {
        let Some(view) =
            self.find(|view| asked.get("view").is_none_or(|id| *id == view.id.to_string()))
        else {
            return (StatusCode::GONE, "this selection is no longer loaded; reload the page\n")
                .into_response();
        };
        let headers = [
            (header::CONTENT_TYPE, "application/json"),
            (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
        ];
        match answer(self.source(&view)) {
            Some(value) => (headers, value.to_string()).into_response(),
            None => (
                StatusCode::BAD_REQUEST,
                "give `from` and `to` in seconds, inside the source's time\n",
            )
                .into_response(),
        }
    }
}

async fn whole_page(
    State(served): State<Arc<Served>>,
    Query(query): Query<Vec<(String, String)>>,
) -> Response {
    match tokio::task::spawn_blocking(move || served.page(query)).await {
        Ok(Ok(bytes)) => Html(bytes).into_response(),
        _ => StatusCode::INTERNAL_SERVER_ERROR.into_response(),
    }
}

async fn detail(State(served): State<Arc<Served>>, Query(asked): Asked) -> Response {
    let time = |key: &str| {
        asked.get(key)?.parse::<f64>().ok().map(|seconds| (seconds * 1e9).round() as u64)
    };
    served.about(&asked, |source| {
        let span =
            Interval { start: time("from")?, end: time("to")? }.intersect(source.profile.span);
        (span.length() != 0).then(|| source.detail(span))
    })
}

async fn instructions(State(served): State<Arc<Served>>, Query(asked): Asked) -> Response {
    served.about(&asked, |source| {
        Some(source.instructions(asked.get("function").map_or("", String::as_str)))
    })
}
