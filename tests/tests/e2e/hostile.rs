//! Root's collector reads files that another user controls.

use palpatine_tests::{Workdir, needs};

use crate::languages::contained;

const AS_NOBODY: &str = "setpriv --reuid 65534 --regid 65534 --clear-groups";
/// The variables by which root's palpatine knows that `nobody` ran it with sudo.
const SUDO: &str = "SUDO_UID=65534 SUDO_GID=65534";

#[test]
fn under_sudo_the_command_and_the_recording_are_the_callers() {
    needs!(Root, PerfEvents);
    let dir = Workdir::new();
    for (arguments, ids) in [
        ("record", "65534 65534"),
        ("record --unwind user", "65534 65534"),
        ("stat -o palpatine.plp", "65534 65534"),
        ("record --as-root", "0 0"),
    ] {
        let script = format!("{SUDO} palpatine {arguments} -- sh -c 'echo $(id -u) $(id -g)'");
        assert_eq!(dir.run(&script).stdout, format!("{ids}\n"));
        assert_eq!(dir.run("stat -c %u:%a palpatine.plp").stdout, "65534:600\n");
    }
    dir.compile("split");
    dir.run(&format!("{SUDO} palpatine record -- ./split 300"));
    assert!(dir.report("").share("sixty") > 0.5);
}

#[test]
fn links_and_fifos_neither_reveal_nor_hang() {
    needs!(Root, Bpf);
    let dir = Workdir::new();
    dir.compile_with("split", "-g");
    // `nobody` owns a stripped binary, whose names are in a debug file that only root may read.
    dir.run(
        "mkdir -m 700 private
        objcopy --only-keep-debug split private/split.debug
        objcopy --add-gnu-debuglink=private/split.debug split
        cp split whole
        strip split
        chown 65534 split",
    );
    for trap in [
        "ln -s private/split.debug split.debug",
        "ln -s private .debug",
        "cp -a private .debug",
        "mkfifo split.debug",
        "install -m 600 private/split.debug .",
    ] {
        dir.run(&format!("rm -rf split.debug .debug; {trap}"));
        let report = dir.record(&format!("-- {AS_NOBODY} ./split 200"));
        assert_eq!(report.ms("sixty"), 0.0, "{trap}");
    }

    // The symbolizer follows two kinds of link by itself. Here each of them leads to a FIFO.
    dir.run(
        r#"rm split.debug
        mkfifo split.debug fifo
        printf "$PWD/fifo\0%020d" 0 > link
        objcopy -R .gnu_debuglink --add-section .gnu_debugaltlink=link whole shared"#,
    );
    for program in ["whole", "shared"] {
        dir.run(&format!("timeout -s KILL 60 palpatine record -- ./{program} 200"));
        assert!(dir.report("").share("sixty") > 0.5);
    }

    // A binary may name any file as its source, and `annotate` prints source lines.
    dir.run(
        r#"main='int main(void) { for (volatile long n = 0; n < 2e8; n++); }'
        printf '#line 1 "%s"\n%s' $PWD/secret "$main" | cc -g -xc - -o pointer
        echo hunter2 > secret
        palpatine record -- ./pointer"#,
    );
    let shows_secret = |variables: &str| {
        dir.run(&format!("{variables} palpatine annotate")).stdout.contains("hunter2")
    };
    assert!(shows_secret(""));
    dir.run("chmod 600 secret");
    assert!(!shows_secret(""));
    dir.run("chmod 644 secret");
    assert!(shows_secret(SUDO));
    dir.run("chmod 700 .");
    assert!(!shows_secret(SUDO));
}

#[test]
fn files_that_lie_about_their_size_exhaust_nothing() {
    needs!(PerfEvents, Program("python3"));
    let dir = Workdir::new();
    dir.compile_with("split", "-g -gz=zlib");
    dir.run(
        "python3 $W/bomb.py split .debug_line lines
        python3 $W/bomb.py split .strtab names
        cc -O2 $W/split.c -Wl,--build-id=none -o linked
        cp linked sparse
        objcopy -S --add-gnu-debuglink=sparse linked
        truncate -s 1T sparse",
    );
    for program in ["lines", "names", "linked"] {
        let script = format!("./{program} 300; sleep 2; grep VmHWM /proc/$PPID/status");
        let output = dir.run(&format!(
            "timeout -s KILL 120 palpatine record --unwind user -- sh -c '{script}'"
        ));
        let peak_kb: u32 = output.stdout.split_whitespace().nth(1).unwrap().parse().unwrap();
        assert!(peak_kb < 300_000, "{program}: {peak_kb} kB");
        let has_names = dir.report("").ms("sixty") > 0.0;
        assert_eq!(has_names, program != "linked", "{program}");
    }
}

#[test]
fn a_perf_map_must_be_the_processes_own() {
    needs!(Namespaces, Bpf, Program("node"));
    let dir = Workdir::new();
    dir.run(
        "sed s/1e6/3e5/ $W/hot.js > hot.js
        echo '0 ffffffffffff planted' > secret
        chmod 600 secret",
    );
    for (trap, is_read) in [
        ("install -o 65534 secret $MAP", true),
        ("ln -s /mnt/secret $MAP", false),
        ("cp secret $MAP", false),
        ("mkfifo $MAP", false),
        ("install -o 65534 secret $MAP; touch -d yesterday $MAP", false),
    ] {
        let script = format!("MAP=/tmp/perf-$$.map; {trap}; exec {AS_NOBODY} node hot.js");
        let report = dir.record(&format!("-F 199 --unwind user -- {}", contained(&script)));
        assert_eq!(report.names().contains(&"planted"), is_read, "{trap}");
    }
}

#[test]
fn capabilities_dont_serve_the_reading_commands() {
    needs!(Root, Program("setcap"));
    let dir = Workdir::new();
    dir.run(
        "cp $(command -v palpatine) .
        setcap cap_dac_read_search+ep palpatine
        echo 'secret 1' > secret
        chmod 600 secret",
    );
    dir.assert_fails(&format!("{AS_NOBODY} ./palpatine report secret"), 1, "permission denied");
}

#[test]
fn limits_are_stated_when_they_are_passed() {
    let dir = Workdir::new();
    dir.write("deep", "f;".repeat(70_000) + "g 1\n");
    dir.assert_fails("palpatine report deep", 1, "over 65536 calls");
}
