//! Chooses between recording with BPF and without, and opens the sources.

use std::fs::File;
use std::sync::Arc;

use anyhow::{Context, Result, anyhow};
use nix::sys::resource::{Resource, getrlimit};
use tokio::sync::Notify;

use super::counters;
use super::coverage::{self, Coverage};
use crate::bpf;
use crate::events::perf;
use crate::events::ring_budget::RingBudget;
use crate::events::spec::EventSpec;
use crate::host::permissions;
use crate::host::target::Target;
use crate::settings::{Settings, Unwind};
use crate::sources::{self, Loaded, Plan, Sources};

/// The bounds of the descriptors that the events leave for starting the command, for the
/// collector's own loop, and for the target's binaries.
const SPARE_DESCRIPTORS: std::ops::RangeInclusive<u64> = 16..=64;

pub enum Mode {
    WithBpf {
        /// The CPUs that samplers can move to.
        buffered_cpus: Vec<usize>,
    },
    WithoutBpf {
        /// `None` if every CPU that the target may run on has rings.
        coverage: Option<Box<Coverage>>,
    },
}

/// Opens the sources of the best mode that works, and adds to `notes` what the recording will lack.
pub fn open(
    settings: &mut Settings,
    wake: &Arc<Notify>,
    notes: &mut Vec<String>,
) -> Result<(Mode, Sources)> {
    let _spare = hold_spare_descriptors()?;
    let perf_counters = counters::choose(settings, notes)?;
    // It is planned in any case, since that finds the flags which can't do without it.
    let mut plan = sources::plan_with_bpf(settings, &perf_counters)?;
    if let Some(file) = &plan.shared_file {
        let file = file.display();
        notes.push(format!(
            "other processes use {file}, so it has no probes in the target's children"
        ));
    }
    let needing_flag = flag_that_needs_bpf(&plan);
    let mut notes_with_bpf = std::mem::take(&mut plan.notes);
    let mut notes_without_bpf = std::mem::take(&mut plan.notes_without_bpf);
    let obstacle = match load(&mut plan) {
        Ok(loaded) => {
            let mode = Mode::WithBpf { buffered_cpus: loaded.buffered_cpus.clone() };
            match loaded.open(plan, wake) {
                Ok(sources) => {
                    notes.append(&mut notes_with_bpf);
                    return Ok((mode, sources));
                }
                // With BPF, every CPU of the cpuset needs descriptors and rings.
                Err(error) if perf::is_shortage(&error) && needing_flag.is_none() => {
                    Obstacle::from(error)
                }
                Err(error) => return Err(error),
            }
        }
        Err(obstacle) => {
            drop(plan);
            obstacle
        }
    };
    if let Some(flag) = needing_flag {
        return Err(obstacle.refuse(flag));
    }

    notes.append(&mut notes_without_bpf);
    let opened = open_without_bpf(settings, &perf_counters, wake, notes)?;
    let blind = if perf::may_observe_kernel() { "" } else { ", time in the kernel is not sampled" };
    notes.push(format!(
        "recording without BPF ({}): stacks end at 64 KB, counters are not split by thread{blind}",
        obstacle.reason
    ));
    Ok(opened)
}

fn hold_spare_descriptors() -> Result<Vec<File>> {
    let (limit, _) = getrlimit(Resource::RLIMIT_NOFILE)?;
    let count = (limit / 4).clamp(*SPARE_DESCRIPTORS.start(), *SPARE_DESCRIPTORS.end());
    // As many again are needed for a moment, to look at the machine.
    let held: std::io::Result<Vec<File>> = (0..count + 4).map(|_| File::open("/")).collect();
    let mut held = held.context("there are too few file descriptors; raise `ulimit -n`")?;
    held.truncate(count as usize);
    Ok(held)
}

/// Opens the sources with rings on as many CPUs as the locked memory and the descriptors allow.
fn open_without_bpf(
    settings: &Settings,
    perf_counters: &[EventSpec],
    wake: &Arc<Notify>,
    notes: &mut Vec<String>,
) -> Result<(Mode, Sources)> {
    let cpuset = settings.target.cpus()?;
    let mut most = RingBudget::own().most_cpus().max(1);
    let mut remedy = "bind it to fewer CPUs, or raise `ulimit -l`";
    loop {
        let cpus = coverage::first_cpus(&settings.target, &cpuset, most);
        let mut plan = sources::plan_without_bpf(settings, perf_counters)?;
        let mut plan_notes = std::mem::take(&mut plan.notes);
        let opened = sources::open_without_bpf(plan, &cpus, wake).and_then(|sources| {
            let follow = || {
                Coverage::open(cpus.clone(), cpuset.clone(), most, &settings.target).map(Box::new)
            };
            Ok(((cpus.len() < cpuset.len()).then(follow).transpose()?, sources))
        });
        match opened {
            Ok((coverage, sources)) => {
                notes.append(&mut plan_notes);
                if coverage.as_ref().is_some_and(|coverage| coverage.is_short()) {
                    notes.push(format!(
                        "there is room for perf's rings on only {most} of the target's CPUs, so they \
                         follow it, and miss a moment after each move; {remedy}"
                    ));
                }
                return Ok((Mode::WithoutBpf { coverage }, sources));
            }
            Err(error) if perf::is_shortage(&error) && cpus.len() > 1 => {
                log::debug!("trying again with fewer than {} CPUs: {error:#}", cpus.len());
                most = cpus.len() / 2;
                if perf::errno(&error) == Some(libc::EMFILE) {
                    remedy = "bind it to fewer CPUs, or raise `ulimit -n`";
                }
            }
            Err(error) => return Err(error),
        }
    }
}

fn load(plan: &mut Plan) -> Result<Loaded, Obstacle> {
    let reason = match plan.settings.unwind {
        Unwind::User => Some("--unwind user".to_owned()),
        Unwind::AmongRanks => bpf::obstacle().or(Some(
            "so many ranks' samplers would interrupt each other; `--unwind kernel` insists".into(),
        )),
        _ => bpf::obstacle(),
    };
    if let Some(reason) = reason {
        return Err(Obstacle { reason, shortage: None });
    }
    Ok(Loaded::new(plan)?)
}

/// Has the kernel verify the programs of a plain recording with one counter, and drops them again.
pub fn try_bpf() -> Result<()> {
    let settings = Settings::plain(Target::Command(Vec::new()))?;
    let counters = [EventSpec::parse("cycles")?];
    Loaded::new(&mut sources::plan_with_bpf(&settings, &counters)?).map(drop)
}

/// Why BPF isn't used.
struct Obstacle {
    reason: String,
    /// The error, if it was for want of memory or descriptors.
    shortage: Option<anyhow::Error>,
}

impl From<anyhow::Error> for Obstacle {
    fn from(error: anyhow::Error) -> Self {
        log::debug!("{error:#}");
        let reason = match perf::errno(&error) {
            Some(libc::EMFILE) => "it needs more file descriptors; raise `ulimit -n`".into(),
            _ => bpf::brief(&error),
        };
        Self { reason, shortage: Some(error).filter(perf::is_shortage) }
    }
}

impl Obstacle {
    /// The error for a flag that can't do without BPF.
    fn refuse(self, flag: &str) -> anyhow::Error {
        if let Some(error) = self.shortage {
            let is_descriptors = perf::errno(&error) == Some(libc::EMFILE);
            let remedy = if is_descriptors { "raise `ulimit -n`" } else { "give it more memory" };
            return error.context(format!("{flag} needs BPF, which has no room here ({remedy})"));
        }
        let remedy = if permissions::may_use_bpf() {
            "`palpatine doctor` has details".into()
        } else {
            format!("use sudo, or run `{}`", permissions::setcap_line())
        };
        anyhow!("{flag} needs BPF ({}); {remedy}", self.reason)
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
