//! Ratios of counts, such as IPC, miss ratios and Top-down.
//!
//! [`Metrics::new`] binds each definition to a source's events once. The result is then evaluated
//! for any counts: a whole run's, a phase's, an interval's or a function's. A metric whose events
//! are missing is absent, with the reason, and never 0.

mod binding;
mod definitions;
mod hybrid;
mod metric;
#[cfg(test)]
mod published;
#[cfg(test)]
mod tests;

use anyhow::{Context, Result, bail, ensure};
use palpatine_profile::pmu::Cpu;
use palpatine_profile::{Event, Meta, Overlaps, Total, find_event};

use self::binding::Scope;
use self::definitions::Definition;
pub use self::definitions::{ShareRange, UsualShares};
use self::hybrid::Cores;
pub(crate) use self::metric::Input;
pub use self::metric::{AbsentMetric, Lack, Metric, Style, Values};
use crate::formula::{self, Formula, Operator};
use crate::table::{Cost, Row};

/// A row gets no ratios unless one of its events has this many samples.
const MIN_SAMPLES: u64 = 10;
const NANOSECONDS_PER_SECOND: f64 = 1e9;

/// The metrics that a list of events allows, and the reasons why it doesn't allow the others.
pub struct Metrics {
    /// In the order of their definitions, intermediate steps included.
    present: Vec<Metric>,
    absent: Vec<AbsentMetric>,
    cpu: Cpu,
    cores: Cores,
    /// The indexes of the events that count for whole sockets.
    socket_events: Vec<usize>,
    /// Describes `fp_inefficiency`, which compares a row with the whole and so has no formula.
    fp_inefficiency: Metric,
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

/// The user's metrics by name. They may come from a file, so one that doesn't parse is skipped.
fn user_definitions(meta: &Meta) -> impl Iterator<Item = (&str, Formula<String>)> {
    meta.formulas.iter().filter_map(|text| parse_definition(text).ok())
}

/// Whether a metric is only a step on the way to others, and isn't shown.
fn is_intermediate(name: &str) -> bool {
    name.starts_with('_')
}

impl Metrics {
    /// Binds the built-in metrics and the user's to `events`, which are either the source's
    /// counters or its sampled events.
    pub fn new(meta: &Meta, events: &[Event]) -> Self {
        let cpu = Cpu::of(&meta.labels);
        let mut metrics = Self::for_cores(meta, events, Cores::all(cpu, events));
        if metrics.cores.are_mixed() {
            metrics.add_lacking(Self::for_cores(meta, events, Cores::Performance));
        }
        metrics.doubt_smt(events);
        metrics
    }

    fn for_cores(meta: &Meta, events: &[Event], cores: Cores) -> Self {
        let no_formula = Formula::Number(0.0);
        let mut metrics = Self {
            present: Vec::new(),
            absent: Vec::new(),
            cpu: Cpu::of(&meta.labels),
            cores,
            socket_events: (0..events.len()).filter(|i| events[*i].is_for_sockets()).collect(),
            fp_inefficiency: Metric::new(
                "fp_inefficiency",
                "FP inefficiency",
                Style::Number,
                no_formula,
            ),
        };
        metrics.define_levels(events);
        for definition in definitions::built_in() {
            // A ratio that the source itself holds, as a level, takes the place of the formula.
            if metrics.present.iter().all(|metric| metric.name != definition.name) {
                let bound = metrics.bind_built_in(definition, events);
                let Definition { name, label, style, caveat, .. } = *definition;
                let metric =
                    |formula| Metric { caveat, ..Metric::new(name, label, style, formula) };
                metrics.define(name, bound.map(metric));
            }
        }
        for (name, formula) in user_definitions(meta) {
            let bound = metrics.bind(&formula, events);
            metrics.define(name, bound.map(|bound| Metric::new(name, name, Style::Number, bound)));
        }
        metrics
    }

    /// Takes over the metrics that exist only for the `performance` cores, and marks them so.
    fn add_lacking(&mut self, performance: Self) {
        for mut metric in performance.present {
            if self.lack(&metric.name).is_some() && !is_intermediate(&metric.name) {
                metric.label += " (P-cores)";
                metric.caveat = metric.caveat.or(Some("of the performance cores alone"));
                self.define(&metric.name.clone(), Ok(metric));
            }
        }
        // The user's own metrics stay last.
        let place = |name: &str| definitions::built_in().position(|known| known.name == name);
        self.present.sort_by_key(|metric| place(&metric.name).unwrap_or(usize::MAX));
    }

    /// Marks Skylake's Top-down if the source doesn't tell how much of the core a thread had.
    fn doubt_smt(&mut self, events: &[Event]) {
        let has = |name: &str| find_event(events, name).is_some();
        let tells_share = ["one_thread_active", "thread_any", "thread_p_any"]
            .iter()
            .any(|event| has(&format!("cpu_clk_unhalted.{event}")));
        if self.cpu.smt.is_some() || tells_share || !has("uops_retired.retire_slots") {
            return;
        }
        for metric in &mut self.present {
            if matches!(metric.style, Style::Slots(1 | 2)) {
                metric.caveat = Some(
                    "right only if the core's other hardware thread was idle or off, which this \
                     source doesn't tell",
                );
            }
        }
    }

    /// Defines each level's mean over time. Its readings are the level times their seconds.
    fn define_levels(&mut self, events: &[Event]) {
        for (index, event) in events.iter().enumerate().filter(|(_, event)| event.is_level()) {
            let seconds = Formula::apply(
                Operator::Divide,
                Formula::Leaf(Input::TimeOf(index)),
                Formula::Number(NANOSECONDS_PER_SECOND),
            );
            let mean =
                Formula::apply(Operator::Divide, Formula::Leaf(Input::Event(index)), seconds);
            let name = event.name.to_lowercase();
            self.define(&name, Ok(Metric::new(&name, &event.name, Style::Number, mean)));
        }
    }

    /// Binds the first of a definition's formulas that the events allow.
    fn bind_built_in(
        &self,
        definition: &Definition,
        events: &[Event],
    ) -> Result<Formula<Input>, Lack> {
        let scope = self.scope(events);
        let mut reported = None;
        for text in definition.formulas {
            let formula = formula::parse(text).expect("built-in formulas parse");
            let lack = match scope.bind(&formula) {
                Ok(bound) if !scope.has_same_modes(&bound) => Lack::SameModes,
                // Multiplexed counts cover different times, so a difference can come out negative.
                Ok(bound) if matches!(definition.style, Style::Slots(_)) => {
                    return Ok(bound.clamped(0.0, 1.0));
                }
                Ok(bound) => return Ok(bound),
                Err(lack) => lack,
            };
            // The first reason is reported, unless there is one that a flag can put right.
            if reported.is_none() || lack == Lack::Core {
                reported = Some(lack);
            }
        }
        Err(reported.expect("each metric has a formula"))
    }

    /// Adds a metric as present or as absent, in place of any earlier one of that name.
    fn define(&mut self, name: &str, bound: Result<Metric, Lack>) {
        self.present.retain(|metric| metric.name != name);
        self.absent.retain(|absent| absent.name != name);
        match bound {
            Ok(metric) => self.present.push(metric),
            Err(lack) => self.absent.push(AbsentMetric { name: name.to_owned(), lack }),
        }
    }

    fn scope<'a>(&'a self, events: &'a [Event]) -> Scope<'a> {
        let Self { present, absent, cpu, cores, .. } = self;
        Scope { events, cpu: *cpu, cores, present, absent }
    }

    /// Binds a formula over these metrics and `events`, which must be those that they were made for.
    pub(crate) fn bind(
        &self,
        formula: &Formula<String>,
        events: &[Event],
    ) -> Result<Formula<Input>, Lack> {
        self.scope(events).bind(formula)
    }

    /// Fails if one of the user's metrics finds its events among neither the counted nor the sampled.
    pub fn check_formulas(meta: &Meta) -> Result<()> {
        let counted = Self::new(meta, &meta.counters);
        let sampled = Self::new(meta, &meta.events);
        for (name, _) in user_definitions(meta) {
            if let Some(lack) = counted.lack(name)
                && sampled.lack(name).is_some()
            {
                let counters: Vec<&str> = meta.counters.iter().map(|e| e.name.as_str()).collect();
                bail!(
                    "the metric `{name}` needs `{lack}`, which isn't among: {}; a minus sign needs \
                     spaces around it",
                    counters.join(", ")
                );
            }
        }
        Ok(())
    }

    /// The metrics that the events allow, in the order in which they are shown.
    pub fn known(&self) -> impl Iterator<Item = &Metric> {
        self.present.iter().filter(|metric| !is_intermediate(&metric.name))
    }

    /// The metrics that the events don't allow.
    pub fn absent(&self) -> impl Iterator<Item = &AbsentMetric> {
        self.absent.iter().filter(|absent| !is_intermediate(&absent.name))
    }

    /// What the metric with this name lacks, if it is absent.
    pub fn lack(&self, name: &str) -> Option<&Lack> {
        self.absent.iter().find(|absent| absent.name == name).map(|absent| &absent.lack)
    }

    /// The values for the counts that `count` gives by an event's index, over `duration` nanoseconds.
    pub fn values(&self, count: impl Fn(usize) -> Option<f64>, duration: u64) -> Values<'_> {
        let input = |input: &Input| match *input {
            Input::Event(index) => count(index),
            Input::Duration | Input::TimeOf(_) => Some(duration as f64),
        };
        let values = self.known().filter_map(|m| Some((m, m.formula.value(&input)?)));
        Values { values: values.collect(), coverages: Vec::new() }
    }

    /// The values for each counter's total, or `Option` of one, over `duration` nanoseconds.
    /// `overlaps` are of the same rows: a metric uses only those in which it has all its counters.
    pub fn of_totals<T: Copy + Into<Option<Total>>>(
        &self,
        totals: &[T],
        overlaps: &Overlaps,
        duration: u64,
    ) -> Values<'_> {
        let mut values = Values::default();
        for metric in self.known() {
            let events = metric.events();
            let overlap = overlaps.of(events.iter().copied()).filter(|_| events.len() > 1);
            let share = overlap.as_ref().map_or(1.0, |overlap| overlap.share);
            let total = |index: usize| -> Option<Total> {
                let whole: Total = (*totals.get(index)?).into()?;
                // The readings of sockets belong to no thread, so a selection may have none.
                if whole.is_empty() && self.socket_events.contains(&index) {
                    return None;
                }
                Some(overlap.as_ref().map_or(whole, |overlap| overlap.totals[index]))
            };
            // Scaling to the whole time leaves a ratio as it is, and makes a sum or a rate right.
            let value = metric.formula.value(&|input| match *input {
                Input::Event(index) => Some(total(index)?.value()? / share),
                Input::Duration => Some(duration as f64),
                Input::TimeOf(index) => {
                    Some(total(index)?.time().map_or(duration as f64, |time| time as f64 / share))
                }
            });
            let Some(value) = value.filter(|_| share > 0.0) else { continue };
            values.values.push((metric, value));
            let coverages = events.iter().filter_map(|index| Some(total(*index)?.coverage()));
            let coverage = share * coverages.fold(1.0, f64::min);
            if coverage < 1.0 {
                values.coverages.push((&metric.name, coverage));
            }
        }
        values
    }

    /// The ratios between the sampled `events` in a row of code. `whole` is their cost in all code.
    pub fn of_code(&self, row: &Row, whole: &[Cost], events: &[Event]) -> Values<'_> {
        let costs: &[Cost] = &row.self_cost;
        if costs.iter().all(|cost| cost.samples < MIN_SAMPLES) {
            return Values::default();
        }
        // Code has no elapsed time of its own. With a duration of 0, rates have no value.
        let mut values = self.values(|event| Some(costs[event].weight as f64), 0);

        // Norris's measure: the row's share of cycles, times the share of floating point in its
        // instructions, times its share of stalls.
        let share = |name| self.share_of_whole(name, costs, whole, events);
        if let Some(floating_point) = values.get("fp_instruction_ratio")
            && let Some(cycles) = share("cycles")
            && let Some(stalls) = share("_stalls")
        {
            values.values.push((&self.fp_inefficiency, cycles * floating_point * stalls));
        }
        values
    }

    /// The share of `whole` that `part` has, in the event or metric with this name.
    fn share_of_whole(
        &self,
        name: &str,
        part: &[Cost],
        whole: &[Cost],
        events: &[Event],
    ) -> Option<f64> {
        let formula = self.scope(events).resolve(name).ok()?;
        let value = |costs: &[Cost]| {
            formula.value(&|input| match *input {
                Input::Event(index) => Some(costs[index].weight as f64),
                Input::Duration | Input::TimeOf(_) => None,
            })
        };
        let whole = value(whole).filter(|whole| *whole > 0.0)?;
        Some(value(part)? / whole)
    }
}
