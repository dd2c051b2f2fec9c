//! Where the binary, the tools and the data are.

use std::env;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::OnceLock;

/// Debian's Go, which comes with a prebuilt pprof and isn't on the path.
pub const GO: &str = "/usr/lib/go-1.19/bin/go";
/// A current Go, among the [`tools`].
pub const NEW_GO: &str = "conda-go";

/// The Debian system that tests boot, among the [`tools`].
pub const MACHINE_IMAGE: &str = "debian-machine";
/// The last release.
pub const RELEASED_COMMIT: &str = "3225f27";

/// Where `cargo xtask tools --all` puts the binary of [`RELEASED_COMMIT`]. Its folder has that commit's files.
pub fn released_binary() -> PathBuf {
    tools().join("released/palpatine")
}

/// The workspace's folder.
pub fn root() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().expect("the tests are inside the workspace")
}

/// Cargo's build folder.
pub fn target() -> PathBuf {
    env::var_os("CARGO_TARGET_DIR").map_or_else(|| root().join("target"), PathBuf::from)
}

/// Where `cargo xtask tools` puts the programs that it doesn't install on the machine.
pub fn tools() -> PathBuf {
    target().join("tools")
}

/// The virtual environment that has chdb, py-spy and OpenTelemetry's decoder.
pub fn virtual_env() -> PathBuf {
    target().join("python")
}

/// The interpreter of the [`virtual_env`], quoted for a shell.
pub fn python() -> String {
    format!("'{}'", virtual_env().join("bin/python").display())
}

/// The command for [`NEW_GO`], with a build cache that all tests share.
pub fn new_go() -> String {
    format!("GOCACHE='{}' {NEW_GO}", target().join("go-cache").display())
}

/// A file or folder of other projects' test data, which is kept outside this repository.
pub fn outside_data(name: &str) -> String {
    let default = || root().join("../shared/data");
    let folder = env::var_os("PALPATINE_DATA").map_or_else(default, PathBuf::from);
    folder.join(name).display().to_string()
}

/// The binary under test: the one in `PALPATINE`, or else a fresh release build.
pub fn binary() -> &'static Path {
    static BINARY: OnceLock<PathBuf> = OnceLock::new();
    BINARY.get_or_init(|| {
        if let Some(given) = env::var_os("PALPATINE") {
            let given = std::path::absolute(given).unwrap();
            // Scripts find it on the path, so under another name they would run an installed one.
            assert!(given.ends_with("palpatine"), "PALPATINE must be a file named `palpatine`");
            return given;
        }
        let built = cargo("build --release --locked").status();
        assert!(built.is_ok_and(|status| status.success()), "can't build palpatine");
        target().join("release/palpatine")
    })
}

/// A Cargo command in the workspace's folder.
pub fn cargo(arguments: &str) -> Command {
    let mut command = Command::new("cargo");
    command.args(arguments.split_whitespace()).current_dir(root());
    // Cargo set these to describe the running program. Build scripts that watch them would run
    // again for nothing.
    for (name, _) in env::vars() {
        if name.starts_with("CARGO_PKG_") || name.starts_with("CARGO_MANIFEST_") {
            command.env_remove(name);
        }
    }
    command
}
