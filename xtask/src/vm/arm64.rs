//! arm64: unwinding, and the hardware path on QEMU's emulated PMU. That counts exactly, at one
//! instruction in 8 cycles.

use std::cell::Cell;

use anyhow::{Result, ensure};
use palpatine_tests::{Bench, Report};

use super::{Guest, planted_split};
use crate::shell::{Run, cargo, target};
use crate::{debian, ebpf};

const TRIPLE: &str = "aarch64-unknown-linux-gnu";
const KERNEL: &str = r"^linux-image-6\.1\.0-[0-9]+-cloud-arm64-unsigned$";
/// What `counted` runs.
const INSTRUCTIONS: f64 = 4e8;
const PRELUDE: &str = "record() { /palpatine record -q -F 199 -e cycles,instructions \"$@\" -- /counted; cp palpatine.plp kept; result; }\n";
const CASES: [(&str, &str); 7] = [
    (
        "agent",
        "/palpatine agent --store store --window 1s -F 199 --cpu-budget 100% & until ls store | grep -q plp; do sleep 1; done; /counted; kill $!; wait; result store --where process=counted",
    ),
    ("stat", "/palpatine stat -o palpatine.plp -- /counted; result"),
    (
        "passes",
        "/palpatine stat --passes -e '{cycles,r08,r08,r08,r08},{instructions,r08,r08,r08}' -o palpatine.plp -- sh -c 'echo pass; exec /counted'; result",
    ),
    ("BPF", "record --unwind kernel"),
    ("BPF intervals", "result kept --from 1s --to 2s"),
    ("no BPF", "record --unwind user"),
    ("no BPF intervals", "result kept --from 1s --to 2s"),
];

/// Programs without frame pointers and with signed return addresses. Each case's name is a function
/// that must have most of the time, and whose stacks must be complete. While tables load, that takes a
/// copy of the stack, which a huge frame or a second stack doesn't fit.
const UNWINDING: [(&str, &str); 9] = [
    ("recurse", "frames kernel recurse 300"),
    ("huge_frame", "AFTER='--from 300ms' frames kernel huge_frame"),
    ("with_alloca", "frames kernel with_alloca 999"),
    ("interrupted", "AFTER='--from 300ms' frames kernel interrupted 1"),
    ("through_plt", "frames kernel through_plt"),
    ("through_vdso", "frames kernel through_vdso"),
    ("through_kernel", "frames kernel through_kernel"),
    ("interrupted", "frames user interrupted 0"),
    ("sixty", "/palpatine record -q -F 499 -- /usr/bin/python3.11 -SE /split.py 3000; result"),
];
const FRAMES: &str = "frames() { mode=$1; shift; /palpatine record -q -F 499 --unwind $mode -- /frames \"$@\"; result $AFTER; }\n";

pub fn run() -> Result<()> {
    debian::install("cpio gcc-aarch64-linux-gnu libc6-dev-arm64-cross");
    cargo(&format!("build --release --locked --target {TRIPLE} -Zbuild-std=std,panic_unwind"))
        .env("RUSTC_BOOTSTRAP", "1")
        .env("__CARGO_TESTS_ONLY_SRC_ROOT", ebpf::rust_sources()?)
        .env("CARGO_TARGET_AARCH64_UNKNOWN_LINUX_GNU_LINKER", "aarch64-linux-gnu-gcc")
        .env("CARGO_PROFILE_RELEASE_DEBUG", "false")
        .env("CARGO_PROFILE_RELEASE_OPT_LEVEL", "1")
        .env("CARGO_TARGET_DIR", target().join("arm64"))
        .run()?;
    let qemu = super::emulator("arm")?;
    let system = debian::unpacked("system-arm64", Some("arm64"), |apt| {
        Ok(["busybox-static", "python3.11-minimal", "libpython3.11-minimal", "libexpat1", "zlib1g"]
            .map(String::from)
            .into_iter()
            .chain([apt.newest(KERNEL)?])
            .collect())
    })?;
    let bench = Bench::new();
    bench.run(&format!(
        "mkdir -p guest/lib guest/usr/bin guest/usr/lib; S='{}'; cp $(find $S -name busybox -type f -size +100k) '{}' $W/split.py guest
        cp $S/usr/bin/python3.11 guest/usr/bin; cp -r $S/usr/lib/python3.11 guest/usr/lib; cp $(find $S -name libz.so.1 -o -name libexpat.so.1) guest/lib
        aarch64-linux-gnu-gcc -O2 -fomit-frame-pointer -mbranch-protection=standard -w $W/frames.c -o guest/frames
        cp /usr/aarch64-linux-gnu/lib/{{ld-linux-aarch64.so.1,libc.so.6,libm.so.6,libgcc_s.so.1}} guest/lib
        aarch64-linux-gnu-gcc -O2 -g $W/counted.c -o guest/counted",
        system.display(),
        target().join(format!("arm64/{TRIPLE}/release/palpatine")).display(),
    ));
    let guest = Guest {
        qemu: &qemu,
        kernel: &system,
        machine: "qemu-system-aarch64 -M virt -cpu cortex-a57 -m 1G -icount shift=3",
        console: "ttyAMA0",
        is_shown: false,
    };
    let newer = Guest {
        machine: "qemu-system-aarch64 -M virt -cpu max,pauth-impdef=on,sve=off -m 1G -icount shift=1,sleep=off",
        ..guest
    };
    newer.check(
        &bench,
        "arm64 with pointer authentication",
        FRAMES,
        &UNWINDING,
        |function, report| {
            let (share, complete) = (report.share(function), report.figure("complete_stacks"));
            let outcome =
                format!("{:.1}% of the time, {:.1}% complete", 100.0 * share, 100.0 * complete);
            ensure!(
                share > if function == "sixty" { 0.55 } else { 0.95 } && complete > 0.98,
                "{outcome}: {}",
                report.0["summary"]
            );
            Ok(outcome)
        },
    )?;
    let whole_run = Cell::new(0.0);
    guest.check(&bench, "arm64", PRELUDE, &CASES, |case, report| check(case, report, &whole_run))
}

/// `whole_run` carries a recording's CPU time on to the case that looks at a window of it.
fn check(case: &str, report: &Report, whole_run: &Cell<f64>) -> Result<String> {
    let (instructions, ipc) =
        (report.figure("counters>instructions"), report.figure("metrics>ipc"));
    // The program is steady, so a window has the share of the instructions that it has of the time.
    // The time alone doesn't give the count: the kernel stops the PMU while it takes a sample.
    let ran = || report.figure("counters>task-clock");
    let expected =
        INSTRUCTIONS * if case.ends_with("intervals") { ran() / whole_run.get() } else { 1.0 };
    let mut outcome = format!("{instructions} instructions of {expected:.0}, IPC {ipc:.4}");
    // The count includes the interrupts that the program takes.
    ensure!(
        (0.98..1.1).contains(&(instructions / expected))
            && (ipc - 0.125).abs() < if case == "agent" { 0.01 } else { 0.003 },
        "{outcome}"
    );
    if case.ends_with("BPF") {
        whole_run.set(ran());
        outcome += &format!(
            "; {}; {}",
            planted_split(report, "cycles")?,
            planted_split(report, "instructions")?
        );
        let own = report.rows()[0]["metrics"]["ipc"].as_f64();
        ensure!(
            own.is_some_and(|ipc| (ipc - 0.125).abs() < 0.02),
            "the hottest function's IPC is {own:?}"
        );
    }
    Ok(outcome)
}
