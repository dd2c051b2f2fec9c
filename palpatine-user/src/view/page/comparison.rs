//! What the page that compares two sources embeds.

use std::collections::BTreeMap;

use palpatine_analysis::diff::Diff;
use palpatine_analysis::written::WrittenNames;
use palpatine_profile::{Profile, find_event};
use serde::Serialize;

use super::data::{EventJson, Picker};
use super::detail::Detail;
use crate::view::diff::{self, DiffJson};

/// The data of the page of `diff`. Its scripts are those of one source's page, so it has the same
/// fields, and leaves empty those that hold for one source only.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct ComparisonPage<'a> {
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
    /// Only on a served page: its address in absolute times, and the labels to offer.
    #[serde(skip_serializing_if = "Option::is_none")]
    picker: Option<Picker<'a>>,
}

/// As much of a report's summary as the scripts can't do without.
#[derive(Default, Serialize)]
struct ComparisonSummary {
    /// The targets before and after, with an arrow between them.
    target: String,
    notes: Vec<String>,
    metrics: EmptyObject,
    counters: EmptyObject,
}

type EmptyList = [(); 0];

#[derive(Default, Serialize)]
struct EmptyObject {}

/// The data of the page that compares the two `sides`, before and after.
pub fn comparison<'a>(
    sides: [&Profile; 2],
    diff: &Diff,
    names: &WrittenNames,
    notes: Vec<String>,
    picker: Option<Picker<'a>>,
) -> impl Serialize + use<'a> {
    let [before, after] = sides.map(|side| &side.meta);
    let mut events = before.events.to_vec();
    events.retain(|event| find_event(&after.events, &event.name).is_some());
    events.sort_by_key(|event| event.name != diff.event.name);
    let target = format!("{} → {}", before.target, after.target);
    ComparisonPage {
        summary: ComparisonSummary { target, notes, ..ComparisonSummary::default() },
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
        picker,
    }
}
