//! A temporary folder to compile and record programs in.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;
use std::process::{Command, ExitStatus, Stdio};
use std::time::{Duration, Instant};

use serde_json::Value;

use crate::paths::{binary, root, tools};
use crate::tolerance::slack;
use crate::{Folded, Phases, Report, fallback, real_or_emulated, unstalled};

/// Gives a simulation code one rank with one thread, and no network.
const SIMULATION_ENVIRONMENT: [(&str, &str); 5] = [
    ("OMP_NUM_THREADS", "1"),
    ("OPENBLAS_NUM_THREADS", "1"),
    ("OMPI_MCA_ess_singleton_isolated", "1"),
    ("OMPI_MCA_btl", "self"),
    ("OMPI_MCA_pml", "ob1"),
];

pub struct Workdir {
    folder: tempfile::TempDir,
    allows_fallback: bool,
}

/// What a script left when it ended.
pub struct Output {
    pub status: ExitStatus,
    pub stdout: String,
    pub stderr: String,
}

impl Output {
    pub fn json(&self) -> Value {
        serde_json::from_str(&self.stdout)
            .unwrap_or_else(|error| panic!("{error}: {}", self.stdout))
    }
}

impl Default for Workdir {
    fn default() -> Self {
        Self::new()
    }
}

impl Workdir {
    /// The folder is open to all, so that a test can work in it as another user.
    pub fn new() -> Self {
        let folder = tempfile::tempdir().unwrap();
        fs::set_permissions(folder.path(), Permissions::from_mode(0o777)).unwrap();
        Self { folder, allows_fallback: false }
    }

    /// For a test that takes BPF away from palpatine. In any other, falling back to the mode
    /// without BPF is a failure.
    pub fn allowing_fallback() -> Self {
        Self { allows_fallback: true, ..Self::new() }
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    pub fn read(&self, name: &str) -> String {
        String::from_utf8_lossy(&fs::read(self.path(name)).unwrap()).into_owned()
    }

    pub fn write(&self, name: &str, contents: impl AsRef<[u8]>) {
        fs::write(self.path(name), contents).unwrap();
    }

    /// A Bash script that ends at its first failure. It has `palpatine` on its path, `$W` for the
    /// folder of workloads and `$FIXTURES` for that of fixtures.
    pub fn command(&self, script: &str) -> Command {
        let path = format!(
            "{}:{}:{}",
            binary().parent().unwrap().display(),
            tools().display(),
            std::env::var("PATH").unwrap_or_default()
        );
        let mut command = Command::new("bash");
        command
            .args(["-o", "pipefail", "-ec", script])
            .current_dir(self.folder.path())
            .stdin(Stdio::null())
            .env("PATH", path)
            .env("W", root().join("tests/workloads"))
            .env("FIXTURES", root().join("tests/fixtures"))
            .envs(SIMULATION_ENVIRONMENT)
            .env_remove("DEBUGINFOD_URLS")
            .env_remove("COLUMNS");
        command
    }

    /// Runs a script that may fail. Palpatine must neither panic nor fall back in it.
    #[track_caller]
    pub fn try_run(&self, script: &str) -> Output {
        let output = self.command(script).output().unwrap();
        let stdout = String::from_utf8_lossy(&output.stdout).into_owned();
        let stderr = String::from_utf8_lossy(&output.stderr).into_owned();
        assert!(!stderr.contains("panicked"), "`{script}`: {stderr}");
        if !self.allows_fallback {
            fallback::assert_none(&stderr);
        }
        Output { status: output.status, stdout, stderr }
    }

    /// Runs a script that must succeed.
    #[track_caller]
    pub fn run(&self, script: &str) -> Output {
        let output = self.try_run(script);
        let Output { status, stderr, .. } = &output;
        assert!(status.success(), "`{script}` ended with {status}: {stderr}");
        output
    }

    /// Runs a script whose times will be checked. It must succeed, and may be run several times:
    /// see [`unstalled`].
    pub fn run_unstalled(&self, script: &str) -> Output {
        unstalled(|| self.run(script))
    }

    /// Asserts that a script ends with this exit code, and has this message on standard error.
    #[track_caller]
    pub fn assert_fails(&self, script: &str, code: i32, message: &str) {
        let Output { status, stderr, .. } = self.try_run(script);
        assert!(
            status.code() == Some(code) && stderr.contains(message),
            "`{script}` ended with {status}: {stderr}"
        );
    }

    /// Runs a script again and again until it succeeds, for at most a minute.
    #[track_caller]
    pub fn wait_for(&self, script: &str) {
        const TIMEOUT: Duration = Duration::from_secs(60);
        const SHORTEST_PAUSE: Duration = Duration::from_millis(20);
        const LONGEST_PAUSE: Duration = Duration::from_millis(300);
        let start = Instant::now();
        while !self.try_run(script).status.success() {
            assert!(
                start.elapsed() < TIMEOUT * slack(),
                "`{script}` never succeeded: {}",
                self.try_run("tail -n 8 *.log").stdout
            );
            let pause = (start.elapsed() / 8).clamp(SHORTEST_PAUSE, LONGEST_PAUSE);
            std::thread::sleep(pause * slack());
        }
    }

    /// Compiles the workload `NAME.c` as distributions do: optimized, and without frame pointers.
    pub fn compile(&self, name: &str) {
        self.compile_with(name, "");
    }

    /// Compiles the workload `NAME.c` with more flags, which override those of [`Self::compile`].
    pub fn compile_with(&self, name: &str, flags: &str) {
        let define = real_or_emulated("", "-DEMULATED");
        self.run(&format!(
            "cc -O2 -fomit-frame-pointer -pthread {define} $W/{name}.c -o {name} {flags}"
        ));
    }

    /// Records to the default file, and returns its report.
    #[track_caller]
    pub fn record(&self, arguments: &str) -> Report {
        self.run(&format!("palpatine record {arguments}"));
        self.report("")
    }

    #[track_caller]
    pub fn report(&self, arguments: &str) -> Report {
        let json = self.run(&format!("palpatine report --format json {arguments}")).json();
        let report = Report { json };
        // A recording keeps its notes, so this sees a fallback that `-q` kept off standard error.
        if !self.allows_fallback {
            fallback::assert_none(&report.summary()["notes"].to_string());
        }
        report
    }

    #[track_caller]
    pub fn phases(&self, arguments: &str) -> Phases {
        Phases { json: self.run(&format!("palpatine phases --format json {arguments}")).json() }
    }

    #[track_caller]
    pub fn diff(&self, arguments: &str) -> Value {
        self.run(&format!("palpatine diff --format json {arguments}")).json()
    }

    #[track_caller]
    pub fn folded(&self, arguments: &str) -> Folded {
        Folded::parse(&self.run(&format!("palpatine export --format folded {arguments}")).stdout)
    }
}
