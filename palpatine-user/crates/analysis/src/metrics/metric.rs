//! One metric, and the values that metrics take.

use std::collections::BTreeSet;
use std::fmt;

use crate::formula::Formula;

/// How a metric's value is shown.
#[derive(Clone, Copy, PartialEq)]
pub enum Style {
    /// A plain number.
    Number,
    /// A ratio from 0 to 1, shown as a percentage.
    Share,
    /// A share of the pipeline's slots, at this level of the Top-down tree. Levels count from 1.
    Slots(u8),
}

/// A leaf of a formula that has been bound to a list of events.
#[derive(Clone, Copy)]
pub(crate) enum Input {
    /// The count of the event with this index in the list.
    Event(usize),
    /// The elapsed nanoseconds.
    Duration,
    /// The nanoseconds that the readings of the event with this index stand for. That is more than
    /// the elapsed time if several sources ran at once.
    TimeOf(usize),
}

/// A formula whose events are all present.
#[derive(Clone)]
pub struct Metric {
    /// Its key in JSON and in formulas, such as `ipc`.
    pub name: String,
    /// Its title in text, such as `IPC`.
    pub label: String,
    /// How its value is shown.
    pub style: Style,
    /// What a reader must know so as not to misread it, such as that it is only a bound.
    pub caveat: Option<&'static str>,
    pub(super) formula: Formula<Input>,
}

impl Metric {
    pub(super) fn new(name: &str, label: &str, style: Style, formula: Formula<Input>) -> Self {
        Self { name: name.into(), label: label.into(), style, caveat: None, formula }
    }

    /// The indexes of the events that it needs.
    pub(super) fn events(&self) -> BTreeSet<usize> {
        let mut events = BTreeSet::new();
        self.formula.visit_leaves(&mut |input| {
            if let Input::Event(index) = input {
                events.insert(*index);
            }
        });
        events
    }

    /// Whether it is a Top-down node below the first level, which views with little room leave out.
    pub fn is_top_down_detail(&self) -> bool {
        matches!(self.style, Style::Slots(2..))
    }
}

/// What a formula needs and the source lacks. Its text completes the words "it needs".
#[derive(Clone, Debug, PartialEq)]
pub enum Lack {
    /// An event, or an earlier metric, with this name.
    Event(String),
    /// The kind of core, for its constants. The user can name it with `--cpu`.
    Core,
    /// Events that count in the same modes: user, kernel or both.
    SameModes,
}

impl fmt::Display for Lack {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str(match self {
            Self::Event(name) => name,
            Self::Core => "--cpu",
            Self::SameModes => "the same :u or :k on all its events",
        })
    }
}

/// A metric that a source's events don't allow.
pub struct AbsentMetric {
    /// The metric's key in JSON and in formulas.
    pub name: String,
    /// One of the reasons, if there are several.
    pub lack: Lack,
}

/// The metrics that have a value for some counts, in the order of their definitions.
#[derive(Default)]
pub struct Values<'a> {
    pub(super) values: Vec<(&'a Metric, f64)>,
    /// The names of those that rest on a part of the time, each with that part.
    pub(super) coverages: Vec<(&'a str, f64)>,
}

impl<'a> Values<'a> {
    /// The share of the time in which all counters of this metric counted, if it is below 1.
    pub fn coverage(&self, name: &str) -> Option<f64> {
        self.coverages.iter().find(|(metric, _)| *metric == name).map(|(_, share)| *share)
    }

    /// The value of the metric with this name, if it has one.
    pub fn get(&self, name: &str) -> Option<f64> {
        self.iter().find(|(metric, _)| metric.name == name).map(|(_, value)| value)
    }

    /// Each metric with its value.
    pub fn iter(&self) -> impl Iterator<Item = (&'a Metric, f64)> + Clone {
        self.values.iter().copied()
    }
}
