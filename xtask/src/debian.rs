//! Debian packages: installed, or unpacked into the cache.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Once;

use anyhow::{Context, Result};

use crate::shell::{Run, cache, on_path};

/// Where packages come from.
#[derive(Clone, Copy)]
pub enum Archive {
    /// This machine's release and architecture.
    Own,
    /// This machine's release, for another architecture, such as `arm64`.
    Architecture(&'static str),
    /// Another release for amd64, such as `trixie`.
    Release(&'static str),
}

/// apt, set up for one [`Archive`].
pub struct Apt {
    /// Configuration items, each as `NAME=VALUE`.
    options: Vec<String>,
}

/// `apt-get` as root.
fn privileged_apt_get(arguments: &str) -> Command {
    let is_root = nix::unistd::geteuid().is_root();
    let mut command = Command::new(if is_root { "env" } else { "sudo" });
    command
        .args(["DEBIAN_FRONTEND=noninteractive", "apt-get", "-qq"])
        .args(arguments.split_whitespace());
    command
}

/// Updates this machine's package lists, once.
fn update_own_lists() {
    static UPDATED: Once = Once::new();
    UPDATED.call_once(|| {
        // Lists that are out of date may still serve.
        privileged_apt_get("update").run().ok();
    });
}

fn is_installed(package: &str) -> bool {
    let query = Command::new("dpkg-query").args(["-Wf", "${db:Status-Status}", package]).output();
    query.is_ok_and(|output| output.stdout == b"installed")
}

/// Installs those of `packages` that are missing. Without them, tests are skipped and say so.
pub fn install(packages: &str) {
    if !on_path("apt-get") {
        eprintln!("no apt-get here; install the equivalents of: {packages}");
        return;
    }
    let missing: Vec<&str> =
        packages.split_whitespace().filter(|package| !is_installed(package)).collect();
    if missing.is_empty() {
        return;
    }
    eprintln!("installing {}", missing.join(" "));
    update_own_lists();
    let mut apt_get = privileged_apt_get("install -y --no-install-recommends --no-remove");
    if let Err(error) = apt_get.args(missing).read() {
        eprintln!("{error:#}");
    }
}

/// Returns the folder `name` of the cache, which holds the files of the packages that `choose`
/// gives. They are fetched only if the folder doesn't exist yet.
pub fn unpack(
    name: &str,
    archive: Archive,
    choose: impl FnOnce(&Apt) -> Result<Vec<String>>,
) -> Result<PathBuf> {
    let folder = cache().join(name);
    if folder.exists() {
        return Ok(folder);
    }
    fs::create_dir_all(cache())?;
    let lists = tempfile::tempdir_in(cache())?;
    let apt = Apt::new(archive, lists.path())?;
    let downloads = tempfile::tempdir_in(cache())?;
    let packages = choose(&apt)?;
    apt.command("apt-get")
        .args(["-qq", "download"])
        .args(packages)
        .current_dir(&downloads)
        .run()?;

    // The folder gets its name only when it is whole, so that an interrupted run starts again.
    let files = downloads.path().join("files");
    let packages: Vec<_> = fs::read_dir(&downloads)?.collect::<Result<_, _>>()?;
    for package in packages {
        Command::new("dpkg-deb").arg("-x").arg(package.path()).arg(&files).run()?;
    }
    fs::rename(files, &folder)?;
    Ok(folder)
}

/// Installs Debian 12 with these packages into a new folder. It needs root.
pub fn bootstrap(folder: &Path, packages: &str) -> Result<()> {
    install("mmdebstrap");
    // What it mounts in the folder stays out of the machine's own mounts.
    Command::new("unshare")
        .args(["--mount", "mmdebstrap", "--quiet", "--variant=apt", "--include", packages])
        .args(["--dpkgopt=force-unsafe-io", "bookworm"])
        .arg(folder)
        .arg(format!("deb {} bookworm main", mirror()?))
        .run()
}

/// The address that this machine gets Debian's packages from.
fn mirror() -> Result<String> {
    let mirrors = Command::new("apt-get")
        .args(["indextargets", "--format", "$(REPO_URI)", "Origin: Debian", "Label: Debian"])
        .read()?;
    Ok(mirrors.lines().next().context("apt has no Debian mirror")?.to_owned())
}

impl Apt {
    /// Fetches an archive's package lists. Those of a foreign one go to the folder `lists`.
    fn new(archive: Archive, lists: &Path) -> Result<Self> {
        // apt's own unprivileged user can't write to the cache.
        let mut apt = Self { options: vec!["APT::Sandbox::User=root".into()] };
        match archive {
            Archive::Own => update_own_lists(),
            Archive::Architecture(architecture) => apt.fetch_lists(architecture, lists)?,
            Archive::Release(release) => {
                apt.choose_release(release, lists)?;
                apt.fetch_lists("amd64", lists)?;
            }
        }
        Ok(apt)
    }

    /// Makes apt see only this release on the machine's own mirror, and nothing as installed.
    fn choose_release(&mut self, release: &str, lists: &Path) -> Result<()> {
        let mirror = mirror()?;
        let sources = lists.join("other.list");
        fs::write(&sources, format!("deb {mirror} {release} main"))?;
        self.options.extend([
            format!("Dir::Etc::SourceList={}", sources.display()),
            "Dir::Etc::SourceParts=/dev/null".into(),
            "Dir::State::Status=/dev/null".into(),
            "APT::Get::List-Cleanup=false".into(),
        ]);
        Ok(())
    }

    /// Fetches package lists into a folder, and leaves the machine's own lists and caches alone.
    fn fetch_lists(&mut self, architecture: &str, lists: &Path) -> Result<()> {
        self.options.extend([
            format!("APT::Architecture={architecture}"),
            format!("APT::Architectures={architecture}"),
            format!("Dir::State::Lists={}", lists.display()),
            "Dir::Cache::pkgcache=".into(),
            "Dir::Cache::srcpkgcache=".into(),
        ]);
        self.command("apt-get").args(["-qq", "update"]).run()
    }

    fn command(&self, program: &str) -> Command {
        let mut command = Command::new(program);
        for option in &self.options {
            command.args(["-o", option]);
        }
        command
    }

    /// A package with those of its dependencies that this machine lacks: of another release, all.
    pub fn with_dependencies(&self, package: &str) -> Result<Vec<String>> {
        let plan = self
            .command("apt-get")
            .args(["-s", "install", "--reinstall", "--no-install-recommends", package])
            .read()?;
        let installed = plan.lines().filter_map(|line| line.strip_prefix("Inst "));
        Ok(installed.map(|line| first_word(line).to_owned()).collect())
    }

    /// The package with the highest version in its name, among those that match a regular
    /// expression.
    pub fn newest(&self, pattern: &str) -> Result<String> {
        let found = self.command("apt-cache").args(["search", "--names-only", pattern]).read()?;
        let newest = found.lines().map(first_word).max_by_key(|name| numbers_in(name));
        let newest = newest.with_context(|| {
            format!("no package matches {pattern}; this needs Debian 12's package lists")
        })?;
        Ok(newest.to_owned())
    }
}

fn first_word(line: &str) -> &str {
    line.split(' ').next().unwrap_or_default()
}

fn numbers_in(name: &str) -> Vec<u32> {
    name.split(|c: char| !c.is_ascii_digit()).filter_map(|digits| digits.parse().ok()).collect()
}
