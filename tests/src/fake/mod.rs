//! Faked machines, with other CPUs and PMUs than this one has.
//!
//! The library in `tests/workloads/fake_machine` plays the kernel's part, and mounts in a namespace
//! of their own replace what `/proc` and `/sys` say. It needs root, and the real CPUs 0 and 1.

mod amd;
mod arm;
mod intel;
mod models;
mod pmu;

use std::fs;
use std::os::unix::fs::PermissionsExt;

pub use models::{Model, Truth};

use crate::Workdir;

/// Every faked machine has this many sockets.
pub const SOCKETS: f64 = 2.0;

/// Puts the machine's files in the place of the real ones.
const MOUNTS: &str = "mount --bind machine/cpuinfo /proc/cpuinfo
mount --bind machine/cpu /sys/devices/system/cpu
mount --bind machine/devices /sys/bus/event_source/devices
";

#[derive(Clone, Copy, Debug)]
pub struct Machine {
    pub model: Model,
    pub cpus: usize,
    pub smt: bool,
    pub watchdog: bool,
}

impl Machine {
    /// With SMT and the NMI watchdog, as most nodes are.
    pub fn usual(model: Model, cpus: usize) -> Self {
        Self { model, cpus, smt: true, watchdog: true }
    }
}

impl Workdir {
    /// A folder in which `./fake [WRAPPER...] -- ARGUMENTS` runs palpatine on the machine of
    /// [`Self::fake`], and in which [`Self::start_agent`] does so too.
    pub fn for_fakes() -> Self {
        let dir = Self::allowing_fallback();
        dir.run(
            "cp $(command -v palpatine) .
            cc -O2 -shared -fPIC $W/fake_machine/*.c -o fake.so -ldl",
        );
        let here = dir.path("").display().to_string();
        let variables = format!("LD_PRELOAD={here}/fake.so FAKE_MACHINE={here}/machine");
        dir.write("preparation", format!("{MOUNTS}taskset -pc 0,1 $$ > /dev/null"));
        dir.write("environment", &variables);
        dir.write(
            "fake",
            format!(
                r#"#!/usr/bin/env -S unshare --mount bash
                set -e; . ./preparation
                wrapper=(); while [ "$1" != -- ]; do wrapper+=("$1"); shift; done; shift
                exec "${{wrapper[@]}}" env {variables} ./palpatine "$@""#
            ),
        );
        dir.run("chmod +x fake");
        dir
    }

    /// Replaces the faked machine, and empties its log.
    pub fn fake(&self, machine: Machine) {
        let Machine { model, cpus, smt, watchdog } = machine;
        let folder = self.path("machine");
        fs::remove_dir_all(&folder).ok();
        let write = |name: &str, text: &str| {
            let path = folder.join(name);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(&path, text).unwrap();
            fs::set_permissions(&path, fs::Permissions::from_mode(0o666)).unwrap();
        };
        write("log", "");
        write("locked", &"\0".repeat(8));
        write("cpuinfo", &format!("processor\t: 0\n{}\n", model.cpuinfo()));
        for list in ["online", "possible", "present"] {
            write(&format!("cpu/{list}"), &format!("0-{}\n", cpus - 1));
        }
        write("cpu/smt/active", if smt { "1\n" } else { "0\n" });

        let mut rules = format!("machine {cpus} {}\n", u8::from(watchdog));
        let cores = model.cores(smt).into_iter().map(|pmu| {
            let is_own = |cpu: &usize| pmu.parity.is_none_or(|parity| cpu % 2 == parity);
            let own: Vec<String> = (0..cpus).filter(is_own).map(|cpu| cpu.to_string()).collect();
            if pmu.name == "cpu" { pmu } else { pmu.file("cpus", own.join(",")) }
        });
        let uncore =
            model.uncore().into_iter().map(|pmu| pmu.file("cpumask", format!("0,{}", cpus / 2)));
        for pmu in cores.chain(uncore) {
            rules += pmu.rules();
            for (name, text) in &pmu.files {
                write(&format!("devices/{}/{name}", pmu.name), &format!("{text}\n"));
            }
        }
        write("rules", &rules);
    }

    /// The numbers of the lines of the fake's log that start with `word`:
    ///
    /// | Word | A line for each | Its number |
    /// |---|---|---|
    /// | `starved` | event that was opened in a group which can never run | Its config |
    /// | `frequency` | hardware event in frequency mode | Its config |
    /// | `inherited` | event of one CPU that the command's threads inherit | 1 |
    /// | `map` | BPF map, apart from unwind tables | Its bytes |
    /// | `locked` | process that had rings | The most bytes that they took |
    pub fn fake_log(&self, word: &str) -> Vec<f64> {
        let number = |line: &str| line.strip_prefix(word)?.trim().parse().ok();
        self.read("machine/log").lines().filter_map(number).collect()
    }
}
