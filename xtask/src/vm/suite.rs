//! The end-to-end tests themselves, in a guest that sees this machine's files read-only.

use std::path::Path;

use anyhow::{Result, ensure};
use palpatine_tests::Workdir;
use palpatine_tests::paths::{binary, outside_data, target};

use super::guest::{Guest, fetch_qemu};
use super::x86_64::{Kernel, MACHINE, start_guest_folder};
use crate::debian::Archive;
use crate::{skips, test, tools};

/// These are the full kernels, since the cloud ones lack 9P.
const KERNELS: [Kernel; 2] = [
    Kernel {
        version: "6.1",
        folder: "linux-6.1-full",
        archive: Archive::Own,
        packages: r"^linux-image-6\.1\.0-[0-9]+-amd64-unsigned$",
    },
    Kernel {
        version: "6.12",
        folder: "linux-6.12-full",
        archive: Archive::Own,
        packages: r"^linux-image-6\.12\.[0-9]+\+[a-z0-9]+-amd64-unsigned$",
    },
];
/// What 9P needs, in the order of their dependencies. A kernel may have one built in, or not at
/// all.
const MODULES: &str = "virtio_ring virtio virtio_pci_legacy_dev virtio_pci_modern_dev virtio_pci \
    netfs fscache 9pnet 9pnet_virtio 9p";
const SHARE_HOST: &str =
    "-virtfs local,path=/,mount_tag=host,security_model=none,readonly=on,multidevs=remap";

/// Makes the host's files the guest's root, with a `/tmp` of its own that holds the two programs.
const ENTER_HOST: &str = "
for name in $MODULES; do insmod /$name.ko 2> /dev/null; done
ip link set lo up
hostname localhost
echo 2 > /proc/sys/kernel/perf_event_paranoid
echo 0 > /proc/sys/kernel/perf_cpu_time_max_percent
echo 200000 > /proc/sys/vm/max_map_count
mkdir /host /dev/shm /dev/pts
mount -t 9p -o ro,trans=virtio,version=9p2000.L,cache=loose,msize=512000 host /host || dmesg | tail
mount -t tmpfs none /host/tmp
mount -t devpts none /dev/pts
ln -s /proc/self/fd /dev/fd
ln -s fd/0 /dev/stdin
for place in proc sys dev; do mount --rbind /$place /host/$place; done
mv /tests /palpatine /host/tmp
cd /host
mount --move . /
";

/// Runs the tests whose names hold one of the `filters`, on the kernel of this version or on all.
pub fn run(version: Option<&str>, filters: &[String]) -> Result<()> {
    let is_wanted = |kernel: &&Kernel| version.is_none_or(|version| version == kernel.version);
    let kernels: Vec<&Kernel> = KERNELS.iter().filter(is_wanted).collect();
    ensure!(!kernels.is_empty(), "the kernels are 6.1 and 6.12");
    tools::install_all();
    let qemu = fetch_qemu("x86")?;
    let dir = Workdir::new();
    start_guest_folder(&dir)?;
    // The guest has copies, so that a build meanwhile changes nothing under it.
    std::fs::copy(test::build_end_to_end_tests()?, dir.path("guest/tests"))?;
    std::fs::copy(binary(), dir.path("guest/palpatine"))?;
    let listing = dir.run(&format!("guest/tests --list {}", filters.join(" "))).stdout;
    let tests: Vec<&str> = listing.lines().filter_map(|line| line.strip_suffix(": test")).collect();
    ensure!(!tests.is_empty(), "no test's name holds any of those words");

    let mut failures = Vec::new();
    for kernel in kernels {
        let title = format!("Linux {}", kernel.version);
        let folder = kernel.fetch()?;
        copy_modules(&dir, &folder);
        let guest = Guest {
            qemu: &qemu,
            kernel: &folder,
            machine: &format!("{MACHINE} {SHARE_HOST}"),
            console: "ttyS0",
            is_watched: true,
        };
        println!("{title}");
        let console = guest.run(&dir, &script(&tests)?)?;
        for test in &tests {
            if !passed(test, &console) {
                failures.push(format!("{title}: {test}"));
            }
        }
        if let Err(error) = skips::check_in_guest(&console) {
            failures.push(format!("{title}: {error}"));
        }
    }
    ensure!(failures.is_empty(), "these failed:\n{}", failures.join("\n"));
    Ok(())
}

/// Replaces the modules in the folder `guest` with those of an unpacked kernel, uncompressed.
fn copy_modules(dir: &Workdir, kernel: &Path) {
    dir.run(&format!(
        r#"rm -f guest/*.ko
        for name in {MODULES}; do
            find '{}' -name $name.ko -exec cp {{}} guest ';' \
                -o -name $name.ko.xz -exec sh -c "xz -dc {{}} > guest/$name.ko" ';'
        done"#,
        kernel.display()
    ));
}

/// Whether the console shows that the test began, ended and didn't fail.
fn passed(test: &str, console: &str) -> bool {
    let Some((_, rest)) = console.split_once(&format!("test {test} ... ")) else { return false };
    // The next test's line, or the line `test result`, follows a test that ended.
    let Some((output, _)) = rest.split_once("\ntest ") else { return false };
    !output.lines().any(|line| line.trim_end().ends_with("FAILED"))
}

fn script(tests: &[&str]) -> Result<String> {
    let variables = [
        format!("PATH='{}'", std::env::var("PATH")?),
        format!("RUSTUP_HOME='{}'", std::env::var("RUSTUP_HOME").unwrap_or_default()),
        format!("CARGO_TARGET_DIR='{}'", target().display()),
        format!("PALPATINE_DATA='{}'", outside_data("")),
        "HOME=/tmp PALPATINE=/tmp/palpatine PALPATINE_SLACK=2".into(),
    ];
    Ok(format!(
        "MODULES='{MODULES}'{ENTER_HOST}/busybox chroot . /usr/bin/env {} \
            /tmp/tests --test-threads 1 --color never --nocapture --exact {}",
        variables.join(" "),
        tests.join(" ")
    ))
}
