//! The series of figures that phases are looked for in.

use anyhow::{Context, Result, anyhow, ensure};
use palpatine_profile::{Meta, canonical_event, find_event};

use super::Settings;
use super::timeline::Timeline;
use crate::formula::{self, Formula};
use crate::metrics::{Input, Metrics};

/// The automatic method's metrics. Each has the level below which its changes hardly matter.
const TELLING: [(&str, f64); 5] = [
    ("ipc", 0.0),
    ("branch_mpki", 5.0),
    ("cache_mpki", 5.0),
    ("backend_bound", 0.5),
    ("flops_per_cycle", 0.5),
];
/// Page faults in a nanosecond of CPU time. They take a tenth of the time at about this rate.
const FAULT_RATE: (&str, f64) = ("page-faults / task-clock", 1e-4);

/// What a second's count of these is measured against: the machine's load alone causes some.
const BACKGROUND: [(&str, f64); 5] = [
    ("task-clock", 1e9),
    ("page-faults", 1e5),
    ("minor-faults", 1e5),
    ("context-switches", 2e4),
    ("cpu-migrations", 2e4),
];

#[derive(Clone)]
pub struct Signal {
    pub name: String,
    formula: Formula<Input>,
    /// Whether it is a plain count, which grows with the length of the interval.
    pub is_count: bool,
    /// A change is measured against the signal's level plus this.
    pub floor: f64,
}

impl Signal {
    fn new(name: &str, meta: &Meta, metrics: &Metrics) -> Result<Self> {
        let spelled =
            if name.eq_ignore_ascii_case("bm") && find_event(&meta.counters, name).is_none() {
                "branch-misses"
            } else {
                name
            };
        let whole_name = metrics.bind(&Formula::Leaf(spelled.to_owned()), &meta.counters);
        let formula = whole_name.or_else(|lacking| {
            metrics.bind(&formula::parse(spelled).map_err(|_| lacking)?, &meta.counters)
        });
        let formula = formula.map_err(|lacking| {
            let counters = meta.counters.iter().filter(|event| event.is_plain()).map(|event| event.name.as_str());
            let known: Vec<&str> = counters.chain(metrics.known().map(|metric| metric.name.as_str())).collect();
            anyhow!("the signal `{name}` needs `{lacking}`, which this source lacks; choose --signal from: {}", known.join(", "))
        })?;
        Ok(Self {
            name: name.to_owned(),
            is_count: matches!(formula, Formula::Leaf(Input::Event(_))),
            formula,
            floor: 0.0,
        })
    }

    pub fn is_ipc(&self) -> bool {
        self.name.eq_ignore_ascii_case("ipc")
    }

    pub fn value(&self, timeline: &Timeline, step: usize) -> Option<f64> {
        self.formula.value(&|input| match input {
            Input::Event(counter) => timeline.count(step, *counter),
            Input::Duration => Some(timeline.span(step).length() as f64),
        })
    }

    /// As `value`, with a count as a rate a second.
    pub fn level(&self, timeline: &Timeline, step: usize) -> Option<f64> {
        let value = self.value(timeline, step)?;
        Some(if self.is_count {
            value * 1e9 / timeline.span(step).length().max(1) as f64
        } else {
            value
        })
    }
}

/// The signals that `settings` ask for, and whether the sampled code is one.
pub fn resolve(meta: &Meta, metrics: &Metrics, settings: &Settings) -> Result<(Vec<Signal>, bool)> {
    let signal = |name: &str| Signal::new(name, meta, metrics);
    let has_code = !meta.events.is_empty();
    if settings.signals.is_empty() && settings.rule.is_some() {
        return Ok((
            vec![signal("ipc").context("this method watches ipc unless --signal names another")?],
            false,
        ));
    }
    if settings.signals.is_empty() {
        let floored = |(name, floor): (&str, f64)| Some(Signal { floor, ..signal(name).ok()? });
        let mut signals: Vec<Signal> = TELLING.into_iter().filter_map(floored).collect();
        if has_code {
            // Rates over wall time would follow the machine's load, not the program.
            signals.extend(floored(FAULT_RATE));
        } else if !signals.first().is_some_and(Signal::is_ipc) {
            let floor = |name: &str| {
                BACKGROUND
                    .iter()
                    .find(|known| known.0 == canonical_event(name))
                    .map_or(0.0, |known| known.1)
            };
            signals = meta
                .counters
                .iter()
                .filter_map(|event| floored((&event.name, floor(&event.name))))
                .collect();
        }
        ensure!(has_code || !signals.is_empty(), "this source has neither stacks nor counters");
        return Ok((signals, has_code));
    }
    let (code, others): (Vec<_>, Vec<_>) =
        settings.signals.iter().partition(|name| *name == "code" && signal(name).is_err());
    ensure!(code.is_empty() || has_code, "this source has no stacks, so `code` can't be a signal");
    ensure!(
        code.is_empty() || settings.rule.is_none(),
        "only --method auto can use the signal `code`"
    );
    let names = others.into_iter().flat_map(|name| {
        if name.eq_ignore_ascii_case("ipcbm") { vec!["ipc", "bm"] } else { vec![name.as_str()] }
    });
    Ok((names.map(signal).collect::<Result<_>>()?, !code.is_empty()))
}
