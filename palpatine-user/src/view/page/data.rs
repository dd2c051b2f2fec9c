//! Everything that a page embeds, and what a served page can ask for later.

use std::collections::{BTreeMap, BTreeSet};

use palpatine_analysis::diff::Diff;
use palpatine_analysis::instructions::hot_functions;
use palpatine_analysis::phases::Phases;
use palpatine_analysis::table::Table;
use palpatine_analysis::written::WrittenNames;
use palpatine_profile::{CoreCeilings, Event, Interval, Machine, Profile, find_event};
use serde::Serialize;
use serde_json::Value;

use super::detail::Detail;
use crate::view::annotate::{self, AnnotationJson};
use crate::view::diff::{self, DiffJson};
use crate::view::phases;
use crate::view::report::{FindingJson, LoopJson, Report, ReportSummaryJson};
use crate::view::schema::NameMap;

/// How many of the hottest functions have their instructions in a page that has no server.
const MOST_ANNOTATED: usize = 30;

/// What a page is made from.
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
    /// The server's id for this selection. The page sends it along with each later request.
    pub view: u64,
    /// The selection's times and filters, as the pairs of a URL's query.
    pub query: &'a [(String, String)],
    /// The values to offer for each label.
    pub labels: &'a BTreeMap<String, BTreeSet<String>>,
    /// Whether the source keeps growing, so that the page offers a choice of time.
    pub is_live: bool,
    /// Why the selection that was asked for failed, if the page shows an earlier one instead.
    pub error: Option<String>,
}

/// The data of one source's page.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Page<'a> {
    /// As in the JSON of `report`.
    summary: ReportSummaryJson<'a>,
    /// As in the JSON of `report`.
    loops: Vec<LoopJson>,
    /// As in the JSON of `report`.
    findings: Vec<FindingJson>,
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

/// The phases borrow from the report, which the page outlives.
fn to_value(part: impl Serialize) -> Value {
    serde_json::to_value(part).expect("views have only strings for keys")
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
struct EventJson {
    name: String,
    /// Whether its weights are nanoseconds.
    unit: String,
}

impl EventJson {
    fn new(event: &Event) -> Self {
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
        let annotated = names.map(|name| (name, self.instructions(name))).collect();
        Page { annotated, ..self.page() }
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
            summary: report.summary_json(),
            loops: report.loops_json(),
            core: profile.code.machine.as_ref().and_then(CoreJson::new),
            findings: report.findings_json(),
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

/// The data of the page of `diff`. The scripts are those of a [`Page`], so it has the same fields,
/// and leaves empty those that hold for one source only.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct ComparisonPage {
    summary: ComparisonSummary,
    findings: EmptyList,
    phases: EmptyList,
    cycles: EmptyList,
    ceilings: EmptyObject,
    annotated: EmptyObject,
    written: BTreeMap<String, String>,
    is_served: bool,
    /// The events that both sources sampled, with the one that is compared first.
    events: Vec<EventJson>,
    /// As in the JSON of `diff`.
    diff: DiffJson,
    detail: Detail<'static>,
}

/// As much of a report's summary as the scripts can't do without.
#[derive(Default, Serialize)]
struct ComparisonSummary {
    /// The targets before and after, with an arrow between them.
    target: String,
    notes: EmptyList,
    metrics: EmptyObject,
    counters: EmptyObject,
}

type EmptyList = [(); 0];

#[derive(Default, Serialize)]
struct EmptyObject {}

/// The data of the page that compares the two `sides`, before and after.
pub fn comparison(sides: [&Profile; 2], diff: &Diff, names: &WrittenNames) -> impl Serialize {
    let [before, after] = sides.map(|side| &side.meta);
    let mut events = before.events.to_vec();
    events.retain(|event| find_event(&after.events, &event.name).is_some());
    events.sort_by_key(|event| event.name != diff.event.name);
    let target = format!("{} → {}", before.target, after.target);
    ComparisonPage {
        summary: ComparisonSummary { target, ..ComparisonSummary::default() },
        findings: [],
        phases: [],
        cycles: [],
        ceilings: EmptyObject {},
        annotated: EmptyObject {},
        written: names.all().clone(),
        is_served: false,
        events: events.iter().map(EventJson::new).collect(),
        diff: diff::View { diff, steps: None, key: "function", names }.json(),
        detail: Detail::of_comparison(sides, &events),
    }
}
