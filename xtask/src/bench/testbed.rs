//! Where a workload runs under a profiler.

use std::fs;
use std::path::PathBuf;

use anyhow::Result;
use palpatine_tests::{OWN_CGROUP, Workdir};

use super::profilers::Profiler;

/// A folder, and a cgroup that tells the workload from the rest of the machine.
pub struct Testbed {
    pub dir: Workdir,
    pub cgroup: PathBuf,
}

impl Testbed {
    pub fn new() -> Result<Self> {
        let dir = Workdir::new();
        let parent = PathBuf::from(dir.run(&format!("echo -n {OWN_CGROUP}")).stdout);
        let cgroup = parent.join(format!("palpatine-bench-{}", std::process::id()));
        fs::create_dir(&cgroup)?;
        Ok(Self { dir, cgroup })
    }

    /// Prepares a run, and returns the script that samples `cpu-clock` of `workload` at this rate.
    pub fn script(&self, profiler: Profiler, hertz: u32, workload: &str) -> String {
        self.script_with_events(profiler, hertz, "cpu-clock", workload)
    }

    /// Prepares a run, and returns the script that becomes the profiler. The profile goes to the
    /// file `output` and what the workload prints to `printed`. The files `begun` and `over` appear
    /// when the workload starts and ends.
    pub fn script_with_events(
        &self,
        profiler: Profiler,
        hertz: u32,
        events: &str,
        workload: &str,
    ) -> String {
        let wrapper = format!(
            "set -e
            echo 0 > {}/cgroup.procs
            : > begun
            {workload} > printed
            : > over\n",
            self.cgroup.display()
        );
        self.dir.write("workload", wrapper);
        self.dir.run("rm -f begun over output output.old");
        format!("exec {}", profiler.record_command(hertz, events, &self.cgroup))
    }

    /// The number that the last workload printed.
    pub fn printed_number(&self) -> Result<f64> {
        Ok(self.dir.read("printed").trim().parse()?)
    }
}

impl Drop for Testbed {
    fn drop(&mut self) {
        if let Err(error) = fs::remove_dir(&self.cgroup) {
            eprintln!("can't remove {}: {error}", self.cgroup.display());
        }
    }
}
