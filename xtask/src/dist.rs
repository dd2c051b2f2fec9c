//! The tarball and the Debian package.

use std::env::consts::ARCH;
use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use palpatine_tests::Workdir;

use crate::shell::{Run, cache, cargo, conda_install, on_path, root, target};

/// The oldest glibc that the binary runs on, which is RHEL 7's.
const GLIBC: &str = "2.17";

pub fn run() -> Result<()> {
    ensure!(
        on_path("micromamba") && on_path("dpkg-deb"),
        "this needs dpkg-deb, and micromamba to fetch glibc {GLIBC} from conda-forge"
    );
    let sysroot = old_sysroot()?;
    let binary = build_against(&sysroot)?;
    let dir = Workdir::new();
    dir.compile("split");
    for script in [include_str!("../scripts/pack.sh"), include_str!("../scripts/try-packages.sh")] {
        dir.command(script)
            .env("VERSION", env!("CARGO_PKG_VERSION"))
            .env("GLIBC", GLIBC)
            .env("BINARY", &binary)
            .env("OUT", target().join("dist"))
            .env("ROOT", root())
            .env("SYSROOT", &sysroot)
            .run()?;
    }
    Ok(())
}

/// Fetches the headers and libraries of the old glibc.
fn old_sysroot() -> Result<PathBuf> {
    let folder = cache().join(format!("glibc-{GLIBC}"));
    let sysroot = folder.join(format!("{ARCH}-conda-linux-gnu/sysroot"));
    if !sysroot.exists() {
        let package = format!("sysroot_linux-{}={GLIBC}", ARCH.trim_start_matches("x86_"));
        conda_install(&folder, &[&package, "libgcc"])?;
        // This machine's own libgcc may need a newer glibc.
        std::fs::copy(folder.join("lib/libgcc_s.so.1"), sysroot.join("lib64/libgcc_s.so.1"))?;
    }
    Ok(sysroot)
}

/// Builds a binary that links to the libraries in `sysroot` and holds no path of this machine.
fn build_against(sysroot: &Path) -> Result<PathBuf> {
    let sysroot = sysroot.display();
    let home = std::env::home_dir().unwrap_or_default();
    let flags = [
        format!("-Clink-arg=--sysroot={sysroot}"),
        format!("-Clink-arg=-B{sysroot}/usr/lib64"),
        format!("-Clink-arg=-L{sysroot}/usr/lib64"),
        format!("-Clink-arg=-L{sysroot}/lib64"),
        format!("--remap-path-prefix={}=~", home.display()),
        format!("--remap-path-prefix={}=.", root().display()),
    ];
    // With a target named, the flags don't apply to build scripts and macros.
    let triple = format!("{ARCH}-unknown-linux-gnu");
    cargo(&format!("build --release --locked --target {triple}"))
        .env("CARGO_ENCODED_RUSTFLAGS", flags.join("\x1f"))
        .env("CARGO_PROFILE_RELEASE_DEBUG", "false")
        .env("CFLAGS", format!("--sysroot={sysroot}"))
        .run()?;
    Ok(target().join(triple).join("release/palpatine"))
}
