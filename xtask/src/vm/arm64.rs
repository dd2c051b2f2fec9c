//! arm64: unwinding, loops, and the hardware path on QEMU's emulated PMU. That PMU counts exactly, at one
//! instruction in 8 cycles.

use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use palpatine_tests::{Json, Report, Workdir, check_planted_loop};

use super::guest::{Case, Guest, check_unwound_in, fetch_qemu};
use super::{ALL_WALKERS, check_all_walkers, check_planted_split};
use crate::debian::{self, Archive};
use crate::shell::{Run, cargo, target};
use crate::toolchain;

const TRIPLE: &str = "aarch64-unknown-linux-gnu";
const KERNEL_PACKAGES: &str = r"^linux-image-6\.1\.0-[0-9]+-cloud-arm64-unsigned$";
const USER_PACKAGES: [&str; 7] = [
    "perl-base",
    "libcrypt1",
    "busybox-static",
    "python3.11-minimal",
    "libpython3.11-minimal",
    "libexpat1",
    "zlib1g",
];

const WITH_PMU: &str = "qemu-system-aarch64 -M virt -cpu cortex-a57 -m 1G -icount shift=3";
const WITH_POINTER_AUTHENTICATION: &str =
    "qemu-system-aarch64 -M virt -cpu max,pauth-impdef=on,sve=off -m 1G -icount shift=1,sleep=off";

/// How many instructions the workload `counted` runs.
const INSTRUCTIONS: f64 = 4e8;
const IPC: f64 = 0.125;

/// How a case counts the workload `counted`.
enum Counting {
    /// By the agent, which estimates counters from their overflows.
    Agent,
    /// The agent at a high rate, with events for user and kernel mode apart.
    AgentInTurns,
    Stat,
    /// By `record`, with its stacks unwound in this place.
    Record(&'static str),
    /// As a time window of the last recording.
    Window,
}

const COUNTING_PRELUDE: &str = r#"
record() {
    /palpatine record -q --no-steps -F 199 -e cycles,instructions "$@" -- /counted
    cp palpatine.plp kept
    result
}
"#;
const WINDOW: &str = "result kept --from 1s --to 2s";
const COUNTING_CASES: [Case<Counting>; 9] = [
    // The PMU has seven counters. These are nine events, and so take turns.
    Case {
        name: "agent with too many events",
        script: "events=r08,r08:u,r08:k,r11,r11:u,r11:k,instructions:u
            /palpatine agent --store turns --window 1s -F 999 --cpu-budget 100% --count $events &
            while ! ls turns | grep -q plp && kill -0 $!; do sleep 1; done
            /counted; kill $!; wait
            result turns --where process=counted",
        expected: Counting::AgentInTurns,
    },
    Case {
        name: "BPF with too many events",
        script: "/palpatine record -q --no-steps -F 199 --unwind kernel \\
                --count '{r08,r08:u,r08:k,r11,r11:u},{r11:k,instructions:u,instructions:k,cycles:u}' -- /counted
            result",
        expected: Counting::Stat,
    },
    Case {
        name: "agent",
        script: "/palpatine agent --store store --window 1s -F 199 --cpu-budget 100% &
            while ! ls store | grep -q plp && kill -0 $!; do sleep 1; done
            /counted; kill $!; wait
            result store --where process=counted",
        expected: Counting::Agent,
    },
    Case {
        name: "stat",
        script: "/palpatine stat -o palpatine.plp -- /counted; result",
        expected: Counting::Stat,
    },
    Case {
        name: "passes",
        script: "groups='{cycles,r08,r08,r08,r08},{instructions,r08,r08,r08}'
            /palpatine stat --passes -e $groups -o palpatine.plp -- sh -c 'echo pass; exec /counted'
            result",
        expected: Counting::Stat,
    },
    Case { name: "BPF", script: "record --unwind kernel", expected: Counting::Record("kernel") },
    Case { name: "BPF intervals", script: WINDOW, expected: Counting::Window },
    Case { name: "no BPF", script: "record --unwind user", expected: Counting::Record("user") },
    Case { name: "no BPF intervals", script: WINDOW, expected: Counting::Window },
];

/// The self-test as it is, and with the code of cycles in the place of that of instructions. What
/// is expected is the verdict on the count of instructions.
const SELF_TEST_PRELUDE: &str = r#"
self_test() { echo "RESULT $(/palpatine doctor --self-test --format json "$@" | tr -d '\n')"; }
"#;
const SELF_TEST_CASES: [Case<&str>; 2] = [
    Case { name: "self-test", script: "self_test", expected: "passed" },
    Case {
        name: "self-test with a wrong code",
        script: r#"echo '{"events": {"instructions": {"code": "0x11"}}}' > wrong.json
            self_test --event-file wrong.json"#,
        expected: "failed",
    },
];

/// A function that must have more than a share of the time, in complete stacks.
struct Hot {
    function: &'static str,
    least_share: f64,
}

const UNWINDING_PRELUDE: &str = r#"
frames() {
    mode=$1; shift
    /palpatine record -q --no-steps -F 499 --unwind $mode -- /frames "$@"
    result $SELECTION
}
"#;
/// Programs without frame pointers and with signed return addresses. While tables load, unwinding
/// takes a copy of the stack, which a huge frame or a second stack doesn't fit. So those two cases
/// leave out their start.
const UNWINDING_CASES: [Case<Hot>; 9] = [
    nearly_all_in("recurse", "frames kernel recurse 300"),
    nearly_all_in("huge_frame", "SELECTION='--from 300ms' frames kernel huge_frame"),
    nearly_all_in("with_alloca", "frames kernel with_alloca 999"),
    nearly_all_in("interrupted", "SELECTION='--from 300ms' frames kernel interrupted 1"),
    nearly_all_in("through_plt", "frames kernel through_plt"),
    nearly_all_in("through_vdso", "frames kernel through_vdso"),
    nearly_all_in("through_kernel", "frames kernel through_kernel"),
    nearly_all_in("interrupted", "frames user interrupted 0"),
    Case {
        name: "Python",
        script: "/palpatine record -q --no-steps -F 499 -- /usr/bin/python3.11 -SE /split.py 3000
            result",
        expected: Hot { function: "sixty", least_share: 0.55 },
    },
];

/// Each report gets the field `truth`, with what the planted program printed of its loop.
const LOOP_PRELUDE: &str = r#"
planted() {
    mode=$1; shift
    /palpatine record -q --no-steps --unwind $mode -- "$@" > truth
    /palpatine report --format json | tr -d '\n' | sed "s/^{/RESULT {\"truth\": $(cat truth),/"
    echo
}
"#;
/// What is expected is the function that holds the loop.
const LOOP_CASES: [Case<&str>; 4] = [
    Case { name: "triad", script: "planted kernel /loops-O2 triad 1000", expected: "triad" },
    Case {
        name: "vectorized triad",
        script: "planted user /loops-O3 triad 1000",
        expected: "triad",
    },
    Case { name: "columns", script: "planted user /loops-O2 columns 300", expected: "columns" },
    Case {
        name: "columns at -O3",
        script: "planted kernel /loops-O3 columns 300",
        expected: "columns",
    },
];

const fn nearly_all_in(function: &'static str, script: &'static str) -> Case<Hot> {
    Case { name: function, script, expected: Hot { function, least_share: 0.95 } }
}

pub fn run() -> Result<()> {
    debian::install("cpio gcc-aarch64-linux-gnu libc6-dev-arm64-cross");
    let binary = cross_compile()?;
    let qemu = fetch_qemu("arm")?;
    let system = debian::unpack("system-arm64-2", Archive::Architecture("arm64"), |apt| {
        let mut packages = USER_PACKAGES.map(String::from).to_vec();
        packages.push(apt.newest(KERNEL_PACKAGES)?);
        Ok(packages)
    })?;
    let dir = Workdir::new();
    fill_guest_folder(&dir, &system, &binary)?;
    let guest = |machine| Guest {
        qemu: &qemu,
        kernel: &system,
        machine,
        console: "ttyAMA0",
        is_watched: false,
    };

    guest(WITH_POINTER_AUTHENTICATION).run_cases(
        &dir,
        "arm64 with pointer authentication",
        UNWINDING_PRELUDE,
        &UNWINDING_CASES,
        check_unwinding,
    )?;
    let walkers = [Case { name: "every runtime's walker", script: ALL_WALKERS, expected: () }];
    guest(WITH_POINTER_AUTHENTICATION)
        .run_cases(&dir, "arm64", "", &walkers, |(), report| check_all_walkers(report))?;
    guest(WITH_POINTER_AUTHENTICATION).run_cases(
        &dir,
        "arm64",
        LOOP_PRELUDE,
        &LOOP_CASES,
        |function, report| {
            let found = report.json["loops"].entry("function", function);
            check_planted_loop(found, &report.json["truth"]).map_err(anyhow::Error::msg)?;
            Ok(found.to_string())
        },
    )?;
    guest(WITH_PMU).run_cases(
        &dir,
        "arm64",
        SELF_TEST_PRELUDE,
        &SELF_TEST_CASES,
        check_self_test,
    )?;
    let mut recorded_cpu_ns = 0.0;
    guest(WITH_PMU).run_cases(&dir, "arm64", COUNTING_PRELUDE, &COUNTING_CASES, |how, report| {
        check_counting(how, report, &mut recorded_cpu_ns)
    })
}

/// Builds palpatine for arm64, with the standard library too, so that no Rust target need be
/// installed.
fn cross_compile() -> Result<PathBuf> {
    let folder = target().join("arm64");
    cargo(&format!("build --release --locked --target {TRIPLE} -Zbuild-std=std,panic_unwind"))
        .env("RUSTC_BOOTSTRAP", "1")
        .env("__CARGO_TESTS_ONLY_SRC_ROOT", toolchain::rust_sources()?)
        .env("CARGO_TARGET_AARCH64_UNKNOWN_LINUX_GNU_LINKER", "aarch64-linux-gnu-gcc")
        .env("CARGO_PROFILE_RELEASE_DEBUG", "false")
        .env("CARGO_PROFILE_RELEASE_OPT_LEVEL", "1")
        .env("CARGO_TARGET_DIR", &folder)
        .run()?;
    Ok(folder.join(TRIPLE).join("release/palpatine"))
}

/// Makes the folder `guest`, with palpatine, the workloads and what they need of the unpacked
/// `system`.
fn fill_guest_folder(dir: &Workdir, system: &Path, binary: &Path) -> Result<()> {
    dir.command(
        r#"mkdir -p guest/lib guest/usr/bin guest/usr/lib
        cp $(find $SYSTEM -name busybox -type f -size +100k) "$BINARY" $W/split.p[yl] $SYSTEM/usr/bin/perl guest
        cp $SYSTEM/usr/bin/python3.11 guest/usr/bin
        cp -r $SYSTEM/usr/lib/python3.11 guest/usr/lib
        cp $(find $SYSTEM -name libz.so.1 -o -name libexpat.so.1 -o -name libcrypt.so.1) guest/lib
        cp /usr/aarch64-linux-gnu/lib/{ld-linux-aarch64.so.1,libc.so.6,libm.so.6,libgcc_s.so.1} \
            guest/lib
        aarch64-linux-gnu-gcc -O2 -fomit-frame-pointer -mbranch-protection=standard -w \
            $W/frames.c -o guest/frames
        aarch64-linux-gnu-gcc -O2 -g $W/counted.c -o guest/counted
        for level in O2 O3; do
            aarch64-linux-gnu-gcc -$level -g -mbranch-protection=standard $W/loops.c -o guest/loops-$level
        done"#,
    )
    .env("SYSTEM", system)
    .env("BINARY", binary)
    .run()
}

fn check_unwinding(hot: &Hot, report: &Report) -> Result<String> {
    let share = report.share(hot.function);
    let complete = report.figure("complete_stacks");
    let figures = format!("{:.1}% of the time, {:.1}% complete", 100.0 * share, 100.0 * complete);
    ensure!(share > hot.least_share && complete > 0.98, "{figures}: {}", report.summary());
    Ok(figures)
}

/// The count of instructions must have the `expected` verdict, and no other check may fail.
fn check_self_test(expected: &&str, output: &Report) -> Result<String> {
    let checks = &output.json["self_test"];
    let counted = checks.entry("check", "additions: instructions");
    ensure!(counted["verdict"] == *expected, "{counted}");
    let with = |verdict| {
        let all = checks.as_array().into_iter().flatten();
        all.filter(move |check| check["verdict"] == verdict)
    };
    ensure!(with("failed").all(|check| check == counted), "{:?}", Vec::from_iter(with("failed")));
    // Instructions, cycles, sampling, unwinding and loops can be checked here.
    let [passed, failed, not_run] = ["passed", "failed", "not_run"].map(|of| with(of).count());
    ensure!(passed + failed >= 13, "{:?}", Vec::from_iter(with("not_run")));
    Ok(format!("{passed} passed, {failed} failed, {not_run} not run"))
}

/// `recorded_cpu_ns` carries a recording's CPU time on to the case that looks at a window of it.
fn check_counting(how: &Counting, report: &Report, recorded_cpu_ns: &mut f64) -> Result<String> {
    let instructions = report.figure("counters>instructions");
    let ipc = report.figure("metrics>ipc");
    // The program is steady, so a window has the share of the instructions that it has of the time.
    // The time alone doesn't give the count: the kernel stops the PMU while it takes a sample.
    let expected = match how {
        Counting::Window => INSTRUCTIONS * report.figure("counters>task-clock") / *recorded_cpu_ns,
        // So many interrupts add much, so the planted figure is compared with user mode alone.
        Counting::AgentInTurns => {
            let [user, kernel] = ["instructions:u", "r08:k"]
                .map(|event| report.figure(&format!("counters>{event}")));
            ensure!(
                (user / INSTRUCTIONS - 1.0).abs() < 0.05,
                "{user} in user mode, {kernel} in the kernel"
            );
            println!("arm64, in turns: {user} instructions in user mode, {kernel} in the kernel");
            INSTRUCTIONS + kernel
        }
        _ => INSTRUCTIONS,
    };
    let mut figures = format!("{instructions} instructions of {expected:.0}, IPC {ipc:.4}");
    // The count includes the interrupts that the program takes.
    ensure!((0.98..1.1).contains(&(instructions / expected)), "{figures}");
    let ipc_tolerance =
        if matches!(how, Counting::Agent | Counting::AgentInTurns) { 0.01 } else { 0.003 };
    ensure!((ipc - IPC).abs() < ipc_tolerance, "{figures}");

    if let Counting::Record(place) = how {
        *recorded_cpu_ns = report.figure("counters>task-clock");
        check_unwound_in(place, report)?;
        for event in ["cycles", "instructions"] {
            figures += &format!("; {}", check_planted_split(report, event)?);
        }
        let hottest = report.rows()[0]["metrics"]["ipc"].as_f64();
        ensure!(
            hottest.is_some_and(|ipc| (ipc - IPC).abs() < 0.02),
            "the hottest function's IPC is {hottest:?}"
        );
    }
    Ok(figures)
}
