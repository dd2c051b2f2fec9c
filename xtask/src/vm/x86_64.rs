//! Debian's 6.1 and 6.12 kernels, whose verifiers and interfaces differ, and its 5.10, which is too
//! old for the kernel programs. Here palpatine may have the whole machine.

use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use palpatine_tests::paths::{binary, root};
use palpatine_tests::{Report, SKIPPED, Workdir};

use super::guest::{Case, Guest, check_unwound_in, fetch_qemu};
use super::{ALL_WALKERS, check_all_walkers, check_planted_split};
use crate::debian::{self, Archive};
use crate::skips;

/// The two CPUs take turns, and each instruction is a nanosecond, however busy the host is. The
/// "fast" string copies are off, because QEMU does them byte by byte.
pub const MACHINE: &str =
    "qemu-system-x86_64 -cpu max,erms=off,fsrm=off,la57=off -smp 2 -m 3G -icount shift=0";

/// One of Debian's kernels.
pub struct Kernel {
    pub version: &'static str,
    /// The name of its folder in the cache.
    pub folder: &'static str,
    pub archive: Archive,
    /// A regular expression for the names of its packages. The newest is taken.
    pub packages: &'static str,
}

const KERNELS: [Kernel; 2] = [
    Kernel {
        version: "6.1",
        folder: "linux-6.1",
        archive: Archive::Own,
        packages: r"^linux-image-6\.1\.0-[0-9]+-cloud-amd64-unsigned$",
    },
    Kernel {
        version: "6.12",
        folder: "linux-6.12",
        archive: Archive::Own,
        packages: r"^linux-image-6\.12\..*-cloud-amd64-unsigned$",
    },
];
const OLD_KERNEL: Kernel = Kernel {
    version: "5.10",
    folder: "linux-5.10",
    archive: Archive::Release("bullseye"),
    packages: r"^linux-image-5\.10\.0-[0-9]+-cloud-amd64-unsigned$",
};

/// How long `split` runs in each case.
const SPLIT_MS: f64 = 2000.0;
/// QEMU runs the page that holds a breakpoint one instruction at a time, which takes it minutes.
/// So only one case counts steps, and its program has a page for each function.
const PRELUDE: &str = r#"
record() { /palpatine record -q --no-steps -F 199 "$@" -- /split 2000; result; }
# Waits for the background job to begin its recording, or to fail.
await_recording() { while ! test -s palpatine.plp && kill -0 $!; do sleep 0.1; done; }
finish() { kill $!; wait $!; result "$@" --where process=split; }
watch() {
    /palpatine record -q --no-steps -F 199 "$@" & await_recording
    sh -c 'echo 0 > /sys/fs/cgroup/job/cgroup.procs; exec /split 2000'
    finish
}
# Runs the agent as another user with these capabilities, beside a binary that only root may read.
agent() {
    rm -rf /state; mkdir -m 777 /state; chmod 700 /split
    /setpriv --reuid 99 --regid 99 --clear-groups --no-new-privs \
        --bounding-set -all,$1 --inh-caps $1 --ambient-caps $1 \
        /palpatine agent --store /state/store -F 199 --cpu-budget 100% --window 1s 2> /state/log &
    while ! grep -qs 'profiling\|error' /state/log; do sleep 0.1; done; cat /state/log
    /split 2000
    # `mappings` spends time in the kernel, and under this name it is in the same report.
    cp /mappings /tmp/split; /tmp/split 5000
    finish /state/store
}
set_cpu1_online() { echo $1 > /sys/devices/system/cpu/cpu1/online; }
"#;

type Check = fn(&Report) -> Result<String>;

const CASES: [Case<Check>; 14] = [
    Case {
        name: "perf counter",
        script: "record --unwind kernel --count cpu-migrations,minor-faults",
        expected: perf_counter,
    },
    Case {
        name: "calls and regions",
        script: "record --calls sixty --region thirty --off-cpu",
        expected: call_and_region,
    },
    Case { name: "no BPF", script: "record --unwind user", expected: split_without_bpf },
    Case {
        name: "time steps",
        script: "/palpatine record -q -- /steps even 100 10; result",
        expected: hundred_steps,
    },
    Case { name: "machine", script: "watch -a", expected: split_with_bpf },
    Case { name: "cgroup", script: "watch -G /sys/fs/cgroup/job", expected: split_with_bpf },
    Case {
        name: "a CPU comes, goes and comes back",
        script: "set_cpu1_online 0
            /palpatine record -q --no-steps -F 199 -a --count minor-faults & await_recording
            set_cpu1_online 1; sleep 1; taskset -c 1 /split 1000
            set_cpu1_online 0
            set_cpu1_online 1; sleep 1; taskset -c 1 /split 1000
            finish",
        expected: hotplug_noted,
    },
    // Debian's kernels start with a `perf_event_paranoid` of 3, which needs one more capability.
    Case {
        name: "the agent with the capabilities of Debian's package",
        script: "agent $CAPS,$DEBIAN_CAPS",
        expected: kernel_names,
    },
    Case {
        name: "the agent with its unit's capabilities",
        script: "echo 2 > /proc/sys/kernel/perf_event_paranoid; agent $CAPS",
        expected: kernel_names,
    },
    Case {
        name: "the machine's files, waits and memory",
        script: "cd /tmp; /palpatine record -q --no-steps -F 199 --io --off-cpu --memory -a &
            await_recording; /transfers; kill $!; wait $!
            result --by path; cd /",
        expected: planted_bytes,
    },
    Case {
        name: "killed for memory",
        script: "echo +memory > /sys/fs/cgroup/cgroup.subtree_control
            mkdir /sys/fs/cgroup/small; echo 48M > /sys/fs/cgroup/small/memory.max
            /palpatine record -q --no-steps -F 199 --memory -- \
                sh -c 'echo 0 > /sys/fs/cgroup/small/cgroup.procs; exec /hoard endless'
            result",
        expected: kill_comes_first,
    },
    Case {
        name: "100,000 mappings",
        script: "echo 200000 > /proc/sys/vm/max_map_count
            /palpatine record -q --no-steps -F 199 -- /mappings 100000; result",
        expected: work_after_mappings,
    },
    Case {
        name: "Python",
        script: "/palpatine record -q --no-steps -F 199 -- /usr/bin/python3.11 -SE /split.py 2000
            result",
        expected: split_with_bpf,
    },
    Case { name: "every runtime's walker", script: ALL_WALKERS, expected: check_all_walkers },
];
const OLD_KERNEL_CASES: [Case<Check>; 1] =
    [Case { name: "fallback", script: "record", expected: split_without_bpf }];

impl Kernel {
    /// Returns the folder of the unpacked package.
    pub fn fetch(&self) -> Result<PathBuf> {
        debian::unpack(self.folder, self.archive, |apt| Ok(vec![apt.newest(self.packages)?]))
    }
}

/// Makes the folder `guest`, with busybox in it.
pub fn start_guest_folder(dir: &Workdir) -> Result<()> {
    debian::install("cpio gcc libc6-dev");
    let busybox = debian::unpack("busybox", Archive::Own, |_| Ok(vec!["busybox-static".into()]))?;
    dir.run(&format!(
        "mkdir guest; cp $(find '{}' -name busybox -type f -size +100k) guest",
        busybox.display()
    ));
    Ok(())
}

/// Makes the folder `guest`, with the cases' programs and the libraries that they need.
fn fill_guest_folder(dir: &Workdir) -> Result<()> {
    start_guest_folder(dir)?;
    dir.compile_with("split", "-DEMULATED");
    dir.compile_with("mappings", "-DEMULATED");
    dir.compile_with("hoard", "-DEMULATED");
    dir.compile("transfers");
    dir.compile_with("steps", "-DEMULATED -falign-functions=4096");
    dir.run(&format!(
        "cp split mappings steps hoard transfers $W/split.p[yl] /usr/bin/{{setpriv,perl}} guest
        strip '{}' -o guest/palpatine
        cp -r --parents /usr/bin/python3.11 /usr/lib/python3.11/{{os.py,encodings}} guest
        ldd guest/{{palpatine,split,setpriv,perl,usr/bin/python3.11}} |
            grep -o '/lib[^ ]*' | sort -u | xargs cp --parents -t guest",
        binary().display(),
    ));
    Ok(())
}

/// The capabilities that a file of `packaging` grants to a systemd unit, as `setpriv` takes them.
fn granted_capabilities(file: &str) -> Result<String> {
    let text = std::fs::read_to_string(root().join("packaging").join(file))?;
    let list = text.lines().find_map(|line| line.strip_prefix("AmbientCapabilities="));
    Ok(list.unwrap_or_default().replace("CAP_", "+").replace(' ', ",").to_lowercase())
}

pub fn run() -> Result<()> {
    let files = Workdir::new();
    fill_guest_folder(&files)?;
    let qemu = fetch_qemu("x86")?;
    let prelude = format!(
        "CAPS={} DEBIAN_CAPS={}{PRELUDE}",
        granted_capabilities("palpatine-agent.service")?,
        granted_capabilities("debian/paranoid.conf")?
    );
    let boot = |version: &str, kernel: &Path, cases: &[Case<Check>]| {
        let guest =
            Guest { qemu: &qemu, kernel, machine: MACHINE, console: "ttyS0", is_watched: false };
        let dir = Workdir::new();
        dir.run(&format!("cp -a '{}' .", files.path("guest").display()));
        let title = format!("Linux {version}");
        guest.run_cases(&dir, &title, &prelude, cases, |check, report| check(report))
    };
    // A guest keeps only one of the host's CPUs busy, so they run side by side.
    std::thread::scope(|scope| {
        let mut guests = Vec::new();
        for kernel in &KERNELS {
            let folder = kernel.fetch()?;
            guests.push(scope.spawn(move || boot(kernel.version, &folder, &CASES)));
        }
        match OLD_KERNEL.fetch() {
            Ok(folder) => boot(OLD_KERNEL.version, &folder, &OLD_KERNEL_CASES)?,
            Err(error) => {
                skips::check_on_host(&format!("{SKIPPED}Linux 5.10 needs Debian 11: {error:#}"))?;
            }
        }
        for guest in guests {
            guest.join().expect("a guest's check panicked")?;
        }
        Ok(())
    })
}

/// Checks that all of `split`'s time came back, in its planted shares.
fn whole_split(report: &Report) -> Result<String> {
    let counted_ms = report.figure("counters>task-clock") / 1e6;
    ensure!(counted_ms > 0.97 * SPLIT_MS, "{}", report.summary());
    ensure!(report.ms("sixty") > 0.57 * SPLIT_MS, "{}", report.summary());
    check_planted_split(report, "cpu-clock")
}

fn split_with_bpf(report: &Report) -> Result<String> {
    check_unwound_in("kernel", report)?;
    whole_split(report)
}

fn split_without_bpf(report: &Report) -> Result<String> {
    check_unwound_in("user", report)?;
    whole_split(report)
}

fn perf_counter(report: &Report) -> Result<String> {
    ensure!(report.figure("counters>minor-faults") > 20.0, "{}", report.summary());
    split_with_bpf(report)
}

fn call_and_region(report: &Report) -> Result<String> {
    ensure!(report.rows().iter().any(|row| row["calls"] == 1), "no function was called once");
    let regions = &report.json["regions"];
    ensure!(regions[0]["visits"] == 1, "the regions are {regions}");
    split_with_bpf(report)
}

fn hundred_steps(report: &Report) -> Result<String> {
    check_unwound_in("kernel", report)?;
    let steps = &report.json["iterations"][0];
    let count = steps["count"].as_f64().unwrap_or_default();
    ensure!(steps["method"] == "breakpoint" && (98.0..=102.0).contains(&count), "{steps}");
    Ok(format!("{count} of 100"))
}

fn hotplug_noted(report: &Report) -> Result<String> {
    let summary = report.summary();
    ensure!((50.0..5000.0).contains(&report.figure("counters>minor-faults")), "{summary}");
    // A guest's report has no spaces.
    ensure!(summary["missed"].to_string().contains("comeorgone"), "{summary}");
    split_with_bpf(report)
}

fn kernel_names(report: &Report) -> Result<String> {
    let has_named_kernel_row = report
        .rows()
        .iter()
        .any(|row| row["library"] == "[kernel]" && !row["name"].to_string().contains("+0x"));
    ensure!(has_named_kernel_row, "no kernel function has a name: {}", report.summary());
    split_with_bpf(report)
}

fn work_after_mappings(report: &Report) -> Result<String> {
    let summary = report.summary();
    check_unwound_in("kernel", report)?;
    ensure!(report.ms("work") > 800.0, "{summary}");
    ensure!(report.ms("main") > 800.0, "{summary}");
    ensure!(report.figure("lost") == 0.0, "{summary}");
    Ok(format!("{:.0} of 1000 ms", report.ms("work")))
}

fn planted_bytes(report: &Report) -> Result<String> {
    let moved =
        ["io-read", "io-write"].map(|event| report.self_cost("/tmp/data", event) / 65_536.0);
    ensure!(moved == [220.0, 400.0], "{moved:?} blocks in {:?}", report.names());
    Ok("all bytes".into())
}

fn kill_comes_first(report: &Report) -> Result<String> {
    let first = &report.findings()[0];
    ensure!(first["kind"] == "out_of_memory" && first.to_string().contains("archive"), "{first}");
    let held = report.total_cost("archive", "memory-peak") / f64::from(1 << 20);
    ensure!((43.0..50.0).contains(&held), "`archive` held {held} MiB: {}", report.summary());
    Ok(format!("{held:.1} of 48 MiB"))
}
