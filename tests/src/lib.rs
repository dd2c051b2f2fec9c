//! Runs the release binary on real programs. Everything here panics on failure, as a test should.

mod bench;
pub mod fleet;
mod output;
mod phases;
pub mod simulations;
mod stalls;

use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::OnceLock;

pub use bench::{Bench, Ran, stop};
pub use output::{Folded, Report, assert_near, floor};
pub use phases::{Phases, Score};
pub use stalls::unstalled;

pub fn root() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().expect("the tests are inside the workspace")
}

/// How many times wider tolerances and waits are. An emulated CPU stretches start-ups and system
/// calls, but not the planted work, which goes by the clock.
pub fn slack() -> u32 {
    std::env::var("PALPATINE_SLACK").ok().and_then(|text| text.parse().ok()).unwrap_or(1)
}

/// The first on a real CPU, and the second on an emulated one, where the same work takes far longer.
pub fn by_cpu<T>(real: T, emulated: T) -> T {
    if slack() > 1 { emulated } else { real }
}

pub fn target() -> PathBuf {
    std::env::var_os("CARGO_TARGET_DIR").map_or_else(|| root().join("target"), PathBuf::from)
}

/// Where `cargo xtask test` puts the programs that it doesn't install.
pub fn tools() -> PathBuf {
    target().join("tools")
}

pub fn cargo(arguments: &str) -> Command {
    let mut command = Command::new("cargo");
    command.args(arguments.split_whitespace()).current_dir(root());
    // These describe xtask itself. Build scripts that watch them would run again for nothing.
    for (name, _) in std::env::vars()
        .filter(|(name, _)| name.starts_with("CARGO_PKG_") || name.starts_with("CARGO_MANIFEST_"))
    {
        command.env_remove(name);
    }
    command
}

/// A file or folder of other projects' test data, which is kept outside this one.
pub fn outside_data(name: &str) -> String {
    let folder =
        std::env::var_os("PALPATINE_DATA").map_or(root().join("../shared/data"), PathBuf::from);
    folder.join(name).display().to_string()
}

/// The binary in `PALPATINE`, or else a fresh release build.
pub fn binary() -> &'static Path {
    static BINARY: OnceLock<PathBuf> = OnceLock::new();
    BINARY.get_or_init(|| {
        std::env::var_os("PALPATINE").map(PathBuf::from).unwrap_or_else(|| {
            let built = cargo("build -q --release --locked").status();
            assert!(built.is_ok_and(|status| status.success()), "can't build palpatine");
            target().join("release/palpatine")
        })
    })
}

/// Why a need can't be met here. A need is `root`, `time`, a path, or a program or check of `doctor`.
pub fn lack(need: &str) -> Option<String> {
    static DOCTOR: OnceLock<serde_json::Value> = OnceLock::new();
    let doctor = DOCTOR.get_or_init(|| Bench::new().run("palpatine doctor --format json").json());
    let check = doctor["checks"].as_array()?.iter().find(|check| check["name"] == need);
    match check {
        Some(check) => (check["ok"] != true).then(|| check["detail"].to_string()),
        None if need == "time" => std::env::var_os("PALPATINE_SLOW_TESTS")
            .is_none()
            .then(|| "it is slow; run `cargo xtask test --all`".into()),
        None if need == "root" => {
            (!nix::unistd::geteuid().is_root()).then(|| "it needs root".into())
        }
        None => {
            let folders = std::env::var_os("PATH").unwrap_or_default();
            let found = std::env::split_paths(&folders)
                .chain([tools()])
                .any(|folder| folder.join(need).exists());
            (!found).then(|| format!("{need} is missing"))
        }
    }
}

pub fn say_skipped(why: &str) {
    use std::io::Write;
    // The test harness would hide what `eprintln` writes.
    writeln!(
        std::io::stderr(),
        "SKIPPED {}: {why}",
        std::thread::current().name().unwrap_or_default()
    )
    .ok();
}

/// Ends a test that can't run here, and says why.
#[macro_export]
macro_rules! needs {
    ($($need:expr),+) => {
        if let Some(lack) = [$($need),+].into_iter().find_map($crate::lack) {
            return $crate::say_skipped(&lack);
        }
    };
}
