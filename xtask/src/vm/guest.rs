//! A QEMU guest that runs one script from its initramfs, and powers off.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Stdio;

use anyhow::{Context, Result, ensure};
use palpatine_tests::{Report, Workdir};

use crate::debian::{self, Archive};

/// The start of each guest's `/init`. `result` prints a source's report as one line, without any
/// spaces, and removes the default recording.
const INIT: &str = r#"#!/busybox sh
/busybox --install -s /bin
mount -t proc none /proc; mount -t sysfs none /sys; mount -t devtmpfs none /dev
mount -t cgroup2 none /sys/fs/cgroup; mkdir /sys/fs/cgroup/job
result() {
    echo "RESULT $(/palpatine report --format json "$@" | tr -d ' \n')"
    rm -f palpatine.plp
}
"#;
const RESULT: &str = "RESULT ";

/// Unpacks Debian 13's QEMU for a family of CPUs, with its own C library. Debian 12's never starts
/// a second CPU under `-icount`.
pub fn fetch_qemu(family: &str) -> Result<PathBuf> {
    debian::unpack(&format!("qemu-10-{family}"), Archive::Release("trixie"), |apt| {
        apt.with_dependencies(&format!("qemu-system-{family}"))
    })
}

#[derive(Clone, Copy)]
pub struct Guest<'a> {
    /// The folder from [`fetch_qemu`].
    pub qemu: &'a Path,
    /// The folder of an unpacked kernel package.
    pub kernel: &'a Path,
    /// QEMU's program, and its flags for this machine.
    pub machine: &'a str,
    /// The kernel's name for the serial port.
    pub console: &'a str,
    /// Whether the console is shown as it is written, and the guest may take as long as it likes.
    pub is_watched: bool,
}

/// One recording to make in a guest. `E` says what is expected of it.
pub struct Case<E> {
    pub name: &'static str,
    /// Shell code that calls `result` once, at its end.
    pub script: &'static str,
    pub expected: E,
}

impl Guest<'_> {
    /// Boots with the files in the folder `guest`, runs a script, and returns the console's text.
    pub fn run(&self, dir: &Workdir, script: &str) -> Result<String> {
        dir.write("guest/init", format!("{INIT}{script}\n/busybox poweroff -f\n"));
        dir.run(
            "cd guest
            mkdir -p bin proc sys dev tmp
            chmod +x init
            find . | cpio --quiet -o -H newc > ../initramfs",
        );
        let Self { machine, console, .. } = self;
        let timeout = if self.is_watched { 0 } else { 900 };
        let status = dir
            .command(&format!(
                r#"LIB=$QEMU/usr/lib/x86_64-linux-gnu
                export QEMU_MODULE_DIR=$LIB/qemu
                timeout {timeout} $LIB/ld-linux-x86-64.so.2 --library-path $LIB \
                    $QEMU/usr/bin/{machine} -L $QEMU/usr/share/qemu -L $QEMU/usr/share/seabios \
                    -accel tcg -nodefaults -nic none -display none -no-reboot \
                    -chardev stdio,id=out,logfile=console,signal=off -serial chardev:out \
                    -kernel "$KERNEL"/boot/vmlinuz-* -initrd initramfs \
                    -append 'console={console} loglevel=1 panic=-1'"#
            ))
            .env("QEMU", self.qemu)
            .env("KERNEL", self.kernel)
            .stdout(if self.is_watched { Stdio::inherit() } else { Stdio::null() })
            .status()?;
        let bytes = fs::read(dir.path("console")).unwrap_or_default();
        let text = String::from_utf8_lossy(&bytes).into_owned();
        ensure!(status.success(), "QEMU ended with {status}: {text}");
        Ok(text)
    }

    /// Runs `prelude` and all the cases in one boot, and prints what `check` says of each case's
    /// report. If a check fails, the error has the rest of the console's text.
    pub fn run_cases<E>(
        &self,
        dir: &Workdir,
        title: &str,
        prelude: &str,
        cases: &[Case<E>],
        mut check: impl FnMut(&E, &Report) -> Result<String>,
    ) -> Result<()> {
        let scripts: Vec<&str> = cases.iter().map(|case| case.script).collect();
        let console = self.run(dir, &format!("{prelude}{}", scripts.join("\n")))?;
        let mut results = console.lines().filter_map(|line| line.strip_prefix(RESULT));
        let mut failures = Vec::new();
        for Case { name, expected, .. } in cases {
            let outcome = results
                .next()
                .and_then(|text| serde_json::from_str(text).ok())
                .context("the guest gave no report")
                .and_then(|json| check(expected, &Report { json }));
            match outcome {
                Ok(figures) => println!("{title}, {name}: {figures}"),
                Err(error) => failures.push(format!("{title}, {name}: {error:#}")),
            }
        }
        let messages: Vec<&str> =
            console.lines().filter(|line| !line.starts_with(RESULT)).collect();
        ensure!(failures.is_empty(), "{}\n{}", messages.join("\n"), failures.join("\n"));
        Ok(())
    }
}

/// Fails unless the recording's stacks were unwound in this place, `kernel` or `user`. Without
/// this, a case would pass in the mode without BPF when the verifier rejects a program.
pub fn check_unwound_in(place: &str, report: &Report) -> Result<()> {
    let summary = report.summary();
    ensure!(summary["unwind"] == place, "it wasn't unwound in {place} space: {summary}");
    Ok(())
}
