//! The arguments that say what to profile and where to put it.

use std::ffi::OsString;
use std::os::unix::ffi::OsStringExt;
use std::path::{Path, PathBuf};

use anyhow::{Result, bail};

use crate::capture::{Cgroup, Target};

#[derive(clap::Args)]
#[group(id = "target", required = true, multiple = false)]
#[command(next_help_heading = "Target (choose one)")]
pub struct TargetArgs {
    /// Running processes, with the children that they start
    #[arg(short, long = "pid", value_name = "PID[,PID]", value_delimiter = ',')]
    pids: Vec<u32>,
    /// A version 2 cgroup, by its folder or its path below the mount
    #[arg(short = 'G', long)]
    cgroup: Option<PathBuf>,
    /// Every process in this PID namespace
    #[arg(short, long, alias = "all-cpus")]
    all: bool,
    /// A command to run, with its threads and children
    #[arg(trailing_var_arg = true)]
    command: Vec<OsString>,
}

impl TargetArgs {
    pub fn resolve(&self) -> Result<Target> {
        match &self.cgroup {
            Some(cgroup) => Ok(Target::Cgroup(Cgroup::find(cgroup)?)),
            None if self.all || self.command.is_empty() && self.pids.is_empty() => Ok(Target::All),
            None if self.command.is_empty() => Target::processes(self.pids.clone()),
            None => Ok(Target::Command(self.command.clone())),
        }
    }
}

const JOB: [&str; 4] = ["SLURM_JOB_ID", "PBS_JOBID", "LSB_JOBID", "FLUX_JOB_ID"];
/// The launcher's own variable comes before the batch system's, which `mpirun` may pass on unchanged.
const RANK: [&str; 6] = [
    "OMPI_COMM_WORLD_RANK",
    "PMIX_RANK",
    "PMI_RANK",
    "PALS_RANKID",
    "FLUX_TASK_RANK",
    "SLURM_PROCID",
];

/// Expands `%h`, `%p`, `%j`, `%r` and `%%`. Outside a job, the job and the rank are 0.
pub fn expand(pattern: &Path) -> Result<PathBuf> {
    let first_set = |names: &[&str]| {
        names.iter().find_map(|name| std::env::var(name).ok()).unwrap_or("0".into())
    };
    let mut path = Vec::new();
    let mut bytes = pattern.as_os_str().as_encoded_bytes().iter();
    while let Some(byte) = bytes.next() {
        if *byte != b'%' {
            path.push(*byte);
            continue;
        }
        let value = match bytes.next() {
            Some(b'h') => nix::unistd::gethostname()?.to_string_lossy().into_owned(),
            Some(b'p') => std::process::id().to_string(),
            Some(b'j') => first_set(&JOB),
            Some(b'r') => first_set(&RANK),
            Some(b'%') => "%".into(),
            _ => bail!(
                "-o {} has an unknown placeholder; use %h, %p, %j, %r, or %% for a %",
                pattern.display()
            ),
        };
        path.extend(value.replace('/', "_").bytes());
    }
    Ok(OsString::from_vec(path).into())
}
