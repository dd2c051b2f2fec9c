//! Boots other kernels in QEMU and records there: their verifiers and interfaces differ.

use std::fs;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use palpatine_tests::{Bench, Report, binary};

use crate::debian;

const KERNELS: [(&str, &str); 2] = [
    ("6.1", r"^linux-image-6\.1\.0-[0-9]+-cloud-amd64-unsigned$"),
    ("6.12", r"^linux-image-6\.12\..*-cloud-amd64-unsigned$"),
];

/// Each case's name, and the shell commands that leave its recording.
const CASES: [(&str, &str); 5] = [
    ("command", "record --unwind kernel -- /split 1500"),
    ("perf counter", "record --unwind kernel --count cpu-migrations,minor-faults -- /split 1500"),
    ("no BPF", "record --unwind user -- /split 1500"),
    ("machine", "watch -a"),
    ("cgroup", "watch -G /sys/fs/cgroup/job"),
];

/// The emulated CPU is slow, hence the low rate.
const INIT: &str = r#"#!/busybox sh
/busybox --install -s /bin
mount -t proc none /proc; mount -t sysfs none /sys; mount -t devtmpfs none /dev
mount -t cgroup2 none /sys/fs/cgroup; mkdir /sys/fs/cgroup/job
record() { /palpatine record -F 199 "$@"; }
watch() {
    /palpatine record -F 199 "$@" &
    while ! test -s palpatine.plp && kill -0 $!; do sleep 0.1; done
    sh -c 'echo 0 > /sys/fs/cgroup/job/cgroup.procs; exec /split 1500'
    kill $!; wait $!
}
result() { /palpatine report --format json --where process=split | tr -d '\n'; echo; rm -f palpatine.plp; }
"#;

pub fn run() -> Result<()> {
    debian::install("cpio gcc libc6-dev");
    let qemu = debian::unpacked("qemu-x86", || debian::with_dependencies("qemu-system-x86"))?;
    let bench = Bench::new();
    initramfs(&bench)?;
    for (version, pattern) in KERNELS {
        let kernel =
            debian::unpacked(&format!("linux-{version}"), || Ok(vec![debian::newest(pattern)?]))?;
        let results = boot(&bench, &qemu, &kernel)?;
        let console = || fs::read_to_string(bench.path("console")).unwrap_or_default();
        let mut lines = results.lines();
        for (case, _) in CASES {
            let outcome = check(case, lines.next().unwrap_or_default());
            println!(
                "Linux {version}, {case}: {}",
                outcome.with_context(|| format!("{}\nLinux {version}, {case}", console()))?
            );
        }
    }
    Ok(())
}

fn initramfs(bench: &Bench) -> Result<()> {
    let busybox = debian::unpacked("busybox", || Ok(vec!["busybox-static".into()]))?;
    let cases = CASES.map(|(_, script)| format!("{script}; result >> /results\n")).concat();
    fs::write(
        bench.path("init"),
        format!("{INIT}{cases}cat /results > /dev/ttyS1; poweroff -f\n"),
    )?;
    bench.build("split", "").run(&format!(
        "mkdir -p guest/{{bin,proc,sys,dev}}; chmod +x init
        cp init split $(find '{}' -name busybox -type f -size +100k) guest; strip '{}' -o guest/palpatine
        ldd guest/palpatine guest/split | grep -o '/lib[^ ]*' | sort -u | xargs cp --parents -t guest
        cd guest; find . | cpio --quiet -o -H newc > ../initramfs",
        busybox.display(),
        binary().display(),
    ));
    Ok(())
}

/// Returns what the guest wrote to its second serial port.
fn boot(bench: &Bench, qemu: &Path, kernel: &Path) -> Result<String> {
    let (qemu, kernel) = (qemu.display(), kernel.display());
    let ran = bench.attempt(&format!(
        "Q='{qemu}'; export LD_LIBRARY_PATH=$Q/usr/lib/x86_64-linux-gnu:$Q/lib/x86_64-linux-gnu QEMU_MODULE_DIR=$Q/usr/lib/x86_64-linux-gnu/qemu
        test -d $QEMU_MODULE_DIR || unset QEMU_MODULE_DIR
        timeout 400 $Q/usr/bin/qemu-system-x86_64 -L $Q/usr/share/qemu -L $Q/usr/share/seabios -accel tcg -cpu max -smp 2 -m 1G \
            -nodefaults -nic none -display none -no-reboot -serial file:console -serial file:results \
            -kernel '{kernel}'/boot/vmlinuz-* -initrd initramfs -append 'console=ttyS0 quiet panic=-1'"
    ));
    ensure!(ran.status.success(), "QEMU ended with {}: {}", ran.status, ran.err);
    Ok(fs::read_to_string(bench.path("results"))?)
}

fn check(case: &str, json: &str) -> Result<String> {
    let report = Report(serde_json::from_str(json).context("the guest gave no report")?);
    let shares = ["sixty", "thirty", "ten"].map(|name| {
        report.cost(name, "total", "cpu-clock") / report.cost("main", "total", "cpu-clock")
    });
    let (complete, lost) = (report.figure("complete_stacks"), report.figure("lost"));
    let outcome = format!("split {shares:.2?}, {:.1}% complete, {lost} lost", 100.0 * complete);
    let is_near =
        shares.iter().zip([0.6, 0.3, 0.1]).all(|(found, planted)| (found - planted).abs() < 0.08);
    ensure!(
        is_near && complete > 0.9 && lost == 0.0 && report.figure("counters>task-clock") > 1.4e9,
        "{outcome}: {}",
        report.0["summary"]
    );
    ensure!(
        case != "perf counter" || report.figure("counters>minor-faults") > 20.0,
        "no faults were counted"
    );
    Ok(outcome)
}
