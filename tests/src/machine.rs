//! A Debian system that runs in namespaces of its own, under its own systemd.

use std::fs;
use std::path::Path;

use nix::sys::signal::Signal;

use crate::paths::{MACHINE_IMAGE, binary, root, tools};
use crate::{Daemon, Output, Report, Workdir};

/// It sees the test's folder as `/work`, and the workspace and the tools where they are here.
pub struct Machine<'a> {
    dir: &'a Workdir,
    boot: Option<Daemon>,
}

impl<'a> Machine<'a> {
    pub fn boot(dir: &'a Workdir) -> Self {
        let image = fs::canonicalize(tools().join(MACHINE_IMAGE)).unwrap();
        let cache = image.parent().unwrap();
        let paths = [&root().join("tests/servers/boot.sh"), &image, cache, root(), &tools()];
        let words = paths.map(|path: &Path| format!("'{}'", path.display()));
        let boot = Some(dir.spawn(&format!("{} &> boot.log", words.join(" "))));
        let machine = Self { dir, boot };
        dir.wait_for("test -s init && test -e /proc/$(cat init)/root/run/systemd/private");
        machine.wait_for("systemctl is-active multi-user.target");
        machine
    }

    /// A host command that runs a script in the booted system, as [`Workdir::command`] would.
    ///
    /// It first joins a cgroup below each of the system's own, and tries that for up to 30 s.
    /// `boot.sh` removes those when the system ends, and they must not be made anew then.
    fn enter(&self, script: &str) -> String {
        self.dir.write("script", format!("cd /work\n{script}"));
        let path = format!("/usr/sbin:/usr/bin:{0}:{0}/kubernetes/bin", tools().display());
        format!(
            "for cgroup in $(cat cgroups); do
                until (test -d $cgroup && mkdir -p $cgroup/visitors && echo $$ > $cgroup/visitors/cgroup.procs) 2> /dev/null; do
                    if (( SECONDS >= 30 )); then
                        echo \"can't join $cgroup, so the booted system has probably died: $(tail boot.log)\" >&2
                        exit 1
                    fi
                    sleep 0.02
                done
            done
            nsenter --all --target $(cat init) env -i HOME=/root PATH='{path}' W=$W ROOT='{}' TOOLS='{}' \
                bash -o pipefail -e /work/script",
            root().display(), tools().display()
        )
    }

    #[track_caller]
    pub fn run(&self, script: &str) -> Output {
        let output = self.dir.try_run(&self.enter(script));
        assert!(
            output.status.success(),
            "`{script}`: {}{}\n{}",
            output.stdout,
            output.stderr,
            self.journal()
        );
        output
    }

    /// Runs a script again and again until it succeeds, for at most two minutes.
    #[track_caller]
    pub fn wait_for(&self, script: &str) {
        self.run(&format!(
            "until ({script}) &> /dev/null; do (( SECONDS < 120 )); sleep 0.3; done"
        ));
    }

    fn journal(&self) -> String {
        self.dir.try_run(&self.enter("journalctl -n 40 | cut -c 1-400")).stdout
    }

    /// A report by the machine's own palpatine.
    #[track_caller]
    pub fn report(&self, arguments: &str) -> Report {
        Report { json: self.run(&format!("palpatine report --format json {arguments}")).json() }
    }

    /// Packs a binary and the files of a workspace as `cargo xtask dist` does, and installs that.
    pub fn install(&self, binary: &Path, workspace: &Path) {
        let mut pack = self.dir.command(
            "rm -rf pack; mkdir pack; cd pack
            VERSION=$($BINARY --version | cut -d ' ' -f 2) GLIBC=2.36 OUT=$PWD
            export DPKG_DEB_COMPRESSOR_LEVEL=0
            . \"$SCRIPT\"",
        );
        pack.env("BINARY", binary).env("ROOT", workspace);
        assert!(
            pack.env("SCRIPT", root().join("xtask/scripts/pack.sh")).status().unwrap().success()
        );
        self.run("dpkg --force-confold -i pack/*.deb");
    }

    /// Installs the binary under test.
    pub fn install_current(&self) {
        self.install(binary(), root());
    }
}

impl Drop for Machine<'_> {
    /// The script has to remove its cgroups, so it isn't killed.
    fn drop(&mut self) {
        if let Some(boot) = self.boot.take() {
            boot.stop(Signal::SIGTERM);
        }
    }
}
