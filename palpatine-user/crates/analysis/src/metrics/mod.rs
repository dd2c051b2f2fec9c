//! Ratios of counts. A metric whose events are missing is absent, never 0.

mod definitions;
#[cfg(test)]
mod published;
#[cfg(test)]
mod tests;

use anyhow::{Context, Result, anyhow, ensure};

pub use self::definitions::USUAL;
use super::formula::{self, Formula, Operator};
use super::table::{Cost, Row};
use palpatine_profile::pmu::Core;
use palpatine_profile::{Event, Meta, Total, canonical_event, find_event};

/// A function's ratios need this many samples.
const FEWEST_SAMPLES: u64 = 10;

/// How a value reads.
#[derive(Clone, Copy, PartialEq)]
pub enum Style {
    Number,
    Share,
    /// A share at this level of the Top-down tree.
    Slots(u8),
}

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
    formula: Formula<Input>,
}

pub type Values<'a> = Vec<(&'a Metric, f64)>;

pub fn value_of(values: &Values, name: &str) -> Option<f64> {
    values.iter().find(|value| value.0.name == name).map(|value| value.1)
}

/// The metrics that a list of events allows.
pub struct Metrics {
    all: Vec<Metric>,
    /// The others, each with an event that it lacks.
    pub absent: Vec<(String, String)>,
    core: Option<Core>,
    inefficiency: Metric,
}

/// Splits a user's `NAME=FORMULA`.
pub fn parse_definition(text: &str) -> Result<(&str, Formula<String>)> {
    let (name, formula) = text
        .split_once('=')
        .context("write NAME=FORMULA, as in 'faults_per_ms=1e6 * page-faults / task-clock'")?;
    let name = name.trim();
    ensure!(
        name.starts_with(char::is_alphabetic)
            && name.chars().all(|c| c.is_alphanumeric() || c == '_'),
        "a metric's name has letters, digits and _"
    );
    Ok((name, formula::parse(formula)?))
}

fn apply(operator: Operator, left: Formula<Input>, right: Formula<Input>) -> Formula<Input> {
    Formula::Apply(operator, Box::new([left, right]))
}

/// Refuses a ratio of, say, user-mode instructions to all cycles.
fn in_same_modes(formula: Formula<Input>, events: &[Event]) -> Result<Formula<Input>, String> {
    let mut modes = std::collections::BTreeMap::<String, [bool; 2]>::new();
    let formula = formula.bind(&mut |input| {
        if let Input::Event(index) = input
            && !events[*index].is_time()
        {
            let [user, kernel] = modes.entry(canonical_event(&events[*index].name)).or_default();
            (*user, *kernel) = (
                *user || events[*index].mode() != Some('k'),
                *kernel || events[*index].mode() != Some('u'),
            );
        }
        Ok::<_, String>(Formula::Leaf(*input))
    })?;
    if modes.values().min() == modes.values().max() {
        Ok(formula)
    } else {
        Err("the same :u or :k on all its events".into())
    }
}

impl Metrics {
    /// `events` are the source's counters, or its sampled events.
    pub fn new(meta: &Meta, events: &[Event]) -> Self {
        let inefficiency = Metric {
            name: "fp_inefficiency".into(),
            label: "FP inefficiency".into(),
            style: Style::Number,
            formula: Formula::Number(0.0),
        };
        let mut metrics = Self {
            all: Vec::new(),
            absent: Vec::new(),
            core: Core::of(&meta.labels),
            inefficiency,
        };
        for (index, event) in events.iter().enumerate().filter(|(_, event)| event.is_level()) {
            let seconds =
                apply(Operator::Divide, Formula::Leaf(Input::Duration), Formula::Number(1e9));
            metrics.define(
                &event.name.to_lowercase(),
                &event.name,
                Style::Number,
                Ok(apply(Operator::Divide, Formula::Leaf(Input::Event(index)), seconds)),
            );
        }
        for (name, label, style, formulas) in
            definitions::COUNTERS.iter().chain(definitions::TOP_DOWN)
        {
            if metrics.all.iter().any(|column| column.name == *name) {
                continue;
            }
            let bind = |text: &&str| {
                let formula = formula::parse(text).expect("built-in formulas parse");
                in_same_modes(metrics.bind(&formula, events)?, events)
            };
            // Of the reasons, the one that the user can put right with a flag is the most useful.
            let bound = formulas.iter().map(bind).reduce(|first, next| {
                first.or_else(|lack| {
                    next.map_err(|other| if other.starts_with("--") { other } else { lack })
                })
            });
            let bound = bound.expect("each metric has a formula").map(|formula| match style {
                // Multiplexed counts can make a difference negative.
                Style::Slots(_) => apply(
                    Operator::Min,
                    apply(Operator::Max, formula, Formula::Number(0.0)),
                    Formula::Number(1.0),
                ),
                _ => formula,
            });
            metrics.define(name, label, *style, bound);
        }
        for (name, formula) in meta.formulas.iter().filter_map(|text| parse_definition(text).ok()) {
            let bound = metrics.bind(&formula, events);
            metrics.define(name, name, Style::Number, bound);
        }
        metrics
    }

    fn define(
        &mut self,
        name: &str,
        label: &str,
        style: Style,
        bound: Result<Formula<Input>, String>,
    ) {
        self.all.retain(|metric| metric.name != name);
        self.absent.retain(|absent| absent.0 != name);
        match bound {
            Ok(formula) => {
                self.all.push(Metric { name: name.into(), label: label.into(), style, formula })
            }
            Err(lacking) => self.absent.push((name.into(), lacking)),
        }
    }

    /// Fails if a metric of the user's has its events among neither the counted nor the sampled.
    pub fn check_formulas(meta: &Meta) -> Result<()> {
        let [counted, sampled] =
            [&meta.counters, &meta.events].map(|events| Self::new(meta, events));
        for (name, _) in meta.formulas.iter().filter_map(|text| parse_definition(text).ok()) {
            let lack = |metrics: &Self| {
                metrics.absent.iter().find(|absent| absent.0 == name).map(|absent| absent.1.clone())
            };
            if let Some((lacking, _)) = lack(&counted).zip(lack(&sampled)) {
                let known: Vec<&str> =
                    meta.counters.iter().map(|event| event.name.as_str()).collect();
                return Err(anyhow!(
                    "the metric `{name}` needs `{lacking}`, which isn't among: {}; a minus sign needs spaces around it",
                    known.join(", ")
                ));
            }
        }
        Ok(())
    }

    pub fn known(&self) -> impl Iterator<Item = &Metric> {
        self.all.iter().filter(|metric| !metric.name.starts_with('_'))
    }

    fn leaf(&self, name: &str, events: &[Event]) -> Result<Formula<Input>, String> {
        let raw = || {
            let (_, config) = self.core?.events().find(|known| known.0 == name)?;
            events.iter().position(|event| {
                event
                    .name
                    .strip_prefix('r')
                    .is_some_and(|code| u64::from_str_radix(code, 16) == Ok(config))
            })
        };
        let leaf = |index| Formula::Leaf(Input::Event(index));
        let event = find_event(events, name)
            .or_else(raw)
            .filter(|index| !events[*index].is_level())
            .map(|index| {
                // An event that was counted for each mode apart is their sum.
                let in_mode = |mode| {
                    events.iter().position(|other| {
                        other.mode() == mode
                            && canonical_event(&other.name) == canonical_event(name)
                    })
                };
                match [None, Some('u'), Some('k')].map(in_mode) {
                    _ if events[index].name.eq_ignore_ascii_case(name) => leaf(index),
                    [Some(whole), ..] => leaf(whole),
                    [_, Some(user), Some(kernel)] => apply(Operator::Add, leaf(user), leaf(kernel)),
                    _ => leaf(index),
                }
            });
        let metric = || {
            self.all
                .iter()
                .find(|metric| metric.name.eq_ignore_ascii_case(name))
                .map(|metric| metric.formula.clone())
        };
        let other = || {
            (name == "duration_time")
                .then_some(Formula::Leaf(Input::Duration))
                .or_else(|| self.core?.constant(name).map(Formula::Number))
        };
        event.or_else(metric).or_else(other).ok_or_else(|| {
            match self.absent.iter().find(|absent| absent.0 == name) {
                Some((_, lacking)) => lacking.clone(),
                None if name.starts_with('_')
                    && events.iter().any(|event| event.name.to_lowercase().contains("_slot")) =>
                {
                    "--cpu".into()
                }
                None => name.to_owned(),
            }
        })
    }

    /// Fails with the first name that is neither an event nor an earlier metric. A name that ends
    /// in `?` counts as 0 if it is missing, so long as one such is present.
    pub fn bind(
        &self,
        formula: &Formula<String>,
        events: &[Event],
    ) -> Result<Formula<Input>, String> {
        let (mut missing, mut any_present) = (None, false);
        let bound = formula.bind(&mut |name: &String| match name
            .strip_suffix('?')
            .map(|bare| self.leaf(bare, events))
        {
            None => self.leaf(name, events),
            Some(optional) => Ok(optional.inspect(|_| any_present = true).unwrap_or_else(|lack| {
                missing.get_or_insert(lack);
                Formula::Number(0.0)
            })),
        })?;
        missing.filter(|_| !any_present).map_or(Ok(bound), Err)
    }

    /// The metrics that have a value, given each event's count and the elapsed nanoseconds.
    pub fn values(&self, count: impl Fn(usize) -> Option<f64>, duration: u64) -> Values<'_> {
        let input = |input: &Input| match input {
            Input::Event(index) => count(*index),
            Input::Duration => Some(duration as f64),
        };
        self.known().filter_map(|metric| Some((metric, metric.formula.value(&input)?))).collect()
    }

    pub fn of_totals(&self, totals: &[Total], duration: u64) -> Values<'_> {
        self.values(|index| totals.get(index)?.value(), duration)
    }

    /// The ratios between sampled events in some code. `whole` is each event's cost in all code.
    pub fn of_code(&self, row: &Row, whole: &[Cost], events: &[Event]) -> Values<'_> {
        if row.own.iter().all(|cost| cost.samples < FEWEST_SAMPLES) {
            return Vec::new();
        }
        let mut values = self.values(|event| Some(row.own[event].weight as f64), 0);
        let share = |name: &str| {
            let formula = self.leaf(name, events).ok()?;
            let sum = |costs: &[Cost]| {
                formula.value(&|input| {
                    if let Input::Event(index) = input {
                        Some(costs[*index].weight as f64)
                    } else {
                        None
                    }
                })
            };
            Some(sum(&row.own)? / sum(whole).filter(|all| *all > 0.0)?)
        };
        let inefficiency = || {
            Some(share("cycles")? * value_of(&values, "fp_instruction_ratio")? * share("_stalls")?)
        };
        values.extend(inefficiency().map(|value| (&self.inefficiency, value)));
        values
    }
}
