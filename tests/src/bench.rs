//! A folder to build and record programs in.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;
use std::process::{Child, Command, ExitStatus, Stdio};
use std::time::{Duration, Instant};

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use serde_json::Value;

use crate::{Folded, Phases, Report, binary, root, simulations, tools, unstalled};

pub struct Bench(tempfile::TempDir);

pub struct Ran {
    pub status: ExitStatus,
    pub out: String,
    pub err: String,
}

impl Ran {
    pub fn json(&self) -> Value {
        serde_json::from_str(&self.out).unwrap_or_else(|error| panic!("{error}: {}", self.out))
    }
}

impl Default for Bench {
    fn default() -> Self {
        Self::new()
    }
}

impl Bench {
    /// The folder is open to all, so that a test can work in it as another user.
    pub fn new() -> Self {
        let folder = tempfile::tempdir().unwrap();
        fs::set_permissions(folder.path(), Permissions::from_mode(0o777)).unwrap();
        Self(folder)
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    pub fn text(&self, name: &str) -> String {
        String::from_utf8_lossy(&fs::read(self.path(name)).unwrap()).into_owned()
    }

    /// A shell command with `palpatine` on its path, and `$W` for the folder of workloads.
    pub fn command(&self, script: &str) -> Command {
        let path = std::env::var("PATH").unwrap_or_default();
        let mut command = Command::new("bash");
        command
            .args(["-o", "pipefail", "-ec", script])
            .current_dir(self.0.path())
            .stdin(Stdio::null());
        command.env(
            "PATH",
            format!("{}:{}:{path}", binary().parent().unwrap().display(), tools().display()),
        );
        command
            .env("W", root().join("tests/workloads"))
            .env("FIXTURES", root().join("tests/fixtures"));
        command.envs(simulations::ENVIRONMENT).env_remove("DEBUGINFOD_URLS").env_remove("COLUMNS");
        command
    }

    pub fn attempt(&self, script: &str) -> Ran {
        let output = self.command(script).output().unwrap();
        let [out, err] = [output.stdout, output.stderr]
            .map(|bytes| String::from_utf8_lossy(&bytes).into_owned());
        assert!(!err.contains("panicked"), "`{script}`: {err}");
        Ran { status: output.status, out, err }
    }

    /// As `attempt`, and it must succeed.
    pub fn run(&self, script: &str) -> Ran {
        let ran = self.attempt(script);
        assert!(ran.status.success(), "`{script}` ended with {}: {}", ran.status, ran.err);
        ran
    }

    /// As `run`, for a script whose times will be checked. It may run several times.
    pub fn timed(&self, script: &str) -> Ran {
        unstalled(|| self.run(script))
    }

    /// It must fail with this exit code, and say this.
    pub fn refuses(&self, script: &str, code: i32, message: &str) {
        let ran = self.attempt(script);
        assert!(
            ran.status.code() == Some(code) && ran.err.contains(message),
            "`{script}` ended with {}: {}",
            ran.status,
            ran.err
        );
    }

    /// Compiles a C workload as distributions do: optimized, and without frame pointers.
    pub fn build(&self, name: &str, flags: &str) -> &Self {
        let place = crate::by_cpu("", "-DEMULATED");
        self.run(&format!(
            "cc -O2 -fomit-frame-pointer -pthread {place} $W/{name}.c -o {name} {flags}"
        ));
        self
    }

    /// Records to the default file, and returns its report.
    pub fn record(&self, arguments: &str) -> Report {
        self.run(&format!("palpatine record {arguments}"));
        self.report("")
    }

    pub fn report(&self, arguments: &str) -> Report {
        Report(self.run(&format!("palpatine report --format json {arguments}")).json())
    }

    pub fn phases(&self, arguments: &str) -> Phases {
        Phases(self.run(&format!("palpatine phases --format json {arguments}")).json())
    }

    pub fn folded(&self, arguments: &str) -> Folded {
        Folded::parse(&self.run(&format!("palpatine export --format folded {arguments}")).out)
    }

    /// Waits until a script succeeds.
    pub fn wait_for(&self, script: &str) {
        let start = Instant::now();
        while !self.attempt(script).status.success() {
            assert!(
                start.elapsed() < Duration::from_secs(60) * crate::slack(),
                "`{script}` never succeeded: {}",
                self.attempt("tail -n 8 *.log").out
            );
            std::thread::sleep(
                (start.elapsed() / 8).clamp(Duration::from_millis(20), Duration::from_millis(300))
                    * crate::slack(),
            );
        }
    }
}

/// Sends a signal to a child, and waits for its end.
pub fn stop(mut child: Child, signal: Signal) -> ExitStatus {
    kill(Pid::from_raw(child.id() as i32), signal).unwrap();
    child.wait().unwrap()
}
