//! Processes that run beside a test.

use std::process::{Child, ExitStatus};

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

use crate::Workdir;

/// A background process. Dropping this kills it, so a test that panics leaves nothing running.
pub struct Daemon {
    child: Child,
}

impl From<Child> for Daemon {
    fn from(child: Child) -> Self {
        Self { child }
    }
}

impl Daemon {
    pub fn pid(&self) -> u32 {
        self.child.id()
    }

    /// Waits for the process to end.
    pub fn wait(mut self) -> ExitStatus {
        self.child.wait().unwrap()
    }

    /// Sends a signal, and waits for the process to end.
    pub fn stop(self, signal: Signal) -> ExitStatus {
        kill(Pid::from_raw(self.pid() as i32), signal).unwrap();
        self.wait()
    }
}

impl Drop for Daemon {
    fn drop(&mut self) {
        // Both do nothing if the process was already waited for.
        self.child.kill().ok();
        self.child.wait().ok();
    }
}

impl Workdir {
    /// Starts one command in the background. It replaces the shell, so signals reach it directly.
    pub fn spawn(&self, command: &str) -> Daemon {
        self.command(&format!("exec {command}")).spawn().unwrap().into()
    }
}
