//! The places where an inherited event is opened so as to cover a target.

use anyhow::Result;
use perf_event::Builder;

use crate::events::perf;
use crate::host::procfs;
use crate::host::target::Target;

/// The task at the top of the tree that an inherited event observes.
#[derive(Clone, Copy)]
pub enum TreeRoot {
    /// A running thread, from now on.
    Thread(u32),
    /// The commands that the calling thread starts, each from its `exec` on. The event stays
    /// disabled in palpatine itself, which never calls `exec`.
    Command,
}

impl TreeRoot {
    /// The calling thread.
    pub fn own_thread() -> Self {
        Self::Thread(nix::unistd::gettid().as_raw() as u32)
    }

    /// Makes an event observe this task, and the threads and children that it starts.
    pub fn follow(self, mut builder: Builder<'static>) -> Builder<'static> {
        match self {
            Self::Thread(tid) => builder.observe_pid(tid as i32).enabled(true),
            Self::Command => builder.enable_on_exec(true),
        };
        builder.inherit(true);
        builder
    }
}

/// All the trees of a target.
pub enum Trees {
    /// A command that has yet to start.
    Command,
    /// The calling thread.
    OwnThread,
    /// Each thread of these processes.
    Running(Vec<u32>),
    /// These threads, as far as they are still there and may be observed.
    Threads(Vec<u32>),
}

impl Trees {
    /// Those of a target whose measurement is about to begin.
    pub fn of(target: &Target) -> Self {
        match target {
            Target::Command(_) => Self::Command,
            _ => Self::Running(target.running()),
        }
    }

    /// Calls `attach` for each root. Its failure for a thread that has just ended is ignored.
    pub fn for_each(&self, mut attach: impl FnMut(TreeRoot) -> Result<()>) -> Result<()> {
        let pids = match self {
            Self::Command => return attach(TreeRoot::Command),
            Self::OwnThread => return attach(TreeRoot::own_thread()),
            Self::Threads(tids) => {
                return tids.iter().try_for_each(|tid| {
                    unless_errno(attach(TreeRoot::Thread(*tid)), &[libc::ESRCH, libc::EACCES])
                });
            }
            Self::Running(pids) => pids,
        };
        for pid in pids {
            // A thread that is on its way out is still listed.
            procfs::each_thread(*pid, |tid| {
                unless_errno(attach(TreeRoot::Thread(tid)), &[libc::ESRCH])
            })?;
        }
        Ok(())
    }
}

/// The outcome of an opening, except that a failure with one of these numbers counts as none.
fn unless_errno(opened: Result<()>, ignored: &[i32]) -> Result<()> {
    match opened {
        Err(error) if perf::errno(&error).is_some_and(|errno| ignored.contains(&errno)) => Ok(()),
        other => other,
    }
}
