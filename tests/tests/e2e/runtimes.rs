//! Java, JavaScript, Ruby, PHP and Perl, in processes that were started without flags for a profiler.

use std::fs;

use palpatine_tests::paths::root;
use palpatine_tests::{Folded, Json, NEW_PID_NAMESPACE, Workdir, assert_near, least_share, needs};

use crate::Mode;
use crate::languages::contained;

/// One language's workloads in `workloads/runtimes`.
struct Language {
    name: &'static str,
    /// The file of the planted split, and the arguments that run it.
    split: [&'static str; 2],
    /// Its three functions, as they are to be named.
    round: &'static str,
    three: &'static str,
    one: &'static str,
    /// The arguments that run the other workload, and what comes before its functions' names.
    mixed: [&'static str; 2],
}

const JAVA: Language = Language {
    name: "Java",
    split: ["Split.java", "Split"],
    round: "Split.round",
    three: "Split.three",
    one: "Split.one",
    mixed: ["Mixed", "Mixed."],
};
const JAVASCRIPT: Language = Language {
    name: "JavaScript",
    split: ["split.js"; 2],
    round: "round",
    three: "three",
    one: "one",
    mixed: ["mixed.js", ""],
};
const RUBY: Language = Language {
    name: "Ruby",
    split: ["split.rb"; 2],
    round: "Work::Split#round",
    three: "Work::Split#three",
    one: "Work::Split.one",
    mixed: ["mixed.rb", "Object#"],
};
const PHP: Language = Language {
    name: "PHP",
    split: ["split.php"; 2],
    round: "Work\\Split::round",
    three: "Work\\Split::three",
    one: "Work\\one",
    mixed: ["mixed.php", ""],
};
const PERL: Language = Language {
    name: "Perl",
    split: ["split.pl"; 2],
    round: "Work::round",
    three: "Work::three",
    one: "Work::one",
    mixed: ["mixed.pl", "main::"],
};

impl Language {
    /// A folder with its workloads, ready to run.
    fn folder(&self) -> Workdir {
        let dir = Workdir::new();
        dir.run("cp $W/runtimes/* .");
        if self.name == JAVA.name {
            dir.run(
                "javac -J-XX:TieredStopAtLevel=1 --release 8 -Xlint:-options Split.java Mixed.java",
            );
        }
        dir
    }

    /// The frame of a function at the line whose comment is `remark`.
    fn frame(&self, function: &str, remark: &str) -> String {
        let file = self.split[0];
        let source =
            fs::read_to_string(root().join("tests/workloads/runtimes").join(file)).unwrap();
        let index = source.lines().position(|line| line.ends_with(remark)).unwrap();
        format!("{function} ({file}:{})", index + 1)
    }

    /// Asserts that the stacks have the planted shares, with the right lines.
    #[track_caller]
    fn assert_split(&self, folded: &Folded, what: &str) {
        let share = |function: &str, short: &str| {
            let caller = self.frame(self.round, &format!("calls {short}"));
            let calls = format!(";{caller};{}", self.frame(function, &format!("hot in {short}")));
            folded.share(|stack| stack.contains(&calls))
        };
        let (three, one) = (share(self.three, "three"), share(self.one, "one"));
        assert!(three + one > least_share(0.93), "{what}: {three} and {one} in {folded:#?}");
        assert_near(three / (three + one), 0.75, 0.03);
    }

    /// Starts the split with `program`, attaches to it, and checks what comes back.
    /// On a busy machine the first few milliseconds wait for tables, so it records for long enough.
    #[track_caller]
    fn check_attached(&self, dir: &Workdir, program: &str, argument: &str) {
        dir.run_unstalled(&format!(
            "rm -f ready; {program} {} {argument} & trap 'kill $!' EXIT
            until test -e ready; do kill -0 $!; sleep 0.02; done
            palpatine doctor -p $! --format json > doctor
            palpatine record -q -F 6999 -d 1600ms -p $!",
            self.split[1]
        ));
        dir.report("").assert_complete(0.99);
        self.assert_split(&dir.folded(""), program);
        let found = dir.run("cat doctor").json();
        let check = found["checks"].named("runtime");
        assert!(check["ok"] == true && check["detail"].text().contains(self.name), "{check}");
    }
}

/// Makes a test for each program, which attaches to it as it is and with each set of flags.
macro_rules! versions {
    ($language:ident, $flags:expr, $($test:ident: $program:literal),+) => {$(
        #[test]
        fn $test() {
            needs!(Bpf, Program("javac"), Program($program));
            let dir = $language.folder();
            $language.check_attached(&dir, $program, "");
            for (flags, argument) in $flags {
                $language.check_attached(&dir, &format!("{} {flags}", $program), argument);
            }
        }
    )+};
}

versions!(JAVA, [("-Xint", ""), ("-XX:TieredStopAtLevel=1", "")],
    java_8: "conda-java8", java_11: "conda-java11", java_of_the_machine: "java",
    java_21: "conda-java21", java_25: "conda-java25");
// The flags leave the interpreter, then the baseline compiler, and then Maglev as the highest tier.
versions!(JAVASCRIPT, [("--jitless", "worker"), ("--no-opt --max-optimized-bytecode-size=0", "")],
    node_of_debian: "debian-node", node_of_the_machine: "node", node_22: "conda-node22");
versions!(JAVASCRIPT, [("--jitless", "worker"), ("--no-turbofan --no-maglev", ""), ("--no-turbofan", "")],
    node_24: "conda-node24", node_26: "conda-node26");
versions!(RUBY, [("", "worker")],
    ruby_of_debian: "ruby", ruby_3_2: "conda-ruby3.2", ruby_3_3: "conda-ruby3.3",
    ruby_3_4: "conda-ruby3.4", ruby_4_0: "conda-ruby4.0");
versions!(PHP, [("-d opcache.enable_cli=1 -d opcache.file_update_protection=0", "")],
    php_of_debian: "php", php_8_5: "conda-php8.5");
versions!(PERL, [("", "worker")],
    perl_of_debian: "perl", perl_5_32: "conda-perl5.32", perl_5_44: "conda-perl5.44");

#[test]
fn rubys_own_compiler_keeps_stacks_whole() {
    needs!(Bpf, Program("conda-ruby3.4"));
    let dir = RUBY.folder();
    let command = "timeout 3 conda-ruby3.4 --yjit --yjit-call-threshold=1 split.rb";
    dir.run(&format!("palpatine record -q -- sh -c '{command}' || test $? = 124"));
    let folded = dir.folded("");
    folded.assert_holds(&["__libc_start", RUBY.round, RUBY.three], 0.55);
}

#[test]
fn the_forked_workers_of_a_php_server_are_named_in_each_request() {
    needs!(Bpf, Program("php-fpm8.2"), Program("cgi-fcgi"));
    let dir = PHP.folder();
    // A worker serves five requests. The other script has its functions at the same addresses.
    dir.write(
        "pool",
        "[global]\nerror_log=log\n[www]\nlisten=socket\npm=static\npm.max_children=2\npm.max_requests=5\n",
    );
    dir.write(
        "serve",
        "php-fpm8.2 -nFR -p . -y pool & trap 'kill $!' EXIT
        until test -e socket; do sleep 0.02; done
        sed 's/three/other/' split.php > other.php
        for script in $(yes 'split other' | head -n 100); do
            SCRIPT_FILENAME=$PWD/$script.php REQUEST_METHOD=GET cgi-fcgi -bind -connect socket < /dev/null
        done",
    );
    dir.run("palpatine record -q -F 2999 -- bash serve");
    let folded = dir.folded("--where process=php-fpm8.2");
    // What the kernel takes to start the server depends on whether its files are cached.
    let in_user_mode = folded.share(|stack| !stack.ends_with("_[k]"));
    let share = |frame: &str| folded.share(|stack| stack.contains(frame)) / in_user_mode;
    assert!(
        share("::three (split.php:7)") > 0.25 && share("::other (other.php:7)") > 0.25,
        "{} and {} are named, and {} truncated",
        share("::three"),
        share("::other"),
        share("[truncated]")
    );
    assert_eq!(share("::three (other.php") + share("::other (split.php"), 0.0);
}

/// Builds `visit.c` with these flags, and checks that its frames are in their places both ways.
#[track_caller]
fn check_extension(language: &Language, program: &str, flags: &str) {
    let dir = language.folder();
    dir.run(&format!("cc -w -O2 -shared -fPIC {flags} visit.c -o visit.so"));
    let [script, prefix] = language.mixed;
    dir.record(&format!("-q -F 999 -- {program} {script} native"));
    let folded = dir.folded("");
    let main = format!(";{prefix}main (");
    let visited = format!(";{prefix}visited (");
    folded.assert_holds(&[&main, "visit", ";churn"], 0.08);
    folded.assert_holds(&[&main, "visit", ";call_back", &visited], 0.08);
    let is_misplaced = |stack: &str| {
        let lacks_callback = !stack.contains(";call_back;") && !stack.contains("[truncated]");
        stack.contains(&visited) && (stack.contains(";churn") || lacks_callback)
    };
    assert!(folded.share(is_misplaced) < 0.01, "{folded:#?}");
}

/// The folder that a program from conda-forge is installed in, as shell code.
fn prefix(program: &str) -> String {
    format!("$(dirname $(dirname $(readlink -f $(which {program}))))")
}

#[test]
fn jni_goes_both_ways() {
    needs!(Bpf, Program("javac"));
    let headers = format!("{}/include", prefix("javac"));
    check_extension(&JAVA, "java", &format!("-DJAVA -I{headers} -I{headers}/linux"));
}

#[test]
fn a_node_addon_goes_both_ways() {
    needs!(Bpf, Program("conda-node24"));
    let flags = format!("-DNODE -I{}/include/node", prefix("conda-node24"));
    check_extension(&JAVASCRIPT, "conda-node24", &flags);
}

#[test]
fn a_ruby_extension_goes_both_ways() {
    needs!(Bpf, Program("ruby"), Program("conda-ruby4.0"));
    for ruby in ["ruby", "conda-ruby4.0"] {
        let headers =
            r#"-e '%w[rubyhdrdir rubyarchhdrdir].each { puts "-I" + RbConfig::CONFIG[_1] }'"#;
        check_extension(&RUBY, ruby, &format!("-DRUBY $({ruby} {headers})"));
    }
}

#[test]
fn a_php_extension_goes_both_ways() {
    needs!(Bpf, Program("conda-php8.5"));
    let flags =
        format!("-DPHP -D_GNU_SOURCE $({}/bin/php-config --includes)", prefix("conda-php8.5"));
    check_extension(&PHP, "conda-php8.5 -d extension=./visit.so", &flags);
}

#[test]
fn a_perl_extension_goes_both_ways() {
    needs!(Bpf, Program("perl"));
    check_extension(&PERL, "perl", "-DPERL $(perl -MExtUtils::Embed -e ccopts)");
}

/// Classes are unloaded and their code is freed, and the next class gets the same addresses.
#[test]
fn reused_memory_of_the_jvm_never_gives_an_old_name() {
    needs!(Bpf, Program("javac"));
    let dir = JAVA.folder();
    dir.run("palpatine record -q -F 1999 -- java -XX:+UseSerialGC Mixed reload");
    let folded = dir.folded("");
    let share = |caller: &str, callee: &str| {
        folded.share(|stack| stack.contains(caller) && stack.contains(callee))
    };
    assert_eq!(share("callAlpha", "Omega.run") + share("callOmega", "Alpha.run"), 0.0);
    let (alpha, omega) = (share("callAlpha", "Alpha.run"), share("callOmega", "Omega.run"));
    assert!(alpha + omega > least_share(0.4) && omega > 0.15 * alpha, "{alpha} and {omega}");
    let roles = dir.report("--by thread-role");
    assert!(["compiler", "garbage collector"].iter().all(|role| roles.names().contains(role)));
}

#[test]
fn waits_files_and_memory_have_each_languages_stacks() {
    needs!(Bpf, Program("javac"), Program("node"), Program("ruby"), Program("php"));
    for (language, program) in
        [(JAVA, "java"), (JAVASCRIPT, "node"), (RUBY, "ruby"), (PHP, "php"), (PERL, "perl")]
    {
        let dir = language.folder();
        let [script, prefix] = language.mixed;
        let report =
            dir.record(&format!("-q --off-cpu --io --memory -- {program} {script} resources"));
        let cost = |function: &str, event| report.total_cost(&format!("{prefix}{function}"), event);
        let found = [cost("nap", "off-cpu") / 4e8, cost("save", "io-write") / 6_553_600.0];
        assert!(found.iter().all(|ratio| (0.95..1.3).contains(ratio)), "{program}: {found:?}");
        let held = cost("hoard", "memory-peak") / f64::from(100 << 20);
        assert!((0.7..1.3).contains(&held), "{program}: {held}");
    }
}

/// The runtimes start after the agent, stripped, and with a file system and pids of their own.
#[test]
fn the_agent_names_stripped_runtimes_in_a_container() {
    needs!(Bpf, Namespaces, Program("javac"), Program("php"), Program("conda-ruby3.4"));
    let dir = JAVA.folder();
    let ruby = prefix("conda-ruby3.4");
    dir.run(&format!("strip {ruby}/lib/libruby.so.3.4 -o libruby.so.3.4"));
    dir.write(
        "inside",
        "mkdir box; mount -t tmpfs none box; cp libruby* box
        for command in 'java Split' 'node split.js' 'php split.php' 'perl split.pl' \\
            'env LD_PRELOAD=box/libruby.so.3.4 conda-ruby3.4 split.rb'; do
            timeout 1.5 $command || true
        done",
    );
    dir.run_agent("store", "-F 499", &format!("{NEW_PID_NAMESPACE} sh inside"));
    for (language, process) in [
        (JAVA, "java"),
        (JAVASCRIPT, "node"),
        (PHP, "php"),
        (PERL, "perl"),
        (RUBY, "conda-ruby3.4"),
    ] {
        let folded = dir.folded(&format!("store --where process={process}"));
        folded.assert_holds(&[language.round, language.three], 0.3);
        assert!(dir.report("store --by language").names().contains(&language.name));
    }
}

#[test]
fn tables_and_exports_know_the_language() {
    needs!(Bpf, Program("ruby"));
    let dir = RUBY.folder();
    dir.run("palpatine record -q -- timeout 3 ruby split.rb || test $? = 124");
    assert_eq!(dir.report("--by class").names()[0], "Work::Split");
    assert_eq!(dir.report("--by language").names()[0], "Ruby");
    let own = dir.report("--own");
    assert_eq!(own.names()[..2], [RUBY.three, RUBY.one]);
    assert!(own.json["loops"].list().is_empty(), "{}", own.json["loops"]);
    // Other tests may really starve it, but nothing is said of the interpreter's own code.
    let findings = own.findings();
    assert!(findings.list().iter().all(|finding| finding["kind"] == "starved"), "{findings}");
    assert!(dir.phases("").json["phases"].to_string().contains("Work::Split"));
    let firefox = dir.run("palpatine export --format firefox -o /dev/stdout | gunzip -f").json();
    firefox["meta"]["categories"].named("Ruby");
    dir.run("palpatine export --format otlp -o otlp; grep -aq profile.frame.type otlp");
}

#[test]
fn an_unknown_version_gets_native_frames_and_one_warning() {
    needs!(Bpf, Program("conda-perl5.30"));
    let dir = PERL.folder();
    dir.run(
        "conda-perl5.30 split.pl & trap 'kill $!' EXIT
        until test -e ready; do sleep 0.02; done
        palpatine doctor -p $! > doctor; palpatine record -q -d 700ms -p $!",
    );
    let report = dir.report("");
    let warnings = report.summary()["warnings"].list();
    assert!(warnings.len() == 1 && warnings[0].text().starts_with("Perl 5.30."), "{warnings:?}");
    assert!(report.share("Perl_runops_standard") > 0.9);
    assert!(
        dir.read("doctor")
            .lines()
            .any(|line| line.starts_with("lacks") && line.contains("Perl 5.30."))
    );
}

crate::in_both_modes!(a_reused_address_gets_its_new_name);

/// A perf map has no times, so the change shows only from the next batch on.
fn a_reused_address_gets_its_new_name(mode: Mode) {
    needs!(Namespaces);
    let dir = Workdir::new();
    dir.run("cc -O2 -pthread $W/runtimes/relisted.c -o relisted");
    dir.run(&format!("palpatine record -q -F 499 {mode} -- {}", contained("./relisted")));
    assert!(dir.report("--to 1.1s").share("former") > 0.8);
    assert!(dir.report("--from 2.5s").share("latter") > 0.9);
}
