//! The arguments that say what to profile and where to put it.

use std::ffi::OsString;
use std::os::unix::ffi::OsStringExt;
use std::path::{Path, PathBuf};

use anyhow::{Result, bail};
use palpatine_capture::{Cgroup, Supervisor, Target, own_job};
use palpatine_objects::privileges::INVOKER;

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

#[derive(clap::Args)]
pub struct UserArgs {
    /// Under sudo, run the command as root and not as the user who called sudo
    #[arg(long)]
    as_root: bool,
}

impl UserArgs {
    pub fn supervisor(&self) -> Result<Supervisor> {
        let mut supervisor = Supervisor::new()?;
        supervisor.invoker = INVOKER.as_ref().filter(|_| !self.as_root);
        Ok(supervisor)
    }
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

/// Expands `%h`, `%p`, `%j`, `%r` and `%%`. Outside a job, the job and the rank are 0.
pub fn expand(pattern: &Path) -> Result<PathBuf> {
    let job = own_job();
    let label = |name: &str| job.get(name).cloned().unwrap_or("0".into());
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
            Some(b'j') => label("job"),
            Some(b'r') => label("rank"),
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
