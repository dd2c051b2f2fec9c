//! How each tool records a script, and what it makes of its output.

use std::fs;
use std::path::PathBuf;

use anyhow::Result;
use palpatine_tests::Bench;

#[derive(Clone, Copy, PartialEq)]
pub enum Tool {
    None,
    /// With these flags.
    Palpatine(&'static str),
    Perf(&'static str),
    Bpftrace,
    PySpy,
}

pub const KERNEL: Tool = Tool::Palpatine("--unwind kernel");
pub const USER: Tool = Tool::Palpatine("--unwind user");
pub const PERF: Tool = Tool::Perf("-g");
pub const DWARF: Tool = Tool::Perf("--call-graph dwarf -z");

/// A folder, and a cgroup that tells the workload from the rest of the machine.
pub struct Rig {
    pub bench: Bench,
    pub cgroup: PathBuf,
}

impl Rig {
    pub fn new() -> Result<Self> {
        let bench = Bench::new();
        let own = bench
            .run("echo -n $(findmnt -nft cgroup2 -o TARGET)$(sed -n 's/^0:://p' /proc/self/cgroup)")
            .out;
        let cgroup = PathBuf::from(own).join(format!("palpatine-bench-{}", std::process::id()));
        fs::create_dir(&cgroup)?;
        Ok(Self { bench, cgroup })
    }

    /// The script that runs `workload` under `tool`. The workload's output goes to the file `said`,
    /// and the file `over` marks its end.
    pub fn script(&self, tool: Tool, rate: u32, events: &str, workload: &str) -> Result<String> {
        let cgroup = self.cgroup.display();
        fs::write(
            self.bench.path("workload"),
            format!(
                "set -e\necho 0 > {cgroup}/cgroup.procs\n: > begun\n{workload} > said\n: > over\n"
            ),
        )?;
        self.bench.run("rm -f begun over output output.old");
        Ok(match tool {
            Tool::None => "exec sh workload".into(),
            Tool::Palpatine(flags) => format!(
                "exec palpatine record {flags} -F {rate} -e {events} -o output -- sh workload"
            ),
            Tool::Perf(flags) => format!(
                "exec perf record -N {flags} -F {rate} -e {events} -o output -- sh workload"
            ),
            Tool::PySpy => format!(
                "exec '{}' record --native --subprocesses -r {rate} -f raw -o output -- sh workload",
                palpatine_tests::target().join("python/bin/py-spy").display()
            ),
            Tool::Bpftrace => format!(
                r#"exec bpftrace -o output -c '/bin/sh workload' -e 'profile:hz:{rate} /cgroup == cgroupid("{cgroup}")/ {{ @[ustack] = count(); }}'"#
            ),
        })
    }

    /// The number that the workload printed.
    pub fn said(&self) -> Result<f64> {
        Ok(fs::read_to_string(self.bench.path("said"))?.trim().parse()?)
    }

    /// The share of the last recording's stacks that reach the start of a thread.
    pub fn complete(&self, tool: Tool) -> f64 {
        let is_complete = |stack: &str| {
            ["__libc_start", " _start", "start_thread", "_dl_start", "_dl_init"]
                .iter()
                .any(|root| stack.contains(root))
        };
        let share = |stacks: Vec<(&str, f64)>| {
            stacks.iter().filter(|stack| is_complete(stack.0)).map(|stack| stack.1).sum::<f64>()
                / stacks.iter().map(|stack| stack.1).sum::<f64>()
        };
        match tool {
            Tool::None | Tool::PySpy => f64::NAN,
            Tool::Palpatine(_) => self.bench.report("output").figure("complete_stacks"),
            Tool::Perf(_) => {
                let text = self.bench.run("perf script -i output --no-inline -F ip,sym").out;
                share(text.split("\n\n").map(|stack| (stack, 1.0)).collect())
            }
            Tool::Bpftrace => {
                let text = self.bench.run("cat output").out;
                let entries = text.split("@[").filter_map(|entry| entry.rsplit_once("]: "));
                share(
                    entries
                        .map(|(stack, count)| (stack, count.trim().parse().unwrap_or(0.0)))
                        .collect(),
                )
            }
        }
    }
}

impl Drop for Rig {
    fn drop(&mut self) {
        fs::remove_dir(&self.cgroup)
            .unwrap_or_else(|error| eprintln!("can't remove {}: {error}", self.cgroup.display()));
    }
}

impl Tool {
    pub fn name(self) -> String {
        match self {
            Self::None => "no profiler".into(),
            KERNEL => "palpatine".into(),
            Self::Palpatine(flags) => format!("palpatine `{flags}`"),
            Self::Perf(flags) => format!("perf `{flags}`"),
            Self::Bpftrace => "bpftrace".into(),
            Self::PySpy => "py-spy `--native`".into(),
        }
    }

    /// The command that reports on the last recording, with inlined functions.
    pub fn report(self) -> Option<&'static str> {
        match self {
            Self::Palpatine(_) => Some("palpatine report output -n 0"),
            Self::Perf(_) => Some("perf report -i output --stdio"),
            Self::None | Self::Bpftrace | Self::PySpy => None,
        }
    }
}
