//! Resolves the names in a formula to a source's events.

use std::collections::BTreeMap;

use palpatine_profile::pmu::Cpu;
use palpatine_profile::{Event, canonical_event};

use super::hybrid::Cores;
use super::metric::{AbsentMetric, Input, Lack, Metric};
use crate::formula::{Formula, Operator};

/// The name of the elapsed nanoseconds in a formula, as in `perf stat`.
const DURATION: &str = "duration_time";

/// Everything that a name in a formula can refer to.
pub(super) struct Scope<'a> {
    pub events: &'a [Event],
    /// It gives constants, and the meaning of raw event codes.
    pub cpu: Cpu,
    pub cores: &'a Cores,
    /// The metrics that have been defined so far.
    pub present: &'a [Metric],
    /// The metrics that couldn't be. A formula that names one lacks what that one lacks.
    pub absent: &'a [AbsentMetric],
}

impl Scope<'_> {
    /// Replaces every name, or fails with what the first unknown one lacks.
    ///
    /// A name that ends in `?` is optional and counts as 0 if it is unknown. At least one optional
    /// name must be known, or else a sum of missing events would pass for 0.
    pub fn bind(&self, formula: &Formula<String>) -> Result<Formula<Input>, Lack> {
        let mut first_optional_lack = None;
        let mut has_optional = false;
        let bound = formula.bind(&mut |name: &String| {
            let Some(optional) = name.strip_suffix('?') else { return self.resolve(name) };
            match self.resolve(optional) {
                Ok(resolved) => {
                    has_optional = true;
                    Ok(resolved)
                }
                Err(lack) => {
                    first_optional_lack.get_or_insert(lack);
                    Ok(Formula::Number(0.0))
                }
            }
        })?;
        match first_optional_lack {
            Some(lack) if !has_optional => Err(lack),
            _ => Ok(bound),
        }
    }

    /// What one name stands for: an event, an earlier metric, the duration or a constant of the
    /// core, in that order.
    pub fn resolve(&self, name: &str) -> Result<Formula<Input>, Lack> {
        if let Some(event) = self.event(name) {
            return Ok(event);
        }
        if let Some(metric) = self.present.iter().find(|m| m.name.eq_ignore_ascii_case(name)) {
            return Ok(metric.formula.clone());
        }
        if name == DURATION {
            return Ok(Formula::Leaf(Input::Duration));
        }
        match self.cpu.constant(name) {
            Some(constant) => Ok(Formula::Number(constant)),
            None => Err(self.lack(name)),
        }
    }

    /// The count of the event that `name` means. One that is spelled just so is taken as it is,
    /// unless it covers the wrong cores.
    fn event(&self, name: &str) -> Option<Formula<Input>> {
        if let Some(index) = self.events.iter().position(|e| e.name.eq_ignore_ascii_case(name))
            && (name.contains('/') || self.cores.is_all())
        {
            return self.count(index);
        }
        let canonical = canonical_event(name);
        let sum = self.cores.sum(|kind| self.on_kind(&canonical, kind));
        sum.or_else(|| self.count(self.raw_event(name)?))
    }

    /// The count of an event on one kind of core, or without a `kind` on all. A count of all modes
    /// is preferred, and then the sum of the user's and the kernel's counts.
    fn on_kind(&self, canonical: &str, kind: Option<&str>) -> Option<Formula<Input>> {
        let matches =
            |event: &Event| event.core_kind() == kind && canonical_event(&event.name) == canonical;
        let in_mode =
            |mode| self.events.iter().position(|event| event.mode() == mode && matches(event));
        if let Some(all_modes) = in_mode(None) {
            return self.count(all_modes);
        }
        match (in_mode(Some('u')), in_mode(Some('k'))) {
            (Some(user), Some(kernel)) => {
                Some(Formula::apply(Operator::Add, self.count(user)?, self.count(kernel)?))
            }
            (user, kernel) => self.count(user.or(kernel)?),
        }
    }

    /// A level is no count. It is found as the metric that averages it.
    fn count(&self, index: usize) -> Option<Formula<Input>> {
        (!self.events[index].is_level()).then_some(Formula::Leaf(Input::Event(index)))
    }

    /// The index of an event that was given by its code, as in `r01c2`, if the core calls it `name`.
    fn raw_event(&self, name: &str) -> Option<usize> {
        let config = self.cpu.core?.event_config(name)?;
        self.events.iter().position(|event| {
            let code = event.name.strip_prefix('r');
            code.is_some_and(|code| u64::from_str_radix(code, 16) == Ok(config))
        })
    }

    /// Why `name` can't be resolved.
    fn lack(&self, name: &str) -> Lack {
        if let Some(absent) = self.absent.iter().find(|absent| absent.name == name) {
            return absent.lack.clone();
        }
        // An unknown name with an underscore is a constant of the core. Naming the core helps only
        // if there are counts of slots, which are what the constants are for.
        let counts_slots = || self.events.iter().any(|e| e.name.to_lowercase().contains("_slot"));
        if name.starts_with('_') && self.cpu.core.is_none() && counts_slots() {
            Lack::Core
        } else {
            Lack::Event(name.to_owned())
        }
    }

    /// Whether all counts in a formula cover the same modes. A ratio of, say, the user's
    /// instructions to all cycles would mean nothing. Clocks are exempt.
    pub fn has_same_modes(&self, formula: &Formula<Input>) -> bool {
        #[derive(Default, PartialEq)]
        struct Modes {
            user: bool,
            kernel: bool,
        }

        // `cycles:u + cycles:k` covers both modes, so they are gathered by the canonical name.
        let mut covered: BTreeMap<String, Modes> = BTreeMap::new();
        formula.visit_leaves(&mut |input| {
            let Input::Event(index) = *input else { return };
            let event = &self.events[index];
            if !event.is_time() {
                let modes = covered.entry(canonical_event(&event.name)).or_default();
                modes.user |= event.mode() != Some('k');
                modes.kernel |= event.mode() != Some('u');
            }
        });
        let first = covered.values().next();
        covered.values().all(|modes| Some(modes) == first)
    }
}
