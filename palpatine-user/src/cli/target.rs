//! The arguments that say what to profile, and as which user.

use std::ffi::OsString;
use std::path::PathBuf;

use anyhow::{Error, Result};
use palpatine_capture::{Cgroup, Supervisor, Target, exit_like, is_shortage};
use palpatine_objects::privileges::INVOKER;

// What to measure. A doc comment here would become the help text of each command that uses it.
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
    /// The chosen target, once it is known to exist. Where a command makes the choice optional, no
    /// choice means every process.
    pub fn resolve(&self) -> Result<Target> {
        if let Some(cgroup) = &self.cgroup {
            Ok(Target::Cgroup(Cgroup::find(cgroup)?))
        } else if self.all {
            Ok(Target::All)
        } else if !self.command.is_empty() {
            Ok(Target::Command(self.command.clone()))
        } else if !self.pids.is_empty() {
            Target::processes(self.pids.clone())
        } else {
            Ok(Target::All)
        }
    }
}

/// Returns the `error` that has kept a measurement from starting, unless that is a lack of memory or
/// descriptors and the target is a command. A job mustn't fail for its profiler's sake, so this then
/// runs the command unmeasured, and exits as it does.
pub fn run_all_the_same(target: &Target, supervisor: &mut Supervisor, error: Error) -> Result<()> {
    let Target::Command(words) = target else { return Err(error) };
    if !is_shortage(&error) {
        return Err(error);
    }
    log::warn!("the command runs, but nothing is measured: {error:#}");
    supervisor.environment.clear();
    supervisor.start(words, None)?;
    supervisor.wait()?.map_or(Ok(()), |status| exit_like(status))
}

// Whom to run a command as.
#[derive(clap::Args)]
pub struct UserArgs {
    /// Under sudo, run the command as root and not as the user who called sudo
    #[arg(long)]
    as_root: bool,
}

impl UserArgs {
    /// A supervisor that starts commands as the chosen user. Like [`Supervisor::new`], this must
    /// come before any thread is started.
    pub fn supervisor(&self) -> Result<Supervisor> {
        let mut supervisor = Supervisor::new()?;
        if !self.as_root {
            supervisor.invoker = INVOKER.as_ref();
        }
        Ok(supervisor)
    }
}
