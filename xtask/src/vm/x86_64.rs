//! Debian's 6.1 and 6.12 kernels, whose verifiers and interfaces differ.

use anyhow::{Result, ensure};
use palpatine_tests::{Bench, binary};

use super::{Guest, planted_split};
use crate::debian;

const KERNELS: [(&str, &str); 2] = [
    ("6.1", r"^linux-image-6\.1\.0-[0-9]+-cloud-amd64-unsigned$"),
    ("6.12", r"^linux-image-6\.12\..*-cloud-amd64-unsigned$"),
];

/// The emulated CPU is slow, hence the low rate, and a run that outlasts the loading of tables.
const PRELUDE: &str = r#"
record() { /palpatine record -q -F 199 "$@" -- /split 3000; result; }
watch() {
    /palpatine record -q -F 199 "$@" &
    while ! test -s palpatine.plp && kill -0 $!; do sleep 0.1; done
    sh -c 'echo 0 > /sys/fs/cgroup/job/cgroup.procs; exec /split 3000'
    kill $!; wait $!; result --where process=split
}
"#;
const CASES: [(&str, &str); 6] = [
    ("command", "record --unwind kernel"),
    ("perf counter", "record --unwind kernel --count cpu-migrations,minor-faults"),
    ("calls", "record --calls sixty"),
    ("no BPF", "record --unwind user"),
    ("machine", "watch -a"),
    ("cgroup", "watch -G /sys/fs/cgroup/job"),
];

pub fn run() -> Result<()> {
    debian::install("cpio gcc libc6-dev");
    let qemu = debian::unpacked("qemu-x86", None, |apt| apt.with_dependencies("qemu-system-x86"))?;
    let busybox = debian::unpacked("busybox", None, |_| Ok(vec!["busybox-static".into()]))?;
    let bench = Bench::new();
    bench.build("split", "").run(&format!(
        "mkdir guest; cp split $(find '{}' -name busybox -type f -size +100k) guest; strip '{}' -o guest/palpatine
        ldd guest/palpatine guest/split | grep -o '/lib[^ ]*' | sort -u | xargs cp --parents -t guest",
        busybox.display(),
        binary().display(),
    ));
    for (version, pattern) in KERNELS {
        let kernel = debian::unpacked(&format!("linux-{version}"), None, |apt| {
            Ok(vec![apt.newest(pattern)?])
        })?;
        let guest = Guest {
            qemu: &qemu,
            kernel: &kernel,
            machine: "qemu-system-x86_64 -cpu max -smp 2",
            console: "ttyS0",
        };
        guest.check(&bench, &format!("Linux {version}"), PRELUDE, &CASES, |case, report| {
            ensure!(report.figure("counters>task-clock") > 2.8e9, "CPU time is missing");
            ensure!(
                case != "perf counter" || report.figure("counters>minor-faults") > 20.0,
                "no faults were counted"
            );
            ensure!(case != "calls" || report.rows()[0]["calls"] == 1, "the call wasn't counted");
            planted_split(report, "cpu-clock")
        })?;
    }
    Ok(())
}
