//! Opens the perf counters that the kernel programs split between threads.

use std::os::fd::OwnedFd;

use anyhow::{Context, Result, ensure};
use perf_event::Counter;

use super::load::Programs;
use crate::Settings;
use crate::events::hybrid;
use crate::events::perf::{self, Rate};
use crate::events::spec::{self, EventSpec};
use crate::host::sys;

/// A counter's event on each CPU.
type OpenCounter = Vec<(usize, Counter)>;

/// They only have to stay open.
#[derive(Default)]
pub struct Counters {
    _exact: Vec<OpenCounter>,
    _estimated: Vec<(Counter, OwnedFd)>,
}

impl Counters {
    pub fn open(
        programs: &mut Programs,
        counters: &[EventSpec],
        cpus: &[usize],
        settings: &Settings,
    ) -> Result<Self> {
        Ok(if settings.estimates_counters && !counters.is_empty() {
            Self {
                _estimated: estimated(programs, counters, cpus, settings.frequency)?,
                ..Self::default()
            }
        } else {
            Self { _exact: exact(programs, counters, cpus)?, ..Self::default() }
        })
    }
}

/// Makes each counter overflow into a program, on each CPU.
fn estimated(
    programs: &mut Programs,
    counters: &[EventSpec],
    cpus: &[usize],
    frequency: u64,
) -> Result<Vec<(Counter, OwnedFd)>> {
    let (program, mut open) = (programs.estimator()?, Vec::new());
    for (index, event) in counters.iter().enumerate() {
        ensure!(
            !event.is_tracepoint(),
            "the tracepoint `{}` can only be counted with --exact-counters",
            event.name
        );
        let mut builder = perf::sampler(event, Rate::of(event, frequency), true);
        for cpu in cpus {
            if hybrid::KINDS.aim(builder.any_pid().one_cpu(*cpu).enabled(true), *cpu) {
                let what =
                    format!("count `{}` by its overflows (try --exact-counters)", event.name);
                let counter =
                    builder.build().map_err(|error| perf::explain(error, &what, Some(event)))?;
                let link = sys::attach(program, &counter, index as u64).context(what)?;
                open.push((counter, link));
            }
        }
    }
    Ok(open)
}

/// Opens each counter on each CPU, in its group, and hands it to the programs.
fn exact(
    programs: &mut Programs,
    counters: &[EventSpec],
    cpus: &[usize],
) -> Result<Vec<OpenCounter>> {
    let mut open: Vec<OpenCounter> = Vec::new();
    for group in spec::groups(counters) {
        let first = open.len();
        for event in group {
            let (mut builder, mut own) = (perf::counter(event, true), Vec::new());
            for cpu in cpus {
                if hybrid::KINDS.aim(builder.any_pid().one_cpu(*cpu).enabled(true), *cpu) {
                    let leader = open
                        .get_mut(first)
                        .and_then(|leader| leader.iter_mut().find(|on| on.0 == *cpu));
                    let opened = leader.map_or_else(
                        || builder.build(),
                        |leader| builder.build_with_group(&mut leader.1),
                    );
                    own.push((
                        *cpu,
                        opened.map_err(|error| {
                            perf::explain_member(error, event, open.len() > first)
                        })?,
                    ));
                }
            }
            programs
                .set_events(
                    &format!("COUNTER_{}", open.len()),
                    own.iter().map(|(cpu, event)| (*cpu, event)),
                )
                .with_context(|| format!("BPF can't read `{}`; try --unwind user", event.name))?;
            open.push(own);
        }
    }
    Ok(open)
}
