//! What to profile.

use std::ffi::OsString;
use std::path::Path;

use anyhow::{Context, Result, ensure};

use crate::host::cgroup::Cgroup;
use crate::host::cpus;
use crate::host::procfs;
use crate::process::processes::Scope;

pub enum Target {
    /// A program and its arguments.
    Command(Vec<OsString>),
    Processes(Vec<u32>),
    Cgroup(Cgroup),
    All,
}

impl Target {
    /// Refuses ids that aren't processes which this user may read.
    pub fn processes(mut pids: Vec<u32>) -> Result<Self> {
        pids.sort_unstable();
        pids.dedup();
        for pid in &pids {
            let tasks = procfs::threads(*pid);
            let alive = tasks.iter().find(|task| task.alive);
            let alive = alive.with_context(|| format!("there is no running process {pid} in this PID namespace; check with `ps -p {pid}`"))?;
            if let Some(main) = tasks.iter().find(|task| procfs::is_main_thread(&task.folder)) {
                ensure!(
                    main.tid == *pid,
                    "{pid} is a thread of process {0}; use `-p {0}`, and `--where tid={pid}` to read it",
                    main.tid
                );
            }
            procfs::regions(&alive.folder).with_context(|| {
                format!("can't read the mappings of process {pid}; run as its user, or with sudo")
            })?;
        }
        Ok(Self::Processes(pids))
    }

    /// The recording's [`Meta::scope`](palpatine_profile::Meta::scope) and its name for the target.
    pub fn describe(&self) -> (&'static str, String) {
        match self {
            Self::Command(words) => {
                let program = words.first().and_then(|program| Path::new(program).file_name());
                ("command", program.unwrap_or_default().to_string_lossy().into_owned())
            }
            Self::Processes(pids) => (
                "process",
                format!("pid {}", pids.iter().map(u32::to_string).collect::<Vec<_>>().join(",")),
            ),
            Self::Cgroup(cgroup) => (
                "cgroup",
                format!("cgroup {}", cgroup.folder.file_name().unwrap_or_default().display()),
            ),
            Self::All => ("machine", "all processes".into()),
        }
    }

    pub(crate) fn scope(&self) -> Scope {
        match self {
            Self::Command(_) => Scope::Command,
            Self::Processes(_) => Scope::Tree,
            Self::Cgroup(cgroup) => Scope::Cgroup(cgroup.clone()),
            Self::All => Scope::All,
        }
    }

    /// The processes that it grows from.
    pub(crate) fn roots(&self) -> Vec<u32> {
        match self {
            Self::Command(_) => vec![std::process::id()],
            Self::Processes(pids) => pids.clone(),
            Self::Cgroup(_) | Self::All => Vec::new(),
        }
    }

    /// Its processes that are running already.
    pub(crate) fn running(&self) -> Vec<u32> {
        match self {
            Self::Command(_) => Vec::new(),
            Self::Processes(pids) => pids.clone(),
            Self::Cgroup(cgroup) => cgroup.processes(),
            Self::All => procfs::processes().collect(),
        }
    }

    /// The online CPUs of its cpuset.
    pub(crate) fn cpus(&self) -> Result<Vec<usize>> {
        let online = cpus::online()?;
        let allowed = match self {
            Self::Command(_) => cpus::own_cpuset(&online),
            Self::Processes(pids) => pids
                .iter()
                .map(|pid| Cgroup::of(*pid)?.cpus())
                .collect::<Option<Vec<_>>>()
                .map(|sets| sets.concat()),
            Self::Cgroup(cgroup) => cgroup.cpus(),
            Self::All => None,
        };
        let usable: Vec<usize> = online
            .iter()
            .copied()
            .filter(|cpu| allowed.as_ref().is_some_and(|set| set.contains(cpu)))
            .collect();
        Ok(if usable.is_empty() { online } else { usable })
    }
}
