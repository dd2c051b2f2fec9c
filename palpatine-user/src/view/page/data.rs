//! Everything that one source's page embeds, and what a served page can ask for later.

use std::collections::{BTreeMap, BTreeSet};

use palpatine_analysis::instructions::hot_functions;
use palpatine_analysis::phases::Phases;
use palpatine_analysis::table::Table;
use palpatine_profile::{CoreCeilings, Event, Interval, Machine, Profile};
use serde::Serialize;
use serde_json::Value;

use super::choice::Choice;
use super::detail::Detail;
use super::figures::Figures;
use crate::view::annotate::{self, AnnotationJson, InstructionCosts};
use crate::view::report::Report;
use crate::view::schema::{NameMap, to_value};
use crate::view::{phases, steps};

/// How many of the hottest functions have their instructions in a page that has no server.
const MOST_ANNOTATED: usize = 30;

/// A page that has no server holds the figures of this many phases, and of as many lanes.
const MOST_PARTS: usize = 12;
/// A profile with more entries gets none of those, since each takes a copy of it.
const MOST_ENTRIES_FOR_PARTS: usize = 300_000;

/// What a page is made from.
#[derive(Clone, Copy)]
pub struct Source<'a> {
    /// The selection to show.
    pub profile: &'a Profile,
    /// `None` if the source has no times.
    pub phases: Option<&'a Phases>,
    /// The limits that the user gave for the roofline.
    pub ceilings: Ceilings,
}

/// The roofline's limits. The page draws the roof only if it has both.
#[derive(Clone, Copy, Default, Serialize)]
pub struct Ceilings {
    /// The most GFLOP/s that the machine can do.
    pub gflops: Option<f64>,
    /// The most GB/s that its memory gives.
    pub bandwidth: Option<f64>,
}

/// The state of the filters and the time picker, on a page whose server can load other selections.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Picker<'a> {
    /// `query` as one value of a URL, which the other routes take as `view`. The page's scripts make
    /// their own, but `docs/views.md` offers this one to other clients.
    pub view: String,
    /// The selection's filters and absolute times, as the pairs of a URL's query.
    pub query: &'a [(String, String)],
    /// The values to offer for each label.
    pub labels: &'a BTreeMap<String, BTreeSet<String>>,
    /// Whether the source keeps growing. The page doesn't need it, but scripts may read it.
    pub is_live: bool,
    /// Why the selection can't be shown. The page then has nothing but this.
    pub error: Option<String>,
}

/// The data of one source's page.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Page<'a> {
    #[serde(flatten)]
    figures: Figures,
    /// What the reader has to be told of the source, such as damage that was skipped.
    warnings: &'a [String],
    /// Without a server, the figures of single phases and lanes, by `phase NUMBER` and `lane KEY`.
    parts: BTreeMap<String, Part>,
    /// As in the JSON of `phases`.
    iterations: Value,
    /// As in the JSON of `phases`.
    phases: Value,
    /// As in the JSON of `phases`.
    cycles: Value,
    /// The names of functions as their authors wrote them, where those differ.
    written: BTreeMap<String, String>,
    /// The sampled events, in the order of the cube's ids.
    events: Vec<EventJson>,
    ceilings: Ceilings,
    /// The ceilings that `loops` are drawn under, if they were measured.
    #[serde(skip_serializing_if = "Option::is_none")]
    core: Option<CoreJson>,
    /// The code of the hottest functions by name, as in the JSON of `annotate`.
    annotated: NameMap<AnnotationJson>,
    /// Whether the page can ask a server for instructions and for a finer detail.
    is_served: bool,
    /// The samples and the curves of the whole selection.
    detail: Detail<'a>,
    #[serde(skip_serializing_if = "Option::is_none")]
    picker: Option<Picker<'a>>,
}

#[derive(Serialize)]
struct Part {
    #[serde(flatten)]
    figures: Figures,
    /// For the functions of [`Page::annotated`].
    instructions: NameMap<InstructionCosts>,
}

/// What one core can do.
#[derive(Serialize)]
struct CoreJson {
    gflops: f64,
    /// In GB/s, from its first cache.
    cache: f64,
    /// In GB/s, from memory.
    memory: f64,
}

impl CoreJson {
    fn new(machine: &Machine) -> Option<Self> {
        let CoreCeilings { gflops, bandwidths, .. } = machine.ceilings.as_ref()?;
        Some(Self {
            gflops: *gflops,
            cache: bandwidths.first()?.gb_per_s,
            memory: bandwidths.last()?.gb_per_s,
        })
    }
}

/// A sampled event.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct EventJson {
    name: String,
    /// What its weights are in, such as `nanoseconds` or `bytes`.
    unit: String,
}

impl EventJson {
    pub(super) fn new(event: &Event) -> Self {
        Self { name: event.name.clone(), unit: event.unit.clone() }
    }
}

impl<'a> Source<'a> {
    /// The data of a page that stands alone, with the instructions of the hottest functions.
    pub fn exported_page(&self) -> impl Serialize + use<'a> {
        let code = &self.profile.code;
        let hot = hot_functions(self.profile);
        let with_code = hot.iter().filter(|hot| code.bodies.contains_key(&hot.function));
        let names = with_code.take(MOST_ANNOTATED).map(|hot| &code.names[hot.function]);
        let names: Vec<&String> = names.collect();
        let annotated = names.iter().map(|name| (*name, self.instructions(name))).collect();
        let page = self.page();
        let parts = self.parts(&page.detail, &names);
        Page { annotated, parts, ..page }
    }

    fn parts(&self, detail: &Detail, annotated: &[&String]) -> BTreeMap<String, Part> {
        if self.profile.data.len() > MOST_ENTRIES_FOR_PARTS {
            return BTreeMap::new();
        }
        let mut phases: Vec<_> = self.phases.iter().flat_map(|phases| &phases.phases).collect();
        phases.sort_by_key(|phase| std::cmp::Reverse(phase.time));
        let of_phases = phases.iter().take(MOST_PARTS).map(|phase| {
            (
                format!("phase {}", phase.id),
                Choice { phase: Some(phase.id.number()), ..Choice::default() },
            )
        });
        let of_lanes =
            detail.lane_keys().iter().filter(|key| !key.is_empty()).take(MOST_PARTS).map(|key| {
                (format!("lane {key}"), Choice { lane: Some(key.clone()), ..Choice::default() })
            });
        let part = |source: Source| Part {
            figures: source.figures(),
            instructions: annotated
                .iter()
                .map(|name| (*name, source.instructions(name).costs()))
                .collect(),
        };
        let choices = of_phases.chain(of_lanes);
        choices
            .filter_map(|(name, choice)| Some((name, self.with_part(&choice, part).ok()?)))
            .collect()
    }

    /// Its headline figures, findings and tables.
    pub fn figures(&self) -> Figures {
        Figures::new(self.profile, &Report::new(self.profile, Table::EMPTY, self.phases))
    }

    /// The data of a page that asks its server for [`instructions`](Self::instructions).
    pub fn served_page(&self, picker: Option<Picker<'a>>) -> impl Serialize + use<'a> {
        Page { is_served: true, picker, ..self.page() }
    }

    /// The samples and the curves of a span of time.
    pub fn detail(&self, span: Interval) -> Detail<'a> {
        Detail::new(self.profile, self.phases, span)
    }

    /// The annotated code of the functions with this name.
    pub fn instructions(&self, name: &str) -> AnnotationJson {
        let profile = self.profile;
        let hot = hot_functions(profile);
        let named = hot.iter().filter(|hot| profile.code.names[hot.function] == name);
        let annotated: Vec<_> = named.filter_map(|hot| hot.annotate(profile)).collect();
        annotate::View::new(profile, &annotated).json_with_sources()
    }

    /// What exported and served pages have in common.
    fn page(&self) -> Page<'a> {
        let profile = self.profile;
        // The page makes its own table of functions from the cube.
        let report = Report::new(profile, Table::EMPTY, self.phases);
        let view = report.phases();
        Page {
            figures: Figures::new(profile, &report),
            warnings: &profile.warnings,
            parts: BTreeMap::new(),
            iterations: to_value(steps::json(report.insights())),
            core: profile.code.machine.as_ref().and_then(CoreJson::new),
            phases: to_value(view.as_ref().map(phases::View::phases_json).unwrap_or_default()),
            cycles: to_value(view.as_ref().map(phases::View::cycles_json).unwrap_or_default()),
            written: report.names().all().clone(),
            events: profile.meta.events.iter().map(EventJson::new).collect(),
            ceilings: self.ceilings,
            annotated: NameMap::default(),
            is_served: false,
            detail: self.detail(profile.span),
            picker: None,
        }
    }
}
