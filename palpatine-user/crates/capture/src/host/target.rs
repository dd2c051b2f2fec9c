//! What to profile.

use std::ffi::OsString;
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, ensure};

use crate::host::cgroup::Cgroup;
use crate::host::{cpus, procfs};

/// The tasks that are measured. Each kind includes the threads and children that they start.
#[derive(Clone)]
pub enum Target {
    /// A program to start, and its arguments.
    Command(Vec<OsString>),
    /// Running processes.
    Processes(Vec<u32>),
    /// Whatever runs in a cgroup or below it.
    Cgroup(Cgroup),
    /// Every process in our PID namespace.
    All,
}

impl Target {
    /// The target of these processes. Refuses ids that aren't processes which this user may read.
    pub fn processes(mut pids: Vec<u32>) -> Result<Self> {
        pids.sort_unstable();
        pids.dedup();
        for pid in &pids {
            check_process(*pid)?;
        }
        Ok(Self::Processes(pids))
    }

    /// The kind of target, as [`Meta::scope`](palpatine_profile::Meta::scope) names it.
    pub fn kind(&self) -> &'static str {
        match self {
            Self::Command(_) => "command",
            Self::Processes(_) => "process",
            Self::Cgroup(_) => "cgroup",
            Self::All => "machine",
        }
    }

    /// The target in a few words. A command's arguments are left out, since they may hold secrets.
    pub fn title(&self) -> String {
        match self {
            Self::Command(words) => {
                let program = words.first().and_then(|program| Path::new(program).file_name());
                program.unwrap_or_default().to_string_lossy().into_owned()
            }
            Self::Processes(pids) => {
                let pids: Vec<String> = pids.iter().map(u32::to_string).collect();
                format!("pid {}", pids.join(","))
            }
            Self::Cgroup(cgroup) => {
                format!("cgroup {}", cgroup.folder.file_name().unwrap_or_default().display())
            }
            Self::All => "all processes".into(),
        }
    }

    /// The processes whose new children belong to the target. For a command that is palpatine
    /// itself. A cgroup or a machine has none, since there ancestry doesn't matter.
    pub(crate) fn roots(&self) -> Vec<u32> {
        match self {
            Self::Command(_) => vec![std::process::id()],
            Self::Processes(pids) => pids.clone(),
            Self::Cgroup(_) | Self::All => Vec::new(),
        }
    }

    /// The target's processes that are running already.
    pub(crate) fn running(&self) -> Vec<u32> {
        match self {
            Self::Command(_) => Vec::new(),
            Self::Processes(pids) => pids.clone(),
            Self::Cgroup(cgroup) => cgroup.processes(),
            Self::All => procfs::processes().collect(),
        }
    }

    /// The live processes of a command or of `-p`, from `/proc`, when it has been followed for the
    /// time `since_start`. `known` are some of them, such as those that have lost their parents.
    pub(crate) fn family(&self, known: &[u32], since_start: Duration) -> Vec<u32> {
        let mut family = [&self.roots(), known].concat();
        family.sort_unstable();
        family.dedup();
        // The children that a running process had before the start aren't part of the target.
        let is_recent = |pid| {
            let age = procfs::folder(pid).and_then(|folder| procfs::age(&folder));
            matches!(self, Self::Command(_)) || age.is_some_and(|age| age <= since_start)
        };
        let mut next = 0;
        while let Some(parent) = family.get(next) {
            for child in procfs::children(*parent) {
                if !family.contains(&child) && is_recent(child) {
                    family.push(child);
                }
            }
            next += 1;
        }
        family.retain(|pid| *pid != std::process::id());
        family
    }

    /// The online CPUs that the target can run on: those of its cpuset, or all if that is unknown.
    pub(crate) fn cpus(&self) -> Result<Vec<usize>> {
        let online = cpus::online()?;
        let cpuset = self.cpuset(&online).unwrap_or_default();
        let usable: Vec<usize> =
            online.iter().copied().filter(|cpu| cpuset.contains(cpu)).collect();
        Ok(if usable.is_empty() { online } else { usable })
    }

    /// The CPUs of the target's cpusets, perhaps with repeats. `None` unless all sets are known.
    fn cpuset(&self, online: &[usize]) -> Option<Vec<usize>> {
        match self {
            Self::Command(_) => cpus::own_cpuset(online),
            Self::Processes(pids) => {
                let mut union = Vec::new();
                for pid in pids {
                    union.extend(Cgroup::of(*pid)?.cpus()?);
                }
                Some(union)
            }
            Self::Cgroup(cgroup) => cgroup.cpus(),
            Self::All => None,
        }
    }
}

/// Fails, with a remedy, unless `pid` is a live process whose mappings this user may read.
fn check_process(pid: u32) -> Result<()> {
    let threads = procfs::threads(pid);
    let live_thread = threads.iter().find(|task| task.alive).with_context(|| {
        format!("there is no running process {pid} in this PID namespace; check with `ps -p {pid}`")
    })?;
    // `/proc` answers for a thread's id too, and then lists the threads of its whole process.
    if let Some(main) = threads.iter().find(|task| procfs::is_main_thread(&task.folder)) {
        let process = main.tid;
        ensure!(
            process == pid,
            "{pid} is a thread of process {process}; \
             use `-p {process}`, and `--where tid={pid}` to read it"
        );
    }
    procfs::regions(&live_thread.folder).with_context(|| {
        format!("can't read the mappings of process {pid}; run as its user, or with sudo")
    })?;
    Ok(())
}
