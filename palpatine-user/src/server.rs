//! The routes of `palpatine serve`.
//!
//! `/` takes the parameters that a source's name takes after its `?`, and answers with the page of
//! that selection. The page's scripts then ask `/detail` and `/instructions` for more of it.

use std::collections::{BTreeMap, BTreeSet, HashMap, VecDeque};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use anyhow::{Context, Result, ensure};
use axum::Router;
use axum::extract::{Query as QueryString, State};
use axum::http::{StatusCode, header};
use axum::response::{Html, IntoResponse, Response};
use axum::routing::get;
use palpatine_analysis::phases::Phases;
use palpatine_capture::trim_heap;
use palpatine_profile::query::{DataSource, Grouping};
use palpatine_profile::{Interval, Profile, Sample, random_id};
use serde::Serialize;

use crate::load::{Need, Request};
use crate::view::page::{self, Ceilings, Picker};

/// How many selections stay in memory for the pages that show them.
const CACHED_VIEWS: usize = 4;
/// About the most bytes of those together. The newest stays in any case.
const CACHED_BYTES: usize = 64 << 20;
/// The bits of a view's id. JavaScript's numbers hold no more than 53 exactly.
const VIEW_ID_BITS: u32 = 52;

/// The keys and values of a page's address, in their order. A label may come more than once.
type Parameters = Vec<(String, String)>;

/// One loaded selection. A live source answers the same query differently later, so a page's
/// further requests go to the profile that it was drawn from.
struct View {
    /// Random, so that a page from before a restart can't name another selection.
    id: u64,
    parameters: Parameters,
    profile: Profile,
    phases: Option<Phases>,
    /// The values of each label that the page offers as filters.
    labels: BTreeMap<String, BTreeSet<String>>,
}

impl View {
    /// About the memory that it takes. A frame stands for its lines and its share of the names.
    fn bytes(&self) -> usize {
        const FRAME_BYTES: usize = 200;
        let Profile { code, data, .. } = &self.profile;
        size_of_val(&*code.nodes)
            + code.frames.len() * FRAME_BYTES
            + data.len() * size_of::<Sample>()
    }
}

/// Serves one source.
pub struct PageServer {
    source: Box<dyn DataSource>,
    /// What the command line chose. A page's parameters are added to it.
    request: Request,
    ceilings: Ceilings,
    /// The newest is last.
    views: Mutex<VecDeque<Arc<View>>>,
    /// Held while a page is loaded and drawn, so that many readers take no more memory than one.
    turn: Arc<tokio::sync::Mutex<()>>,
}

impl PageServer {
    /// Loads the source once, so that a wrong name or selection fails before a port is opened.
    pub fn new(source: Box<dyn DataSource>, request: Request, ceilings: Ceilings) -> Result<Self> {
        let server =
            Self { source, request, ceilings, views: Mutex::default(), turn: Arc::default() };
        server.view(Parameters::new())?;
        Ok(server)
    }

    pub fn routes(self) -> Router {
        Router::new()
            .route("/", get(whole_page))
            .route("/detail", get(detail))
            .route("/instructions", get(instructions))
            .with_state(Arc::new(self))
    }

    fn views(&self) -> MutexGuard<'_, VecDeque<Arc<View>>> {
        self.views.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn newest_view(&self, matches: impl Fn(&View) -> bool) -> Option<Arc<View>> {
        self.views().iter().rfind(|view| matches(view)).cloned()
    }

    /// The view for a page's parameters. It is loaded unless one in memory will do.
    fn view(&self, parameters: Parameters) -> Result<Arc<View>> {
        let will_do = |view: &View| view.parameters == parameters || !self.source.can_reload();
        if !self.source.is_live()
            && let Some(cached) = self.newest_view(will_do)
        {
            return Ok(cached);
        }
        let view = Arc::new(self.load(parameters)?);
        let mut views = self.views();
        views.push_back(view.clone());
        let bytes =
            |views: &VecDeque<Arc<View>>| views.iter().map(|view| view.bytes()).sum::<usize>();
        while views.len() > CACHED_VIEWS || views.len() > 1 && bytes(&views) > CACHED_BYTES {
            views.pop_front();
        }
        Ok(view)
    }

    fn load(&self, parameters: Parameters) -> Result<View> {
        let fixed = &self.request.query;
        let mut request = self.request.clone();
        for (key, value) in &parameters {
            // Values of one label add up, so another one would show more than was to be served.
            ensure!(!fixed.filters_by(key), "`{key}` was chosen when this server started");
            request.add(key, value)?;
        }
        let (profile, phases) = request.load(&*self.source, Need::IfTimed, Grouping::FINEST)?;
        let mut labels = self.source.label_values(&profile)?;
        labels.retain(|name, _| !fixed.filters_by(name));
        let id = random_id() >> (u64::BITS - VIEW_ID_BITS);
        Ok(View { id, parameters, profile, phases, labels })
    }

    /// The HTML for a page's parameters. If they are wrong, the page says why and shows the newest
    /// view.
    fn page(&self, parameters: Parameters) -> Result<Vec<u8>> {
        let (view, error) = match self.view(parameters) {
            Ok(view) => (view, None),
            Err(error) => {
                let newest = self.newest_view(|_| true).context("nothing is loaded")?;
                (newest, Some(format!("{error:#}")))
            }
        };
        let picker = self.source.can_reload().then(|| Picker {
            view: view.id,
            query: &view.parameters,
            labels: &view.labels,
            is_live: self.source.is_live(),
            error,
        });
        let mut html = Vec::new();
        page::write(&mut html, &self.page_source(&view).served_page(picker))?;
        Ok(html)
    }

    fn page_source<'a>(&self, view: &'a View) -> page::Source<'a> {
        page::Source {
            profile: &view.profile,
            phases: view.phases.as_ref(),
            ceilings: self.ceilings,
        }
    }

    /// The view that a request's parameter `view` names, or the newest if it has none.
    fn named_view(&self, parameters: &HashMap<String, String>) -> Result<Arc<View>, Refusal> {
        let id = parameters.get("view");
        let view = self.newest_view(|view| id.is_none_or(|id| *id == view.id.to_string()));
        view.ok_or((StatusCode::GONE, "this selection is no longer loaded; reload the page\n"))
    }
}

/// The status and the text with which a request is turned down.
type Refusal = (StatusCode, &'static str);

async fn whole_page(
    State(server): State<Arc<PageServer>>,
    QueryString(parameters): QueryString<Parameters>,
) -> Response {
    // A reader who leaves while waiting gives up the turn. One who leaves later can't stop the work.
    let turn = server.turn.clone().lock_owned().await;
    let draw = move || {
        let page = server.page(parameters);
        trim_heap();
        drop(turn);
        page
    };
    // Loading may take minutes, and the runtime has only one thread.
    match tokio::task::spawn_blocking(draw).await {
        Ok(Ok(html)) => Html(html).into_response(),
        _ => StatusCode::INTERNAL_SERVER_ERROR.into_response(),
    }
}

/// The part of a view between `from` and `to`, which are in seconds, at a finer resolution.
async fn detail(
    State(server): State<Arc<PageServer>>,
    QueryString(parameters): QueryString<HashMap<String, String>>,
) -> Result<Response, Refusal> {
    let view = server.named_view(&parameters)?;
    let nanoseconds = |key: &str| {
        let seconds: f64 = parameters.get(key)?.parse().ok()?;
        Some((seconds * 1e9).round() as u64)
    };
    if let Some(start) = nanoseconds("from")
        && let Some(end) = nanoseconds("to")
        && let span = view.profile.span.intersect(Interval { start, end })
        && span.length() != 0
    {
        return Ok(json(&server.page_source(&view).detail(span)));
    }
    Err((StatusCode::BAD_REQUEST, "give `from` and `to` in seconds, inside the source's time\n"))
}

/// The annotated instructions of the function that the parameter `function` names.
async fn instructions(
    State(server): State<Arc<PageServer>>,
    QueryString(parameters): QueryString<HashMap<String, String>>,
) -> Result<Response, Refusal> {
    let view = server.named_view(&parameters)?;
    let function = parameters.get("function").map_or("", String::as_str);
    Ok(json(&server.page_source(&view).instructions(function)))
}

fn json(data: &impl Serialize) -> Response {
    // The profiled program chooses its functions' names, so a browser must never take them for
    // HTML.
    let headers =
        [(header::CONTENT_TYPE, "application/json"), (header::X_CONTENT_TYPE_OPTIONS, "nosniff")];
    match serde_json::to_string(data) {
        Ok(text) => (headers, text).into_response(),
        Err(_) => StatusCode::INTERNAL_SERVER_ERROR.into_response(),
    }
}
