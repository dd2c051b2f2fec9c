//! Ratios of counts. A metric whose events are missing is absent, never 0.

use super::formula::{self, Formula, Operator};
use crate::profile::{Event, Total, find_event};

/// How a value reads.
#[derive(Clone, Copy, PartialEq)]
pub enum Style {
    Number,
    Share,
}

struct Definition {
    name: &'static str,
    label: &'static str,
    style: Style,
    /// The first whose events are all present is used.
    formulas: &'static [&'static str],
}

const fn define(
    name: &'static str,
    label: &'static str,
    style: Style,
    formulas: &'static [&'static str],
) -> Definition {
    Definition { name, label, style, formulas }
}

const DEFINITIONS: &[Definition] = &[
    define("cpus_utilized", "CPUs utilized", Style::Number, &["task-clock / duration_time"]),
    define("ipc", "IPC", Style::Number, &["instructions / cycles"]),
    define("branch_miss_ratio", "branch misses", Style::Share, &["branch-misses / branches"]),
    define("branch_mpki", "branch MPKI", Style::Number, &["1000 * branch-misses / instructions"]),
    define("cache_miss_ratio", "cache misses", Style::Share, &["cache-misses / cache-references"]),
];

/// What a bound formula reads.
#[derive(Clone, Copy)]
pub enum Input {
    /// The event with this index.
    Event(usize),
    /// Elapsed nanoseconds.
    Duration,
}

pub struct Metric {
    pub name: String,
    pub label: String,
    pub style: Style,
    pub formula: Formula<Input>,
}

/// The metrics that a list of events allows.
#[derive(Default)]
pub struct Metrics {
    pub known: Vec<Metric>,
    /// The others, each with an event that it lacks.
    pub absent: Vec<(&'static str, String)>,
}

impl Metrics {
    pub fn new(events: &[Event]) -> Self {
        let mut metrics = Self::default();
        for (index, event) in events.iter().enumerate().filter(|(_, event)| event.is_level()) {
            let seconds = Formula::Apply(
                Operator::Divide,
                Box::new([Formula::Leaf(Input::Duration), Formula::Number(1e9)]),
            );
            let formula = Formula::Apply(
                Operator::Divide,
                Box::new([Formula::Leaf(Input::Event(index)), seconds]),
            );
            metrics.known.push(Metric {
                name: event.name.to_lowercase(),
                label: event.name.clone(),
                style: Style::Number,
                formula,
            });
        }
        for definition in DEFINITIONS.iter().filter(|definition| {
            !events
                .iter()
                .any(|event| event.is_level() && event.name.eq_ignore_ascii_case(definition.name))
        }) {
            let bind = |text: &&str| {
                metrics.bind(&formula::parse(text).expect("built-in formulas parse"), events)
            };
            let bound = definition
                .formulas
                .iter()
                .map(bind)
                .reduce(|first, next| first.or_else(|lack| next.or(Err(lack))));
            match bound.expect("each metric has a formula") {
                Ok(formula) => metrics.known.push(Metric {
                    name: definition.name.into(),
                    label: definition.label.into(),
                    style: definition.style,
                    formula,
                }),
                Err(lacking) => metrics.absent.push((definition.name, lacking)),
            }
        }
        metrics
    }

    /// Fails with the first name that is neither an event nor an earlier metric.
    pub fn bind(
        &self,
        formula: &Formula<String>,
        events: &[Event],
    ) -> Result<Formula<Input>, String> {
        formula.bind(&mut |name: &String| {
            let event = find_event(events, name)
                .filter(|index| !events[*index].is_level())
                .map(|index| Formula::Leaf(Input::Event(index)));
            let metric = || {
                self.known
                    .iter()
                    .find(|metric| metric.name.eq_ignore_ascii_case(name))
                    .map(|metric| metric.formula.clone())
            };
            let duration = || (name == "duration_time").then_some(Formula::Leaf(Input::Duration));
            let lacking = || {
                self.absent
                    .iter()
                    .find(|absent| absent.0 == name)
                    .map_or(name, |absent| &absent.1)
                    .clone()
            };
            event.or_else(metric).or_else(duration).ok_or_else(lacking)
        })
    }

    /// The metrics that have a value, given each event's count and the elapsed nanoseconds.
    pub fn values(
        &self,
        count: impl Fn(usize) -> Option<f64>,
        duration: u64,
    ) -> Vec<(&Metric, f64)> {
        let input = |input: &Input| match input {
            Input::Event(index) => count(*index),
            Input::Duration => Some(duration as f64),
        };
        self.known
            .iter()
            .filter_map(|metric| Some((metric, metric.formula.value(&input)?)))
            .collect()
    }

    pub fn of_totals(&self, totals: &[Total], duration: u64) -> Vec<(&Metric, f64)> {
        self.values(|index| totals.get(index)?.value(), duration)
    }
}
