//! The container image and the DaemonSet, under podman and under a real kubelet.

use palpatine_tests::paths::{binary, root};
use palpatine_tests::{Json, Machine, Report, Workdir, assert_near, needs};

use crate::systemd::assert_lacks_nothing;

/// Describes Rust's official image in the folder `rust`, with this machine's toolchain and the workspace's
/// dependencies, since a container here has no network.
fn describe_real_compiler(dir: &Workdir, machine: &Machine) {
    dir.run(&format!(
        "mkdir rust; cp -a $(rustc --print sysroot)/{{bin,lib}} rust
        cargo vendor --locked --manifest-path '{}/Cargo.toml' rust/vendor > vendored
        sed 's|rust/vendor|/usr/local/vendor|' vendored > rust/config.toml",
        root().display()
    ));
    dir.write(
        "rust/Dockerfile",
        "FROM localhost/compiler\nCOPY . /usr/local\nENV CARGO_HOME=/usr/local PATH=/usr/local/bin:/usr/bin",
    );
    machine.run("tar -C $TOOLS/debian-compiler/ -c . | podman import -q - localhost/compiler");
}

/// Describes a stand-in for that image, whose `cargo` hands over the binary under test.
fn describe_quick_compiler(dir: &Workdir) {
    dir.run("mkdir rust; cp palpatine rust");
    dir.write(
        "rust/cargo",
        "#!/bin/sh\ntest -e Cargo.lock && install -D /palpatine target/release/palpatine\n",
    );
    dir.write(
        "rust/Dockerfile",
        "FROM localhost/debian\nCOPY palpatine /\nCOPY cargo /usr/bin\nRUN chmod +x /usr/bin/cargo; ln -s true /usr/bin/strip",
    );
}

/// A folder with the workload, and with a stripped copy of the binary under test.
fn with_programs() -> Workdir {
    let dir = Workdir::new();
    dir.compile("split");
    dir.run(&format!("strip '{}' -o palpatine", binary().display()));
    dir
}

/// Builds the shipped Dockerfile. No image can be pulled, so Debian's is made from its packages, and Rust's
/// from the folder `rust`.
fn build_image(dir: &Workdir, machine: &Machine) {
    // The machine's own hard limits may be below podman's defaults, and it has no network.
    dir.write("containers.conf", "[containers]\ndefault_ulimits = []\nnetns = 'none'\n[engine]\nruntime = 'runc'\ncgroup_manager = 'cgroupfs'");
    machine.run(
        "cp containers.conf /etc/containers
        tar -C $TOOLS/debian-base/ -c . | podman import -q - localhost/debian
        build() { podman build -q --pull=never --network host --ulimit nofile=1024:1024 --ulimit nproc=1024:1024 \"$@\"; }
        image() { sed -n \"s/^FROM \\($1:[^ ]*\\).*/docker.io\\/library\\/\\1/p\" $ROOT/packaging/Dockerfile; }
        podman tag localhost/debian $(image debian)
        build -t $(image rust) rust
        cd $ROOT; build -f packaging/Dockerfile -t docker.io/library/palpatine .",
    );
}

#[track_caller]
fn assert_split(report: &Report) {
    assert_near(report.total_cost("sixty", "cpu-clock"), 6e9, 6e8);
    assert!(report.figure("complete_stacks") > 0.97, "{}", report.summary());
}

#[test]
fn the_image_profiles_another_container_under_podman() {
    needs!(
        SlowTests,
        Bpf,
        Namespaces,
        UnprivilegedPerfEvents,
        Program("debian-machine"),
        Program("debian-base")
    );
    needs!(Program("debian-compiler"), Program("cargo"));
    let dir = with_programs();
    let machine = Machine::boot(&dir);
    describe_real_compiler(&dir, &machine);
    build_image(&dir, &machine);
    machine.run(
        "mkdir -p /var/lib/palpatine /var/log/{pods,containers}
        podman run -d --name agent $(python3 $ROOT/tests/servers/daemonset.py $ROOT/packaging/daemonset.yaml)",
    );
    machine.wait_for("podman logs agent |& grep profiling");
    let id = machine
        .run("podman run -d --user 1000 -v ./split:/opt/split localhost/debian /opt/split 10000")
        .stdout;
    machine.run(&format!("podman wait {}; podman stop agent; cp palpatine /usr/bin", id.trim()));
    assert_lacks_nothing(&machine.run("podman logs agent").stderr);
    assert_split(&machine.report(&format!("/var/lib/palpatine --where service={}", &id[..12])));
}

#[test]
fn the_daemon_set_names_a_pod_under_a_real_kubelet() {
    needs!(
        SlowTests,
        Bpf,
        Namespaces,
        UnprivilegedPerfEvents,
        Program("debian-machine"),
        Program("debian-base")
    );
    needs!(Program("kubernetes"), Program("openssl"));
    let dir = with_programs();
    describe_quick_compiler(&dir);
    dir.run("openssl genrsa -out key.pem");
    let machine = Machine::boot(&dir);
    build_image(&dir, &machine);
    machine.run("cp palpatine /usr/bin; $ROOT/tests/servers/kubernetes.sh");
    // An image without a tag is always pulled, and nothing can be pulled here.
    machine.run(
        "kubectl apply --validate=strict --warnings-as-errors --dry-run=server -f $ROOT/packaging/daemonset.yaml
        sed 's/^\\( *\\)image: .*/&\\n\\1imagePullPolicy: Never/' $ROOT/packaging/daemonset.yaml | kubectl apply -f -",
    );
    machine.wait_for("grep profiling /var/log/containers/palpatine-*");
    let address = "$(kubectl get pods -o jsonpath={.items[0].status.podIP})";
    machine.wait_for(&format!("curl -sf {address}:7879/healthz"));

    dir.write(
        "pod.yaml",
        "{apiVersion: v1, kind: Pod, metadata: {name: solver-0, namespace: science}, spec: {
            restartPolicy: Never, automountServiceAccountToken: false, securityContext: {runAsUser: 1000},
            volumes: [{name: work, hostPath: {path: /work}}],
            containers: [{name: solver, image: localhost/debian, imagePullPolicy: Never,
                command: [/opt/split, '10000'], volumeMounts: [{name: work, mountPath: /opt}]}]}}",
    );
    machine.run("kubectl create namespace science");
    machine.wait_for("kubectl create -f pod.yaml");
    machine.run(
        "kubectl wait -n science pod/solver-0 --for jsonpath={.status.phase}=Succeeded --timeout 2m
        cat /var/log/containers/palpatine-* > agent.log
        kubectl delete daemonset palpatine --cascade=foreground",
    );
    assert_lacks_nothing(&dir.read("agent.log"));
    let labels =
        "--where host=node --where namespace=science --where pod=solver-0 --where container=solver";
    let report = machine.report(&format!("/var/lib/palpatine {labels}"));
    assert_split(&report);
    assert!(report.summary()["warnings"].list().is_empty(), "{}", report.summary());
}
