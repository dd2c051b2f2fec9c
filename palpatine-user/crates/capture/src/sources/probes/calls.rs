//! `--calls`: how often some functions are entered.

use anyhow::Result;
use palpatine_common::config::MAX_PROBES;
use palpatine_profile::units::percent;
use palpatine_profile::{CounterId, Event, Reading};

use super::attach::{Site, Uprobes};
use super::find;
use crate::bpf::programs::Program;
use crate::host::sys::Shared;
use crate::pipeline::{Collector, Delivery};
use crate::sources::plan::{MapSize, Plan};
use crate::sources::source::{CommandHook, Source};

const PROGRAM: &str = "on_call";
const MAP: &str = "CALLS";
/// The least nanoseconds that a hit costs the program: a trap into the kernel, and back.
const HIT_COST: f64 = 1000.0;
/// From this share of the run's time on, the probes distort it.
const DISTORTING: f64 = 0.03;

pub fn plan(plan: &mut Plan) -> Result<()> {
    let probes = find::functions(&plan.settings.calls, &plan.settings.target, "--calls")?;
    if probes.is_empty() {
        return Ok(());
    }
    let mut functions = Vec::new();
    for probe in &probes {
        let library = probe.file.file_name().unwrap_or_default().to_string_lossy();
        let counter = plan.registry.add_counted(Event::calls(&probe.name, &library));
        functions.push(Counted { counter, booked: 0 });
    }
    let sites = (0..).zip(probes).map(|(cookie, probe)| Site { probe, cookie }).collect();
    let uprobes = Uprobes { program: PROGRAM, sites, if_refused: None };
    uprobes.note_shared_file(plan);
    plan.needed_by.get_or_insert("--calls");
    plan.map_sizes.push((MAP, MapSize::PerCpu(MAX_PROBES as u32)));
    plan.add_with_bpf(&[Program::Uprobe { name: PROGRAM }], |kernel, opening| {
        let cpus = kernel.possible_cpus;
        let hits = kernel.programs.lock().share(MAP, (cpus * MAX_PROBES) as u32)?;
        let hook = uprobes.attach(&kernel.programs, &opening.settings.target)?;
        Ok(Calls { hook, hits, cpus, functions })
    });
    Ok(())
}

/// A function whose calls are counted.
struct Counted {
    counter: CounterId,
    /// Its calls up to the last batch.
    booked: u64,
}

struct Calls {
    hook: Option<CommandHook>,
    /// For each of the `cpus`, each probe's hits.
    hits: Shared<u64>,
    cpus: usize,
    /// In the order of their probes' cookies.
    functions: Vec<Counted>,
}

impl Source for Calls {
    fn command_hook(&mut self) -> Option<CommandHook> {
        self.hook.take()
    }

    fn end_batch(&mut self, now: u64, is_last: bool, collector: &mut Collector) {
        let mut readings = Vec::new();
        for (probe, function) in self.functions.iter_mut().enumerate() {
            let on_cpu = |cpu: usize| self.hits.read::<u64>(cpu * MAX_PROBES + probe, 0);
            let calls: u64 = (0..self.cpus).map(on_cpu).sum();
            readings.push((function.counter, Reading::exact((calls - function.booked) as f64)));
            function.booked = calls;
        }
        // The last batch comes after the end of the recording's time.
        let time =
            if is_last { collector.batch.origin + collector.batch.accounts.end_ns } else { now };
        collector.deliver(Delivery::Readings { time, thread: None, readings: &readings });

        let hits: u64 = self.functions.iter().map(|function| function.booked).sum();
        let share = HIT_COST * hits as f64 / collector.batch.cpu_time.max(1.0);
        if is_last && share > DISTORTING {
            collector.deliver(Delivery::Warning(format!(
                "the probes of --calls distort this run, taking about {} of its time or more; the \
                 counts are exact, but take times from a run without them",
                percent(share.min(1.0))
            )));
        }
    }
}
