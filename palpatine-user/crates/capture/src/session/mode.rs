//! Chooses between recording with BPF and without, and opens the sources.

use std::sync::Arc;

use anyhow::{Result, bail};
use tokio::sync::Notify;

use crate::bpf;
use crate::events::perf;
use crate::events::registry::TaskCounters;
use crate::events::spec::EventSpec;
use crate::host::permissions;
use crate::host::target::Target;
use crate::settings::{Settings, Unwind};
use crate::sources::{self, Loaded, Plan, Sources};

/// The counters that a recording has by default where there is a PMU.
const HARDWARE_COUNTERS: &str = "{cycles,instructions},branch-misses";
/// Those of an agent. Each estimated counter interrupts as often as a sampler, so it has fewer.
const ESTIMATED_COUNTERS: &str = "cycles,instructions";

pub enum Mode {
    WithBpf {
        /// The CPUs that samplers can move to.
        buffered_cpus: Vec<usize>,
    },
    WithoutBpf,
}

/// Why BPF isn't used.
struct Obstacle {
    reason: String,
    is_out_of_descriptors: bool,
}

/// Opens the sources of the best mode that works, and adds to `notes` what the recording will lack.
pub fn open(
    settings: &Settings,
    wake: &Arc<Notify>,
    notes: &mut Vec<String>,
) -> Result<(Mode, Sources)> {
    let perf_counters = perf_counters(settings, notes)?;
    // It is planned in any case, since that finds the flags which can't do without it.
    let mut plan = sources::plan_with_bpf(settings, &perf_counters)?;
    if let Some(file) = &plan.shared_file {
        let file = file.display();
        notes.push(format!(
            "other processes use {file}, so it has no probes in the target's children"
        ));
    }
    let obstacle = match load(&mut plan) {
        Ok(loaded) => {
            let mode = Mode::WithBpf { buffered_cpus: loaded.buffered_cpus.clone() };
            return Ok((mode, loaded.open(plan, wake)?));
        }
        Err(obstacle) => obstacle,
    };
    if let Some(flag) = flag_that_needs_bpf(&plan) {
        bail!("{flag} needs BPF ({}); {}", obstacle.reason, obstacle.remedy());
    }

    notes.append(&mut plan.notes_without_bpf);
    let sources =
        sources::open_without_bpf(sources::plan_without_bpf(settings, &perf_counters)?, wake)?;
    let blind = if perf::may_observe_kernel() { "" } else { ", time in the kernel is not sampled" };
    notes.push(format!(
        "recording without BPF ({}): stacks end at 64 KB, counters are not split by thread{blind}",
        obstacle.reason
    ));
    Ok((Mode::WithoutBpf, sources))
}

fn load(plan: &mut Plan) -> Result<Loaded, Obstacle> {
    let is_declined = plan.settings.unwind == Unwind::User;
    let reason = if is_declined { Some("--unwind user".to_owned()) } else { bpf::obstacle() };
    if let Some(reason) = reason {
        return Err(Obstacle { reason, is_out_of_descriptors: false });
    }
    Loaded::new(plan).map_err(|error| {
        log::debug!("{error:#}");
        let is_out_of_descriptors = perf::errno(&error) == Some(libc::EMFILE);
        Obstacle { reason: bpf::brief(&error), is_out_of_descriptors }
    })
}

/// Has the kernel verify the programs of a plain recording with one counter, and drops them again.
pub fn try_bpf() -> Result<()> {
    let settings = Settings::plain(Target::Command(Vec::new()))?;
    let counters = [EventSpec::parse("cycles")?];
    Loaded::new(&mut sources::plan_with_bpf(&settings, &counters)?).map(drop)
}

impl Obstacle {
    fn remedy(&self) -> String {
        if self.is_out_of_descriptors {
            "raise `ulimit -n`".into()
        } else if permissions::may_use_bpf() {
            "`palpatine doctor` has details".into()
        } else {
            format!("use sudo, or run `{}`", permissions::setcap_line())
        }
    }
}

/// What the user asked for that has no counterpart without BPF.
fn flag_that_needs_bpf(plan: &Plan) -> Option<&'static str> {
    let settings = plan.settings;
    if settings.window.is_some() {
        return Some("the agent");
    }
    match settings.target {
        Target::Cgroup(_) => Some("-G"),
        Target::All => Some("-a"),
        Target::Command(_) | Target::Processes(_) => {
            plan.needed_by.or((settings.unwind == Unwind::Kernel).then_some("--unwind kernel"))
        }
    }
}

/// The events to count through perf: those asked for and the default ones, each once, and without
/// those that the kernel keeps for each task.
fn perf_counters(settings: &Settings, notes: &mut Vec<String>) -> Result<Vec<EventSpec>> {
    let mut defaults = Vec::new();
    if settings.hardware_counters {
        let list = if settings.estimates_counters { ESTIMATED_COUNTERS } else { HARDWARE_COUNTERS };
        defaults = EventSpec::parse_list(list)?;
        defaults.retain(perf::can_count);
        if defaults.is_empty() {
            notes.push(
                "no hardware PMU here, so cycles, instructions and branch-misses are not counted"
                    .into(),
            );
        }
    }
    let task_counters = EventSpec::parse_list(&TaskCounters::NAMES.join(","))?;
    let mut counters: Vec<EventSpec> = Vec::new();
    for event in settings.counters.iter().chain(&defaults) {
        if !task_counters.iter().chain(&counters).any(|known| known.same_as(event)) {
            counters.push(event.clone());
        }
    }
    Ok(counters)
}
