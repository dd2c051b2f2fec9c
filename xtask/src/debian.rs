//! Debian packages: installed, or unpacked into the cache.

use std::fs;
use std::path::PathBuf;
use std::process::Command;
use std::sync::Once;

use anyhow::{Context, Result};

use crate::shell::{Run, cache, on_path};

fn apt_get(arguments: &str) -> Command {
    let is_root = nix::unistd::geteuid().is_root();
    let mut command = Command::new(if is_root { "env" } else { "sudo" });
    command
        .args(["DEBIAN_FRONTEND=noninteractive", "apt-get", "-qq"])
        .args(arguments.split_whitespace());
    command
}

fn update() {
    static UPDATED: Once = Once::new();
    // Lists that are out of date may still serve.
    UPDATED.call_once(|| _ = apt_get("update").run());
}

/// Installs those of `packages` that are missing. Without them, tests are skipped and say so.
pub fn install(packages: &str) {
    if !on_path("apt-get") {
        return eprintln!("no apt-get here; install the equivalents of: {packages}");
    }
    let is_missing = |package: &&str| {
        let status =
            Command::new("dpkg-query").args(["-Wf", "${db:Status-Status}", package]).output();
        !status.is_ok_and(|status| status.stdout == b"installed")
    };
    let missing = packages.split_whitespace().filter(is_missing).collect::<Vec<_>>().join(" ");
    if !missing.is_empty() {
        eprintln!("installing {missing}");
        update();
        if let Err(error) =
            apt_get(&format!("install -y --no-install-recommends --no-remove {missing}")).text()
        {
            eprintln!("{error:#}");
        }
    }
}

/// apt's options for this machine's packages, or for another architecture's.
pub struct Apt(Vec<String>);

/// The folder `name` of the cache, with the contents of the packages that `list` gives.
pub fn unpacked(
    name: &str,
    arch: Option<&str>,
    list: impl FnOnce(&Apt) -> Result<Vec<String>>,
) -> Result<PathBuf> {
    unpacked_from(name, arch, None, list)
}

/// The same, from another release of Debian.
pub fn unpacked_from(
    name: &str,
    arch: Option<&str>,
    release: Option<&str>,
    list: impl FnOnce(&Apt) -> Result<Vec<String>>,
) -> Result<PathBuf> {
    let folder = cache().join(name);
    if folder.exists() {
        return Ok(folder);
    }
    fs::create_dir_all(cache())?;
    let (staging, lists) = (tempfile::tempdir_in(cache())?, tempfile::tempdir_in(cache())?);
    let mut apt = Apt(vec!["-oAPT::Sandbox::User=root".into()]);
    if let Some(release) = release {
        let mirrors = Command::new("apt-get")
            .args(["indextargets", "--format", "$(REPO_URI)", "Origin: Debian", "Label: Debian"])
            .text()?;
        let sources = lists.path().join("other.list");
        fs::write(
            &sources,
            format!(
                "deb {} {release} main",
                mirrors.lines().next().context("apt has no Debian mirror")?
            ),
        )?;
        apt.0.extend([
            format!("-oDir::Etc::SourceList={}", sources.display()),
            "-oDir::Etc::SourceParts=/dev/null".into(),
            "-oDir::State::Status=/dev/null".into(),
            "-oAPT::Get::List-Cleanup=false".into(),
        ]);
    }
    if let Some(arch) = arch.or(release.map(|_| "amd64")) {
        let own = [
            format!("APT::Architecture={arch}"),
            format!("APT::Architectures={arch}"),
            format!("Dir::State::Lists={}", lists.path().display()),
        ];
        apt.0.extend(
            own.into_iter()
                .chain(["Dir::Cache::pkgcache=".into(), "Dir::Cache::srcpkgcache=".into()])
                .map(|option| format!("-o{option}")),
        );
        apt.command("apt-get").args(["-qq", "update"]).run()?;
    } else {
        update();
    }
    apt.command("apt-get")
        .args(["-qq", "download"])
        .args(list(&apt)?)
        .current_dir(&staging)
        .run()?;
    for package in fs::read_dir(&staging)?.collect::<Result<Vec<_>, _>>()? {
        Command::new("dpkg-deb")
            .arg("-x")
            .arg(package.path())
            .arg(staging.path().join("files"))
            .run()?;
    }
    fs::rename(staging.path().join("files"), &folder)?;
    Ok(folder)
}

impl Apt {
    fn command(&self, program: &str) -> Command {
        let mut command = Command::new(program);
        command.args(&self.0);
        command
    }

    /// A package with those of its dependencies that this machine lacks: of another release, all.
    pub fn with_dependencies(&self, package: &str) -> Result<Vec<String>> {
        let plan = self
            .command("apt-get")
            .args(["-s", "install", "--reinstall", "--no-install-recommends", package])
            .text()?;
        Ok(plan
            .lines()
            .filter_map(|line| Some(line.strip_prefix("Inst ")?.split(' ').next()?.to_owned()))
            .collect())
    }

    /// The package with the highest version in its name among those that match.
    pub fn newest(&self, pattern: &str) -> Result<String> {
        let found = self.command("apt-cache").args(["search", "--names-only", pattern]).text()?;
        let version = |name: &&str| {
            name.split(|c: char| !c.is_ascii_digit()).flat_map(str::parse).collect::<Vec<u32>>()
        };
        let newest = found.lines().filter_map(|line| line.split(' ').next()).max_by_key(version);
        Ok(newest
            .with_context(|| {
                format!("no package matches {pattern}; this needs Debian 12's package lists")
            })?
            .to_owned())
    }
}
