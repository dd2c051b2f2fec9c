//! Boots other kernels and CPUs in QEMU and records there.

pub mod arm64;
pub mod suite;
pub mod x86_64;

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Stdio;

use anyhow::{Context, Result, ensure};
use palpatine_tests::{Bench, Report};

use crate::debian;

/// `result` turns the last recording into one line, without any spaces. Each case's commands end with it.
const INIT: &str = r#"#!/busybox sh
/busybox --install -s /bin
mount -t proc none /proc; mount -t sysfs none /sys; mount -t devtmpfs none /dev
mount -t cgroup2 none /sys/fs/cgroup; mkdir /sys/fs/cgroup/job
result() { echo "RESULT $(/palpatine report --format json "$@" | tr -d ' \n')"; rm -f palpatine.plp; }
"#;

/// Debian 13's QEMU, with its own C library. Debian 12's never starts a second CPU under `-icount`.
fn emulator(family: &str) -> Result<PathBuf> {
    debian::unpacked_from(&format!("qemu-10-{family}"), None, Some("trixie"), |apt| {
        apt.with_dependencies(&format!("qemu-system-{family}"))
    })
}

struct Guest<'a> {
    /// Unpacked packages.
    qemu: &'a Path,
    kernel: &'a Path,
    /// QEMU's program and its flags for this machine, and the kernel's console.
    machine: &'a str,
    console: &'a str,
    /// Whether its output appears as it comes, and it may take as long as it likes.
    is_shown: bool,
}

impl Guest<'_> {
    /// Runs `script` with the files in the folder `guest`. Returns its results, and all its output.
    fn run(&self, bench: &Bench, script: &str) -> Result<(Vec<Option<Report>>, String)> {
        fs::write(bench.path("guest/init"), format!("{INIT}{script}\n/busybox poweroff -f\n"))?;
        bench.run("cd guest; mkdir -p bin proc sys dev tmp; chmod +x init; find . | cpio --quiet -o -H newc > ../initramfs");
        let Self { machine, console, .. } = self;
        let seconds = if self.is_shown { 0 } else { 900 };
        let mut qemu = bench.command(&format!(
            "Q='{}'; L=$Q/usr/lib/x86_64-linux-gnu; export QEMU_MODULE_DIR=$L/qemu
            timeout {seconds} $L/ld-linux-x86-64.so.2 --library-path $L $Q/usr/bin/{machine} -L $Q/usr/share/qemu -L $Q/usr/share/seabios -accel tcg \
                -nodefaults -nic none -display none -no-reboot -chardev stdio,id=out,logfile=console,signal=off -serial chardev:out \
                -kernel '{}'/boot/vmlinuz-* -initrd initramfs -append 'console={console} loglevel=1 panic=-1'",
            self.qemu.display(),
            self.kernel.display(),
        ));
        let status =
            qemu.stdout(if self.is_shown { Stdio::inherit() } else { Stdio::null() }).status()?;
        let output = String::from_utf8_lossy(&fs::read(bench.path("console")).unwrap_or_default())
            .into_owned();
        ensure!(status.success(), "QEMU ended with {status}: {output}");
        let (results, rest): (Vec<&str>, Vec<&str>) =
            output.lines().partition(|line| line.starts_with("RESULT "));
        Ok((
            results.iter().map(|line| serde_json::from_str(&line[7..]).ok().map(Report)).collect(),
            rest.join("\n"),
        ))
    }

    /// Prints what `check` says of each case's result, and fails with the guest's output.
    fn check(
        &self,
        bench: &Bench,
        title: &str,
        prelude: &str,
        cases: &[(&str, &str)],
        check: impl Fn(&str, &Report) -> Result<String>,
    ) -> Result<()> {
        let script: String = cases.iter().map(|(_, commands)| format!("{commands}\n")).collect();
        let (results, output) = self.run(bench, &format!("{prelude}{script}"))?;
        let mut failures = Vec::new();
        for (at, (case, _)) in cases.iter().enumerate() {
            let outcome = results
                .get(at)
                .and_then(Option::as_ref)
                .context("the guest gave no report")
                .and_then(|report| check(case, report));
            match outcome {
                Ok(outcome) => println!("{title}, {case}: {outcome}"),
                Err(error) => failures.push(format!("{title}, {case}: {error:#}")),
            }
        }
        ensure!(failures.is_empty(), "{output}\n{}", failures.join("\n"));
        Ok(())
    }
}

/// The `split` workload's shares of one event, if they are the planted ones.
fn planted_split(report: &Report, event: &str) -> Result<String> {
    let shares = ["sixty", "thirty", "ten"].map(|name| report.cost(name, "total", event));
    let shares = shares.map(|cost| cost / shares.iter().sum::<f64>());
    let (complete, lost) = (report.figure("complete_stacks"), report.figure("lost"));
    let outcome =
        format!("{event} split {shares:.2?}, {:.1}% complete, {lost} lost", 100.0 * complete);
    let is_near =
        shares.iter().zip([0.6, 0.3, 0.1]).all(|(found, planted)| (found - planted).abs() < 0.03);
    ensure!(
        is_near && complete > 0.99 && lost == 0.0,
        "{outcome}: {}",
        report.0["summary"]["truncated_by_cause"]
    );
    Ok(outcome)
}
