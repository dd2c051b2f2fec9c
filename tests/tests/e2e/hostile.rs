//! Root's collector reads files that another user controls.

use palpatine_tests::{Bench, needs};

const NOBODY: &str = "setpriv --reuid 65534 --regid 65534 --clear-groups";
const SUDO: &str = "SUDO_UID=65534 SUDO_GID=65534";

#[test]
fn under_sudo_the_command_and_the_recording_are_the_callers() {
    needs!("root", "perf events");
    let bench = Bench::new();
    for (flags, user) in [
        ("record", "65534 65534"),
        ("record --unwind user", "65534 65534"),
        ("stat -o palpatine.plp", "65534 65534"),
        ("record --as-root", "0 0"),
    ] {
        let ran = bench.run(&format!("{SUDO} palpatine {flags} -- sh -c 'echo $(id -u) $(id -g)'; stat -c %u:%a palpatine.plp"));
        assert_eq!(ran.out, format!("{user}\n65534:600\n"));
    }
    bench.build("split", "").run(&format!("{SUDO} palpatine record -- ./split 300"));
    assert!(bench.report("").share("sixty") > 0.5);
}

#[test]
fn links_and_fifos_neither_reveal_nor_hang() {
    needs!("root", "BPF");
    let bench = Bench::new();
    bench.build("split", "-g").run(
        "mkdir -m 700 private; objcopy --only-keep-debug split private/split.debug
        objcopy --add-gnu-debuglink=private/split.debug split; cp split whole; strip split; chown 65534 split",
    );
    for trap in [
        "ln -s private/split.debug split.debug",
        "ln -s private .debug",
        "cp -a private .debug",
        "mkfifo split.debug",
        "install -m 600 private/split.debug .",
    ] {
        bench.run(&format!("rm -rf split.debug .debug; {trap}"));
        assert_eq!(bench.record(&format!("-- {NOBODY} ./split 200")).ms("sixty"), 0.0, "{trap}");
    }
    // The symbolizer's own links: to a debug file, and to a shared part.
    bench.run("rm split.debug; mkfifo split.debug fifo; printf \"$PWD/fifo\\0%020d\" 0 > link; objcopy -R .gnu_debuglink --add-section .gnu_debugaltlink=link whole shared");
    for program in ["whole", "shared"] {
        bench.run(&format!("timeout -s KILL 60 palpatine record -- ./{program} 200"));
        assert!(bench.report("").share("sixty") > 0.5);
    }
    bench.run("printf '#line 1 \"%s\"\\nint main(void) { for (volatile long n = 0; n < 2e8; n++); }' $PWD/secret | cc -g -xc - -o pointer; echo hunter2 > secret; palpatine record -- ./pointer");
    bench.run("palpatine annotate | grep hunter2; chmod 600 secret; palpatine annotate > shown; if grep hunter2 shown; then false; fi");
    bench.run(&format!("chmod 644 secret; {SUDO} palpatine annotate | grep hunter2; chmod 700 .; {SUDO} palpatine annotate > shown; if grep hunter2 shown; then false; fi"));
}

#[test]
fn files_that_lie_about_their_size_exhaust_nothing() {
    needs!("perf events", "python3");
    let bench = Bench::new();
    bench.build("split", "-g -gz=zlib").run(
        "python3 $W/bomb.py split .debug_line lines; python3 $W/bomb.py split .strtab names
        cc -O2 $W/split.c -Wl,--build-id=none -o linked; cp linked sparse; objcopy -S --add-gnu-debuglink=sparse linked; truncate -s 1T sparse",
    );
    for program in ["lines", "names", "linked"] {
        let peak = bench.run(&format!(
            "timeout -s KILL 120 palpatine record --unwind user -- sh -c './{program} 300; sleep 2; grep VmHWM /proc/$PPID/status'"
        ));
        assert!(peak.out.split_whitespace().nth(1).unwrap().parse::<u32>().unwrap() < 300_000);
        assert_eq!(bench.report("").ms("sixty") > 0.0, program == "lines", "{program}");
    }
}

#[test]
fn a_perf_map_must_be_the_processes_own() {
    needs!("root", "BPF", "node");
    let bench = Bench::new();
    bench.run("sed s/1e6/3e5/ $W/hot.js > hot.js; echo '0 ffffffffffff planted' > secret; chmod 600 secret");
    for (trap, is_read) in [
        ("install -o 65534 secret $MAP", true),
        ("ln -s /mnt/secret $MAP", false),
        ("cp secret $MAP", false),
        ("mkfifo $MAP", false),
        ("install -o 65534 secret $MAP; touch -d yesterday $MAP", false),
    ] {
        let report = bench.record(&format!(
            "-F 199 -- {}",
            crate::languages::contained(&format!(
                "MAP=/tmp/perf-$$.map; {trap}; exec {NOBODY} node hot.js"
            ))
        ));
        assert_eq!(report.names().contains(&"planted"), is_read, "{trap}");
    }
}

#[test]
fn capabilities_dont_serve_the_reading_commands() {
    needs!("root", "setcap");
    let bench = Bench::new();
    bench.run("cp $(command -v palpatine) .; setcap cap_dac_read_search+ep palpatine; echo 'secret 1' > secret; chmod 600 secret");
    bench.refuses(&format!("{NOBODY} ./palpatine report secret"), 1, "permission denied");
}

#[test]
fn limits_are_stated_when_they_are_passed() {
    let bench = Bench::new();
    bench.run("(yes 'f;' | head -70000 | tr -d '\\n' || true; echo 'g 1') > deep");
    bench.refuses("palpatine report deep", 1, "over 65536 calls");
}
