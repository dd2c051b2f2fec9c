//! How each profiler records a script, and how its output is read.

use std::path::Path;

use palpatine_tests::paths::virtual_env;
use palpatine_tests::paths::{RELEASED_COMMIT, released_binary};
use palpatine_tests::{Folded, Stack, Workdir};

#[derive(Clone, Copy, PartialEq)]
pub enum Profiler {
    /// The workload runs alone.
    None,
    /// `palpatine record` with these flags.
    Palpatine(&'static str),
    /// The last release's `palpatine record`.
    Released,
    /// `perf record` with these flags.
    Perf(&'static str),
    Bpftrace,
    PySpy,
}

pub const PALPATINE: Profiler = Profiler::Palpatine("--unwind kernel");
pub const PALPATINE_NO_LOOPS: Profiler = Profiler::Palpatine("--no-loops");
pub const PALPATINE_USER: Profiler = Profiler::Palpatine("--unwind user");
pub const PERF: Profiler = Profiler::Perf("-g");
pub const PERF_DWARF: Profiler = Profiler::Perf("--call-graph dwarf -z");

/// A stack that has one of these reaches the start of its thread.
const ROOTS: [&str; 5] = ["__libc_start", " _start", "start_thread", "_dl_start", "_dl_init"];

impl Profiler {
    pub fn name(self) -> String {
        match self {
            Self::None => "no profiler".into(),
            PALPATINE => "palpatine".into(),
            Self::Palpatine(flags) => format!("palpatine `{flags}`"),
            Self::Released => format!("palpatine {}", RELEASED_COMMIT),
            Self::Perf(flags) => format!("perf `{flags}`"),
            Self::Bpftrace => "bpftrace".into(),
            Self::PySpy => "py-spy `--native`".into(),
        }
    }

    /// The palpatine that goes with it.
    pub fn program(self) -> String {
        match self {
            Self::Released => released_binary().display().to_string(),
            _ => "palpatine".into(),
        }
    }

    /// The command that records the script `workload`, which runs in `cgroup`, into the file
    /// `output`.
    pub fn record_command(self, hertz: u32, events: &str, cgroup: &Path) -> String {
        let common = format!("-F {hertz} -e {events} -o output -- sh workload");
        match self {
            Self::None => "sh workload".into(),
            Self::Palpatine(flags) => format!("palpatine record {flags} {common}"),
            Self::Released => format!("{} record {common}", self.program()),
            Self::Perf(flags) => format!("perf record -N {flags} {common}"),
            Self::PySpy => format!(
                "'{}' record --native --subprocesses -r {hertz} -f raw -o output -- sh workload",
                virtual_env().join("bin/py-spy").display()
            ),
            Self::Bpftrace => {
                let filter = format!(r#"cgroup == cgroupid("{}")"#, cgroup.display());
                let program = format!("profile:hz:{hertz} /{filter}/ {{ @[ustack] = count(); }}");
                format!("bpftrace -o output -c '/bin/sh workload' -e '{program}'")
            }
        }
    }

    /// The command that reports on the file `output`, with inlined functions.
    pub fn report_command(self) -> Option<&'static str> {
        match self {
            Self::Palpatine(_) => Some("palpatine report output -n 0"),
            Self::Perf(_) => Some("perf report -i output --stdio"),
            Self::None | Self::Released | Self::Bpftrace | Self::PySpy => None,
        }
    }

    /// The share of the stacks in the file `output` that reach the start of a thread.
    pub fn complete_stacks(self, dir: &Workdir) -> Option<f64> {
        let mut stacks = Vec::new();
        match self {
            Self::None | Self::PySpy => return None,
            Self::Palpatine(_) | Self::Released => {
                return Some(dir.report("output").figure("complete_stacks"));
            }
            Self::Perf(_) => {
                let text = dir.run("perf script -i output --no-inline -F ip,sym").stdout;
                for frames in text.split("\n\n") {
                    stacks.push(Stack { frames: frames.into(), weight: 1.0 });
                }
            }
            Self::Bpftrace => {
                // Each entry is `@[FRAMES]: COUNT`.
                let text = dir.read("output");
                for (frames, count) in text.split("@[").filter_map(|entry| entry.rsplit_once("]: "))
                {
                    let weight = count.trim().parse().unwrap_or(0.0);
                    stacks.push(Stack { frames: frames.into(), weight });
                }
            }
        }
        Some(Folded { stacks }.share(|frames| ROOTS.iter().any(|root| frames.contains(root))))
    }
}
