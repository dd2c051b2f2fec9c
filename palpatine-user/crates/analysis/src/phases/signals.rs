//! The series of figures that phases are looked for in.

use anyhow::{Context, Result, anyhow, ensure};
use palpatine_profile::{Meta, canonical_event, find_event};

use super::settings::Settings;
use super::timeline::Timeline;
use crate::formula::{self, Formula};
use crate::metrics::{Input, Lack, Metrics};

/// The metrics that the automatic method watches, each with its [`Signal::floor`].
const METRICS: [(&str, f64); 5] = [
    ("ipc", 0.0),
    ("branch_mpki", 5.0),
    ("cache_mpki", 5.0),
    ("backend_bound", 0.5),
    ("flops_per_cycle", 0.5),
];
/// Page faults in a nanosecond of CPU time.
const FAULT_RATE: &str = "page-faults / task-clock";
/// At about this rate, page faults take a tenth of the time.
const FAULT_RATE_FLOOR: f64 = 1e-4;
/// The [`Signal::floor`] of counters that the machine's load alone moves, as a count a second.
const COUNTER_FLOORS: [(&str, f64); 5] = [
    ("task-clock", 1e9),
    ("page-faults", 1e5),
    ("minor-faults", 1e5),
    ("context-switches", 2e4),
    ("cpu-migrations", 2e4),
];

/// A counter, a metric or a formula, which has a value in each step.
pub struct Signal {
    /// As the user spelled it.
    pub name: String,
    formula: Formula<Input>,
    /// Whether it is a plain count, which grows with the length of the interval.
    pub is_count: bool,
    /// The level below which its changes hardly matter. A change is measured against the signal's
    /// level plus this, so that going from nearly none to twice that is no new phase.
    pub floor: f64,
}

impl Signal {
    /// Whether it is instructions per cycle, the signal that all methods prefer.
    pub fn is_ipc(&self) -> bool {
        is_ipc(&self.name)
    }

    /// Its value in one step, unless it has none, as when a counter didn't run.
    pub fn value(&self, timeline: &Timeline, step: usize) -> Option<f64> {
        let length = timeline.span(step).length();
        self.formula.value(&|input| match input {
            Input::Event(counter) => timeline.count(step, *counter),
            Input::Duration => Some(length as f64),
            Input::TimeOf(counter) => {
                Some(timeline.total(step, *counter).time().unwrap_or(length) as f64)
            }
        })
    }

    /// Its value in one step, with a count turned into a rate a second, so that steps of any
    /// length can be compared.
    pub fn level(&self, timeline: &Timeline, step: usize) -> Option<f64> {
        let value = self.value(timeline, step)?;
        if !self.is_count {
            return Some(value);
        }
        Some(value * 1e9 / timeline.span(step).length().max(1) as f64)
    }
}

/// Whether a signal with this name is instructions per cycle.
pub fn is_ipc(name: &str) -> bool {
    name.eq_ignore_ascii_case("ipc")
}

/// Everything that a method is to watch in one source.
#[derive(Default)]
pub struct Signals {
    pub list: Vec<Signal>,
    /// Whether the sampled stacks are watched too.
    pub uses_code: bool,
    /// Whether the user left the choice open, so that useless signals may be dropped.
    pub is_default: bool,
}

impl Signals {
    /// The signals that `settings` ask for, or an error that says what the source lacks.
    pub fn new(meta: &Meta, settings: &Settings) -> Result<Self> {
        let resolver = Resolver { meta, metrics: Metrics::new(meta, &meta.counters) };
        if !settings.signals.is_empty() {
            return resolver.named(settings);
        }
        if settings.rule.is_none() {
            return resolver.automatic();
        }
        let ipc = resolver.signal("ipc");
        let ipc = ipc.context("this method watches ipc unless --signal names another")?;
        Ok(Self { list: vec![ipc], uses_code: false, is_default: true })
    }
}

/// Looks names up among a source's counters and metrics.
struct Resolver<'a> {
    meta: &'a Meta,
    metrics: Metrics,
}

impl Resolver<'_> {
    fn has_stacks(&self) -> bool {
        !self.meta.events.is_empty()
    }

    /// The automatic method's own choice.
    fn automatic(&self) -> Result<Signals> {
        let mut list: Vec<Signal> =
            METRICS.iter().filter_map(|(name, floor)| self.with_floor(name, *floor)).collect();
        if self.has_stacks() {
            // Rates over wall time would follow the machine's load, not the program.
            list.extend(self.with_floor(FAULT_RATE, FAULT_RATE_FLOOR));
        } else if !list.first().is_some_and(Signal::is_ipc) {
            let names = self.meta.counters.iter().map(|counter| &counter.name);
            list = names.filter_map(|name| self.with_floor(name, counter_floor(name))).collect();
        }
        ensure!(
            self.has_stacks() || !list.is_empty(),
            "this source has neither stacks nor counters"
        );
        Ok(Signals { list, uses_code: self.has_stacks(), is_default: true })
    }

    /// The signals of `--signal`.
    fn named(&self, settings: &Settings) -> Result<Signals> {
        // A trace's column that is called `code` keeps its name.
        let means_code = |name: &str| name == "code" && self.signal(name).is_err();
        let uses_code = settings.signals.iter().any(|name| means_code(name));
        if uses_code {
            ensure!(self.has_stacks(), "this source has no stacks, so `code` can't be a signal");
            ensure!(settings.rule.is_none(), "only --method auto can use the signal `code`");
        }
        let mut list = Vec::new();
        for name in &settings.signals {
            if name.eq_ignore_ascii_case("ipcbm") {
                list.push(self.signal("ipc")?);
                list.push(self.signal("bm")?);
            } else if !means_code(name) {
                list.push(self.signal(name)?);
            }
        }
        Ok(Signals { list, uses_code, is_default: false })
    }

    fn with_floor(&self, name: &str, floor: f64) -> Option<Signal> {
        Some(Signal { floor, ..self.signal(name).ok()? })
    }

    fn signal(&self, name: &str) -> Result<Signal> {
        let counters = &self.meta.counters;
        // `bm` is the talk's name for branch misses, unless the source has such a column itself.
        let is_alias = name.eq_ignore_ascii_case("bm") && find_event(counters, name).is_none();
        let formula = self.bind(if is_alias { "branch-misses" } else { name }).map_err(|lacking| {
            anyhow!(
                "the signal `{name}` needs `{lacking}`, which this source lacks; choose --signal from: {}",
                self.choices().join(", ")
            )
        })?;
        let is_count = matches!(formula, Formula::Leaf(Input::Event(_)));
        Ok(Signal { name: name.to_owned(), formula, is_count, floor: 0.0 })
    }

    /// Reads `text` as one name, or else as a formula, since a column's name may hold operators.
    fn bind(&self, text: &str) -> Result<Formula<Input>, Lack> {
        let counters = &self.meta.counters;
        let lacking = match self.metrics.bind(&Formula::Leaf(text.to_owned()), counters) {
            Ok(formula) => return Ok(formula),
            Err(lacking) => lacking,
        };
        match formula::parse(text) {
            Ok(formula) => self.metrics.bind(&formula, counters),
            Err(_) => Err(lacking),
        }
    }

    /// The names that would work as signals.
    fn choices(&self) -> Vec<&str> {
        let counters = self.meta.counters.iter().filter(|counter| counter.is_plain());
        let metrics = self.metrics.known().map(|metric| metric.name.as_str());
        counters.map(|counter| counter.name.as_str()).chain(metrics).collect()
    }
}

fn counter_floor(name: &str) -> f64 {
    let name = canonical_event(name);
    COUNTER_FLOORS.iter().find(|(counter, _)| *counter == name).map_or(0.0, |(_, floor)| *floor)
}
