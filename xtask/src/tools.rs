//! Installs what the tests need. Servers and interpreters that are better not installed on the
//! machine go to folders of our own.
//!
//! A failure here is only reported. The tests that need the missing tool are skipped and say so.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::Path;
use std::process::Command;

use anyhow::Result;
use palpatine_tests::paths::{NEW_GO, tools, virtual_env};

use crate::debian::{self, Archive};
use crate::shell::{Run, cache, conda_install, on_path, root, write_executable};
use crate::{released, slow_tools};

/// Debian's packages for the programs that the tests and the benchmark profile.
pub const WORKLOADS: &str =
    "g++ make lammps lammps-data lammps-examples gromacs hpcc openmpi-bin python3-numpy libc6-dbg";
/// Debian's packages for the programs that the tests compile, compare and look with.
const TEST_TOOLS: &str = "gfortran clang lld mold golang-1.19-go linux-perf chromium tmux curl openssl \
    libopenmpi-dev mpich libmpich-dev man-db python3-venv debuginfod iproute2 libcap2-bin util-linux bsdutils \
    llvm dwz xz-utils strace libjemalloc2 ruby ruby-dev php-cli node-acorn node-cjs-module-lexer node-undici";
const PYTHON_PACKAGES: &str = "opentelemetry-proto chdb py-spy numba pandas";
/// The runtimes from conda-forge: each package, its program, and the versions to test.
const RUNTIMES: [(&str, &str, &[&str]); 6] = [
    // Each CPython whose frames are read, and an older one.
    ("python", "python", &["3.9", "3.10", "3.11", "3.12", "3.13", "3.14"]),
    ("openjdk", "java", &["8", "11", "21", "25"]),
    ("nodejs", "node", &["22", "24", "26"]),
    ("ruby", "ruby", &["3.2", "3.3", "3.4", "4.0"]),
    ("php", "php", &["8.5"]),
    ("perl", "perl", &["5.30", "5.32", "5.44"]),
];

pub fn install_all() {
    debian::install(&format!("{WORKLOADS} {TEST_TOOLS}"));
    if !on_path("javac") {
        debian::install("default-jdk-headless");
    }
    report_failure(web_tools());
    fetch_private_tools();
}

/// Fetches the tools that go to folders of our own.
pub fn fetch_private_tools() {
    report_failure(python_packages());
    report_failure(servers());
    report_failure(interpreters());
    report_failure(debian_runtimes());
    report_failure(current_go());
}

/// Fetches what only the slow tests need.
pub fn fetch_for_slow_tests() {
    for fetch in slow_tools::ALL {
        report_failure(fetch());
    }
    report_failure(released::build());
}

fn report_failure(outcome: Result<()>) {
    if let Err(error) = outcome {
        eprintln!("{error:#}");
    }
}

/// ESLint, TypeScript and the browser's driver. Palpatine itself needs none of them.
pub fn web_tools() -> Result<()> {
    if !on_path("npm") {
        debian::install("npm");
    }
    if root().join("node_modules").exists() {
        return Ok(());
    }
    Command::new("npm").args(["ci", "--silent"]).current_dir(root()).run()
}

fn python_packages() -> Result<()> {
    let folder = virtual_env();
    let installed = folder.join("ready");
    if fs::read_to_string(&installed).is_ok_and(|packages| packages == PYTHON_PACKAGES) {
        return Ok(());
    }
    Command::new("/usr/bin/python3").args(["-m", "venv"]).arg(&folder).run()?;
    Command::new(folder.join("bin/pip"))
        .args(["install", "-q"])
        .args(PYTHON_PACKAGES.split(' '))
        .run()?;
    Ok(fs::write(installed, PYTHON_PACKAGES)?)
}

fn interpreters() -> Result<()> {
    fs::create_dir_all(tools())?;
    for (package, program, versions) in RUNTIMES {
        for version in versions {
            let folder = cache().join(format!("{package}-{version}"));
            let installed = folder.join("bin").join(program);
            if !installed.exists() {
                conda_install(&folder, &[&format!("{package}={version}")])?;
            }
            let link = tools().join(format!("conda-{program}{version}"));
            if !link.exists() {
                symlink(installed, link)?;
            }
        }
    }
    Ok(())
}

/// PHP's server, which installing would start, and Node's library, which may be in conflict with
/// the machine's own Node. The program around that library only calls it.
fn debian_runtimes() -> Result<()> {
    let folder = debian::unpack("runtimes", Archive::Own, |apt| {
        let mut packages = apt.with_dependencies("libuv1")?;
        packages.extend(
            ["libnode108", "libc-ares2", "php8.2-fpm", "libfcgi-bin", "libfcgi0ldbl"]
                .map(String::from),
        );
        Ok(packages)
    })?;
    let lib = folder.join(format!("usr/lib/{}-linux-gnu", std::env::consts::ARCH));
    if !folder.join("usr/bin/debian-node").exists() {
        let source = folder.join("node.cpp");
        fs::write(
            &source,
            "namespace node { int Start(int, char **); }\nint main(int n, char **v) { return node::Start(n, v); }\n",
        )?;
        Command::new("c++")
            .args([source, lib.join("libnode.so.108")])
            .args(["-Wl,--allow-shlib-undefined", "-o"])
            .arg(folder.join("usr/bin/debian-node"))
            .run()?;
    }
    write_launcher(&folder, "usr/bin", "debian-node")?;
    write_launcher(&folder, "usr/bin", "cgi-fcgi")?;
    write_launcher(&folder, "usr/sbin", "php-fpm8.2")
}

fn current_go() -> Result<()> {
    let folder = cache().join("go-1.26");
    let go = folder.join("bin/go");
    if !go.exists() {
        conda_install(&folder, &["go-nocgo=1.26"])?;
    }
    fs::create_dir_all(tools())?;
    write_executable(&tools().join(NEW_GO), &format!("#!/bin/sh\nexec '{}' \"$@\"\n", go.display()))
}

/// ClickHouse and promtool. Their packages are only unpacked, since installing would start
/// services.
fn servers() -> Result<()> {
    let folder = debian::unpack("servers", Archive::Own, |apt| {
        let mut packages = apt.with_dependencies("clickhouse-server")?;
        packages.push("prometheus".into());
        Ok(packages)
    })?;
    write_launcher(&folder, "usr/sbin", "clickhouse-server")?;
    write_launcher(&folder, "usr/bin", "promtool")
}

/// Puts a script on the tests' path that runs an unpacked program with its unpacked libraries.
fn write_launcher(unpacked: &Path, folder: &str, program: &str) -> Result<()> {
    let unpacked = unpacked.display();
    let lib = format!("lib/{}-linux-gnu", std::env::consts::ARCH);
    let libraries = format!("{unpacked}/usr/{lib}:{unpacked}/{lib}");
    let script = format!(
        "#!/bin/sh\nLD_LIBRARY_PATH='{libraries}' exec '{unpacked}/{folder}/{program}' \"$@\"\n"
    );
    fs::create_dir_all(tools())?;
    write_executable(&tools().join(program), &script)
}
