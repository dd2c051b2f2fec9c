//! Servers and readers that the tests need and that are better not installed on the machine.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::process::Command;

use anyhow::{Result, ensure};
use palpatine_tests::tools;

use crate::debian;
use crate::shell::{Run, cache, on_path, target};

const PYTHON_PACKAGES: &str = "opentelemetry-proto chdb py-spy";

/// What can't be had is reported, and its tests say that they were skipped.
pub fn fetch() {
    let steps: [fn() -> Result<()>; 3] = [python, servers, interpreters];
    steps.iter().for_each(|step| step().unwrap_or_else(|error| eprintln!("{error:#}")));
}

fn python() -> Result<()> {
    let python = target().join("python");
    if fs::read_to_string(python.join("ready")).ok().as_deref() != Some(PYTHON_PACKAGES) {
        Command::new("/usr/bin/python3").args(["-m", "venv"]).arg(&python).run()?;
        Command::new(python.join("bin/pip"))
            .args(["install", "-q"])
            .args(PYTHON_PACKAGES.split(' '))
            .run()?;
        fs::write(python.join("ready"), PYTHON_PACKAGES)?;
    }
    Ok(())
}

/// Each CPython whose frames are read, and an older one, from conda-forge.
fn interpreters() -> Result<()> {
    ensure!(on_path("micromamba"), "without micromamba, only Debian's Python is tested");
    fs::create_dir_all(tools())?;
    for version in ["3.9", "3.10", "3.11", "3.12", "3.13", "3.14"] {
        let (folder, link) = (
            cache().join(format!("python-{version}")),
            tools().join(format!("conda-python{version}")),
        );
        if !folder.join("bin/python").exists() {
            Command::new("micromamba")
                .args([
                    "create",
                    "-q",
                    "-y",
                    "-c",
                    "conda-forge",
                    &format!("python={version}"),
                    "-p",
                ])
                .arg(&folder)
                .run()?;
        }
        if !link.exists() {
            std::os::unix::fs::symlink(folder.join("bin/python"), link)?;
        }
    }
    Ok(())
}

/// Installing these packages would start their services.
fn servers() -> Result<()> {
    let folder = debian::unpacked("servers", None, |apt| {
        Ok([apt.with_dependencies("clickhouse-server")?, vec!["prometheus".into()]].concat())
    })?;
    ["usr/sbin/clickhouse-server", "usr/bin/promtool"]
        .iter()
        .try_for_each(|program| wrap(&folder, program))
}

/// Puts an unpacked program on the tests' path.
fn wrap(folder: &Path, program: &str) -> Result<()> {
    let (script, folder) =
        (tools().join(Path::new(program).file_name().unwrap_or_default()), folder.display());
    let libraries = format!("lib/{}-linux-gnu", std::env::consts::ARCH);
    fs::create_dir_all(tools())?;
    fs::write(
        &script,
        format!(
            "#!/bin/sh\nLD_LIBRARY_PATH='{folder}/usr/{libraries}:{folder}/{libraries}' exec '{folder}/{program}' \"$@\"\n"
        ),
    )?;
    Ok(fs::set_permissions(script, fs::Permissions::from_mode(0o755))?)
}
