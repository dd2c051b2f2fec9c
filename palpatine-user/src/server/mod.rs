//! The routes of `palpatine serve`. `docs/views.md` lists their parameters.
//!
//! The server remembers nothing of a visitor. `/` takes the parameters that a source's name takes after
//! its `?`, and the page then passes those on to the other routes as `view`, with dates for its times.

mod address;
mod answers;
mod views;

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use axum::Router;
use axum::body::Body;
use axum::extract::{RawQuery, State};
use axum::http::{StatusCode, header};
use axum::response::Html;
use axum::routing::{MethodRouter, get};
use palpatine_capture::trim_heap;
use palpatine_profile::query::{DataSource, Mismatch, Patience};
use serde::Serialize;
use serde_json::Value;
use tokio::sync::{Semaphore, mpsc};

use self::address::Address;
use self::answers::{Pieces, Visit, message};
use self::views::Views;
use crate::load::Request;
use crate::view::page::{self, Ceilings, Piece};

/// How many requests are worked on at once, which bounds the memory. A fleet's mostly wait for its server.
const AT_ONCE: usize = 1;
const AT_ONCE_FOR_A_FLEET: usize = 4;

const TEXT: &str = "text/plain; charset=utf-8";

/// Serves one source.
pub struct PageServer {
    views: Views,
    ceilings: Ceilings,
    /// How long a request may wait for a fleet.
    timeout: Duration,
    turns: Arc<Semaphore>,
}

/// What a page knows before it has any data.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct ServerJson {
    is_live: bool,
    is_fleet: bool,
    can_reload: bool,
    is_comparison: bool,
}

/// Cancels a request's work when the visitor leaves, which drops its response.
struct CancelOnDrop(Patience);

impl Drop for CancelOnDrop {
    fn drop(&mut self) {
        self.0.cancel();
    }
}

/// The body of a page, which is sent piece by piece.
struct PageBody(mpsc::UnboundedSender<Vec<u8>>);

impl Pieces for PageBody {
    fn send(&mut self, piece: Piece, data: &impl Serialize) -> Result<()> {
        let mut html = Vec::new();
        page::write_piece(&mut html, piece, data)?;
        Ok(self.0.send(html)?)
    }
}

impl PageServer {
    /// A file is loaded once, so that a wrong name or selection fails before a port is opened. A store or
    /// a fleet may have its data later.
    pub fn new(
        source: Box<dyn DataSource>,
        request: Request,
        ceilings: Ceilings,
        timeout: Duration,
    ) -> Result<Self> {
        let turns = Semaphore::new(if source.aggregates() { AT_ONCE_FOR_A_FLEET } else { AT_ONCE });
        let views = Views::new(source, request);
        if !views.source.is_live() {
            for warning in &views.load(&Address::default(), &Patience::default())?.profile.warnings
            {
                log::warn!("{}: {warning}", views.source);
            }
        }
        Ok(Self { views, ceilings, timeout, turns: turns.into() })
    }

    pub fn routes(self) -> Router {
        Router::new()
            .route("/", page_route(false))
            .route("/compare", page_route(true))
            .route("/detail", json_route(|visit| visit.detail()))
            .route("/instructions", json_route(|visit| visit.instructions()))
            .route("/figures", json_route(|visit| visit.figures()))
            .route("/overview", json_route(|visit| visit.overview()))
            .route("/members", json_route(|visit| visit.members()))
            .route("/changes", json_route(|visit| visit.changes()))
            .with_state(Arc::new(self))
    }

    /// Runs `work` on another thread once it is the request's turn. `None` if it has panicked.
    async fn visit<T: Send + 'static>(
        self: Arc<Self>,
        query: Option<String>,
        patience: Patience,
        work: impl FnOnce(&Visit) -> T + Send + 'static,
    ) -> Option<T> {
        let turn = self.turns.clone().acquire_owned().await;
        let parameters = Address::parse(&query.unwrap_or_default());
        let run = move || {
            let result =
                work(&Visit { views: &self.views, ceilings: self.ceilings, parameters, patience });
            trim_heap();
            drop(turn);
            result
        };
        tokio::task::spawn_blocking(run).await.ok()
    }
}

/// The page's frame is sent at once, so that the visitor sees progress and can change the selection.
fn page_route(is_comparison: bool) -> MethodRouter<Arc<PageServer>> {
    get(move |State(server): State<Arc<PageServer>>, RawQuery(query): RawQuery| async move {
        let source = &server.views.source;
        let about = ServerJson {
            is_live: source.is_live(),
            is_fleet: source.aggregates(),
            can_reload: source.can_reload(),
            is_comparison,
        };
        let (sender, receiver) = mpsc::unbounded_channel();
        let mut start = Vec::new();
        page::write_start(&mut start)
            .and_then(|()| page::write_piece(&mut start, Piece::Server, &about))
            .ok();
        sender.send(start).ok();

        let patience = Patience::lasting(server.timeout);
        let canceller = CancelOnDrop(patience.clone());
        tokio::spawn(server.visit(query, patience, move |visit| {
            let mut out = PageBody(sender);
            // The visitor may have left while waiting for the turn.
            if out.0.is_closed() {
                return;
            }
            let sent =
                if is_comparison { visit.comparison(&mut out) } else { visit.page(&mut out) };
            if let Err(error) = sent {
                visit.send_failure(&error, &mut out).ok();
            }
        }));
        let pieces = futures_util::stream::unfold(
            (receiver, canceller),
            |(mut receiver, canceller)| async {
                let piece = receiver.recv().await?;
                Some((Ok::<_, Infallible>(piece), (receiver, canceller)))
            },
        );
        ([(header::CACHE_CONTROL, "no-store")], Html(Body::from_stream(pieces)))
    })
}

fn json_route(answer: fn(&Visit) -> Result<Value>) -> MethodRouter<Arc<PageServer>> {
    get(move |State(server): State<Arc<PageServer>>, RawQuery(query): RawQuery| async move {
        let canceller = CancelOnDrop(Patience::lasting(server.timeout));
        let work = move |visit: &Visit| answer(visit).map(|value| value.to_string());
        let (status, kind, text) = match server.visit(query, canceller.0.clone(), work).await {
            Some(Ok(json)) => (StatusCode::OK, "application/json", json),
            Some(Err(error)) if error.is::<Mismatch>() => {
                (StatusCode::BAD_REQUEST, TEXT, message(&error))
            }
            Some(Err(error)) => (StatusCode::UNPROCESSABLE_ENTITY, TEXT, message(&error)),
            None => (
                StatusCode::INTERNAL_SERVER_ERROR,
                TEXT,
                "palpatine has failed on this request".into(),
            ),
        };
        // The profiled program chooses its functions' names, so a browser must never take them for HTML.
        let headers = [(header::CONTENT_TYPE, kind), (header::X_CONTENT_TYPE_OPTIONS, "nosniff")];
        (status, headers, text)
    })
}
