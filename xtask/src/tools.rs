//! Servers and readers that the tests need and that are better not installed on the machine.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::process::Command;

use anyhow::Result;
use palpatine_tests::tools;

use crate::debian;
use crate::shell::{Run, target};

const PYTHON_PACKAGES: &str = "opentelemetry-proto chdb";

/// What can't be had is reported, and its tests say that they were skipped.
pub fn fetch() {
    let steps: [fn() -> Result<()>; 2] = [python, servers];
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
