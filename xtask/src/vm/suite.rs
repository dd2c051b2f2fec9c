//! The end-to-end tests themselves, in a guest that sees this machine's files read-only.

use anyhow::{Context, Result, ensure};
use palpatine_tests::{Bench, binary};

use super::Guest;
use super::x86_64::{self, MACHINE};
use crate::debian;
use crate::shell::{Run, cargo};

/// The cloud kernels lack 9P.
const KERNELS: [(&str, &str); 2] = [
    ("6.1", r"^linux-image-6\.1\.0-[0-9]+-amd64-unsigned$"),
    ("6.12", r"^linux-image-6\.12\.[0-9]+\+[a-z0-9]+-amd64-unsigned$"),
];
/// In the order of their dependencies. Each kernel has some of them built in, or not at all.
const MODULES: &str = "virtio_ring virtio virtio_pci_legacy_dev virtio_pci_modern_dev virtio_pci netfs fscache 9pnet 9pnet_virtio 9p";
const SHARE: &str =
    "-virtfs local,path=/,mount_tag=host,security_model=none,readonly=on,multidevs=remap";

pub fn run(kernel: Option<&str>, filters: &[String]) -> Result<()> {
    crate::test::prepare();
    let built = cargo("test --locked -p palpatine-tests --test e2e --no-run --message-format json")
        .text()?;
    let program = |line: &str| {
        Some(
            serde_json::from_str::<serde_json::Value>(line).ok()?["executable"]
                .as_str()?
                .to_owned(),
        )
    };
    let tests = built.lines().rev().find_map(program).context("the tests weren't built")?;
    let (bench, mut failed) = (Bench::new(), Vec::new());
    let qemu = x86_64::prepare(&bench)?;
    // The guest has copies, so that a build meanwhile changes nothing under it.
    bench.run(&format!("cp '{tests}' guest/tests; cp '{}' guest/palpatine", binary().display()));
    let listed = bench.run(&format!("guest/tests --list {}", filters.join(" "))).out;
    let names: Vec<&str> = listed.lines().filter_map(|line| line.strip_suffix(": test")).collect();
    ensure!(!names.is_empty(), "no test's name holds any of those words");
    for (version, pattern) in
        KERNELS.into_iter().filter(|(version, _)| kernel.is_none_or(|wanted| wanted == *version))
    {
        let kernel = debian::unpacked(&format!("linux-{version}-full"), None, |apt| {
            Ok(vec![apt.newest(pattern)?])
        })?;
        bench.run(&format!(
            "rm -f guest/*.ko; for name in {MODULES}; do find '{}' -name $name.ko -exec cp {{}} guest ';' -o -name $name.ko.xz -exec sh -c \"xz -dc {{}} > guest/$name.ko\" ';'; done",
            kernel.display()
        ));
        let guest = Guest {
            qemu: &qemu,
            kernel: &kernel,
            machine: &format!("{MACHINE} {SHARE}"),
            console: "ttyS0",
            is_shown: true,
        };
        println!("Linux {version}");
        let (_, output) = guest.run(&bench, &script(&names)?)?;
        let failures = names.iter().filter(|name| !passed(name, &output));
        failed.extend(failures.map(|name| format!("Linux {version}: {name}")));
    }
    ensure!(failed.is_empty(), "these failed:\n{}", failed.join("\n"));
    Ok(())
}

/// Whether the test began, ended and didn't fail.
fn passed(name: &str, output: &str) -> bool {
    let rest = output.split_once(&format!("test {name} ... "));
    rest.and_then(|(_, rest)| rest.split_once("\ntest "))
        .is_some_and(|(said, _)| !said.lines().any(|line| line.trim_end().ends_with("FAILED")))
}

fn script(tests: &[&str]) -> Result<String> {
    Ok(format!(
        "for name in {MODULES}; do insmod /$name.ko 2> /dev/null; done; ip link set lo up; hostname localhost; echo 2 > /proc/sys/kernel/perf_event_paranoid
        echo 0 > /proc/sys/kernel/perf_cpu_time_max_percent; echo 200000 > /proc/sys/vm/max_map_count
        mkdir /host; mount -t 9p -o ro,trans=virtio,version=9p2000.L,cache=loose,msize=512000 host /host || dmesg | tail; mount -t tmpfs none /host/tmp; mkdir /dev/shm; ln -s /proc/self/fd /dev/fd; ln -s fd/0 /dev/stdin
        mkdir /dev/pts; mount -t devpts none /dev/pts; for place in proc sys dev; do mount --rbind /$place /host/$place; done; mv /tests /palpatine /host/tmp
        cd /host; mount --move . /
        /busybox chroot . /usr/bin/env PATH='{}' RUSTUP_HOME='{}' HOME=/tmp PALPATINE=/tmp/palpatine PALPATINE_SLACK=2 /tmp/tests --test-threads 1 --color never --nocapture --exact {}",
        std::env::var("PATH")?,
        std::env::var("RUSTUP_HOME").unwrap_or_default(),
        tests.join(" ")
    ))
}
