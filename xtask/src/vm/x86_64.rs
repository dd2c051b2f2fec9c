//! Debian's 6.1 and 6.12 kernels, whose verifiers and interfaces differ, and its 5.10, which is too
//! old for the kernel programs. Here palpatine may have the whole machine.

use std::path::PathBuf;

use anyhow::{Result, ensure};
use palpatine_tests::{Bench, Report, binary, root};

use super::{Guest, planted_split};
use crate::debian;

/// The two CPUs take turns, and each instruction is a nanosecond, however busy the host is. QEMU's
/// "fast" string copies go byte by byte.
pub const MACHINE: &str =
    "qemu-system-x86_64 -cpu max,erms=off,fsrm=off,la57=off -smp 2 -m 3G -icount shift=0";
const KERNELS: [(&str, &str); 2] = [
    ("6.1", r"^linux-image-6\.1\.0-[0-9]+-cloud-amd64-unsigned$"),
    ("6.12", r"^linux-image-6\.12\..*-cloud-amd64-unsigned$"),
];
const OLD_KERNEL: &str = r"^linux-image-5\.10\.0-[0-9]+-cloud-amd64-unsigned$";
/// What `split` runs for.
const NANOSECONDS: f64 = 2e9;
const PRELUDE: &str = r#"
record() { /palpatine record -q -F 199 "$@" -- /split 2000; result; }
started() { while ! test -s $1 && kill -0 $!; do sleep 0.1; done; }
finish() { kill $!; wait $!; result "$@" --where process=split; }
watch() {
    /palpatine record -q -F 199 "$@" & started palpatine.plp
    sh -c 'echo 0 > /sys/fs/cgroup/job/cgroup.procs; exec /split 2000'; finish
}
agent() {
    rm -rf /state; mkdir -m 777 /state; chmod 700 /split
    /setpriv --reuid 99 --regid 99 --clear-groups --no-new-privs --bounding-set -all,$1 --inh-caps $1 --ambient-caps $1 \
        /palpatine agent --store /state/store -F 199 --cpu-budget 100% --window 1s 2> /state/log &
    while ! grep -qs 'profiling\|error' /state/log; do sleep 0.1; done; cat /state/log; /split 2000
    # Under the same name, something that spends time in the kernel.
    cp /mappings /tmp/split; /tmp/split 5000; finish /state/store
}
cpu() { echo $1 > /sys/devices/system/cpu/cpu1/online; }
"#;
const CASES: [(&str, &str); 10] = [
    ("perf counter", "record --unwind kernel --count cpu-migrations,minor-faults"),
    ("calls and regions", "record --calls sixty --region thirty --off-cpu"),
    ("no BPF", "record --unwind user"),
    ("machine", "watch -a"),
    ("cgroup", "watch -G /sys/fs/cgroup/job"),
    (
        "a CPU comes, goes and comes back",
        "cpu 0; /palpatine record -q -F 199 -a --count minor-faults & started palpatine.plp
        cpu 1; sleep 1; taskset -c 1 /split 1000; cpu 0; cpu 1; sleep 1; taskset -c 1 /split 1000; finish",
    ),
    ("the agent with those of Debian's package", "agent $CAPS,$DEBIAN_CAPS"),
    ("the agent with its unit's capabilities", "echo 2 > /proc/sys/kernel/perf_event_paranoid; agent $CAPS"),
    ("100,000 mappings", "echo 200000 > /proc/sys/vm/max_map_count; /palpatine record -q -F 199 -- /mappings 100000; result"),
    ("Python", "/palpatine record -q -F 199 -- /usr/bin/python3.11 -SE /split.py 2000; result"),
];

/// Puts busybox in the folder `guest`, and returns QEMU's.
pub fn prepare(bench: &Bench) -> Result<PathBuf> {
    debian::install("cpio gcc libc6-dev");
    let busybox = debian::unpacked("busybox", None, |_| Ok(vec!["busybox-static".into()]))?;
    bench.run(&format!(
        "mkdir guest; cp $(find '{}' -name busybox -type f -size +100k) guest",
        busybox.display()
    ));
    super::emulator("x86")
}

/// The capabilities that a unit's file grants, as `setpriv` takes them.
fn granted(unit: &str) -> Result<String> {
    let text = std::fs::read_to_string(root().join("packaging").join(unit))?;
    let list = text.lines().find_map(|line| line.strip_prefix("AmbientCapabilities="));
    Ok(list.unwrap_or_default().replace("CAP_", "+").replace(' ', ",").to_lowercase())
}

pub fn run() -> Result<()> {
    let bench = Bench::new();
    let qemu = prepare(&bench)?;
    bench.build("split", "-DEMULATED").build("mappings", "-DEMULATED").run(&format!(
        "cp split mappings $W/split.py /usr/bin/setpriv guest; strip '{}' -o guest/palpatine; cp -r --parents /usr/bin/python3.11 /usr/lib/python3.11/{{os.py,encodings}} guest
        ldd guest/{{palpatine,split,setpriv,usr/bin/python3.11}} | grep -o '/lib[^ ]*' | sort -u | xargs cp --parents -t guest",
        binary().display(),
    ));
    let prelude = format!(
        "CAPS={} DEBIAN_CAPS={}{PRELUDE}",
        granted("palpatine-agent.service")?,
        granted("debian/paranoid.conf")?
    );
    let boot = |version: &str, kernel: PathBuf, cases: &[(&str, &str)]| {
        let guest = Guest {
            qemu: &qemu,
            kernel: &kernel,
            machine: MACHINE,
            console: "ttyS0",
            is_shown: false,
        };
        let own = Bench::new();
        own.run(&format!("cp -a '{}' .", bench.path("guest").display()));
        guest.check(&own, &format!("Linux {version}"), &prelude, cases, check)
    };
    // A guest keeps one of the host's CPUs busy.
    std::thread::scope(|scope| {
        let mut guests = Vec::new();
        for (version, pattern) in KERNELS {
            let kernel = debian::unpacked(&format!("linux-{version}"), None, |apt| {
                Ok(vec![apt.newest(pattern)?])
            })?;
            guests.push(scope.spawn(move || boot(version, kernel, &CASES)));
        }
        guests.into_iter().try_for_each(|guest| guest.join().expect("a guest's check panicked"))
    })?;
    match debian::unpacked_from("linux-5.10", None, Some("bullseye"), |apt| {
        Ok(vec![apt.newest(OLD_KERNEL)?])
    }) {
        Ok(kernel) => boot("5.10", kernel, &[("fallback", "record")]),
        Err(error) => {
            eprintln!("SKIPPED Linux 5.10, which Debian 11 has: {error:#}");
            Ok(())
        }
    }
}

fn check(case: &str, report: &Report) -> Result<String> {
    let summary = &report.0["summary"];
    let holds = match case {
        "perf counter" => report.figure("counters>minor-faults") > 20.0,
        "calls and regions" => {
            report.rows().iter().any(|row| row["calls"] == 1)
                && report.0["regions"][0]["visits"] == 1
        }
        "a CPU comes, goes and comes back" => {
            (50.0..5000.0).contains(&report.figure("counters>minor-faults"))
                && summary["missed"].to_string().contains("comeorgone")
        }
        _ if case.starts_with("the agent") => report
            .rows()
            .iter()
            .any(|row| row["library"] == "[kernel]" && !row["name"].to_string().contains("+0x")),
        "fallback" => summary["unwind"] == "user",
        "100,000 mappings" => {
            ensure!(
                report.ms("work") > 800.0
                    && report.ms("main") > 800.0
                    && report.figure("lost") == 0.0,
                "{summary}"
            );
            return Ok(format!("{:.0} of 1000 ms", report.ms("work")));
        }
        _ => true,
    };
    ensure!(
        holds
            && report.figure("counters>task-clock") > 0.97 * NANOSECONDS
            && report.ms("sixty") > 0.57 * NANOSECONDS / 1e6,
        "{summary}"
    );
    planted_split(report, "cpu-clock")
}
