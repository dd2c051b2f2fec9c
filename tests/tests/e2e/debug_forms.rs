//! Every form of debug information gives the functions, inlined calls and lines that
//! `llvm-symbolizer` finds in a plain build of the same code.

use std::collections::BTreeMap;

use palpatine_tests::paths::GO;
use palpatine_tests::{Json, Need, Report, Workdir, needs};

use crate::reading::pprof;

/// A form's name, its flags for the compiler, and a script that is run on the program `p`.
type Form = (&'static str, &'static str, &'static str);

/// Shell functions for the scripts.
const HELPERS: &str = "
    separate() { objcopy --only-keep-debug p $1; objcopy -S --add-gnu-debuglink=$1 p; }
    share() { cp p twin; dwz $@ p twin; rm twin; }";

const OF_ANY_COMPILER: &[Form] = &[
    ("dwarf2", "-gdwarf-2", ""),
    ("dwarf4", "-gdwarf-4", ""),
    ("dwarf5", "-gdwarf-5", ""),
    ("dwarf64", "-gdwarf-5 -gdwarf64", ""),
    ("type_units", "-g -fdebug-types-section", ""),
    ("dropped_code", "-g -ffunction-sections -Wl,--gc-sections", ""),
    ("no_address_ranges", "-g", "objcopy -R .debug_aranges p"),
    ("zlib", "-g", "objcopy --compress-debug-sections=zlib p"),
    ("zstd", "-g", "objcopy --compress-debug-sections=zstd p"),
    ("zdebug", "-g", "objcopy --compress-debug-sections=zlib-gnu p"),
    ("link", "-g", "separate names"),
    ("link_by_checksum", "-g -Wl,--build-id=none", "mkdir .debug; separate .debug/p"),
    ("link_to_a_link", "-g", "separate names; mv names real; ln -s real names"),
    ("link_beside_dwarf", "-g", "objcopy --add-gnu-debuglink=p.o p"),
    ("usual_name", "-g -Wl,--build-id", "objcopy --only-keep-debug p p.debug; strip p"),
    ("dwz", "-gdwarf-4", "share -m $PWD/common"),
    (
        "dwz_relative",
        "-gdwarf-4",
        "mkdir a; share -m a/common -M ../common; separate a/p; mv a .debug; mv .debug/common .",
    ),
    (
        "dwz_compressed",
        "-gdwarf-4",
        "share -m common; objcopy --compress-debug-sections common; separate p.debug",
    ),
    ("split4", "-gdwarf-4 -gsplit-dwarf", ""),
    ("split5", "-gdwarf-5 -gsplit-dwarf", ""),
    ("split_types", "-gdwarf-5 -gsplit-dwarf -fdebug-types-section", ""),
    ("split_compressed", "-g -gsplit-dwarf -gz", ""),
    ("split_separate", "-g -gsplit-dwarf", "separate p.debug"),
    ("split_moved", "-g -gsplit-dwarf -fdebug-prefix-map=$PWD=/gone", ""),
    ("package4", "-gdwarf-4 -gsplit-dwarf", "dwp -o p.dwp p.dwo; rm p.dwo"),
];
/// `dwz` doesn't read Clang's DWARF 5.
const OF_GCC: &[Form] = &[
    ("dwz5", "-gdwarf-5", "share -m common"),
    ("supplement", "-gdwarf-5", "share -5 -m common"),
    ("lto", "-g -flto", ""),
];
/// Version 14 of `llvm-dwp` hangs on GCC's DWARF 5.
const OF_CLANG: &[Form] = &[
    ("package5", "-gdwarf-5 -gsplit-dwarf", "llvm-dwp -o p.dwp p.dwo; rm p.dwo; separate p.debug"),
    ("in_object", "-g -gsplit-dwarf=single", ""),
    ("line_tables", "-gline-tables-only", ""),
];
const LINKERS: [&str; 4] = ["bfd", "lld", "mold", "gold"];

/// A function's bare name, and its line in `debugged.cpp`.
type Call = (String, u32);

/// Builds a form as `FOLDER/p`, and the same code with plain DWARF as `FOLDER/plain`.
fn build(dir: &Workdir, compiler: &str, linker: &str, (name, flags, script): &Form) -> String {
    let folder = format!("{compiler}-{linker}-{name}");
    let is_form = |flag: &&str| flag.starts_with("-g") || flag.starts_with("-fdebug");
    let others: Vec<&str> = flags.split(' ').filter(|flag| !is_form(flag)).collect();
    let plain = format!("-g {}", others.join(" "));
    let link = |flags: &str, program: &str| {
        format!(
            "{compiler} -O2 {flags} -w -c $W/debugged.cpp -o {program}.o
            {compiler} -O2 {flags} -w -fuse-ld={linker} {program}.o -o {program}"
        )
    };
    let builds = [link(flags, "p"), link(&plain, "plain")].join("\n");
    dir.run(&format!("{HELPERS}\nmkdir {folder}; cd {folder}\n{builds}\n{script}"));
    folder
}

/// `FUNCTION FILE:LINE`, with anything after the line.
fn call(function: &str, place: &str) -> Call {
    let function = function.split('(').next().unwrap().rsplit("::").next().unwrap();
    let line = place.split_once("debugged.cpp:").and_then(|(_, rest)| rest.split(':').next());
    (function.to_owned(), line.map_or(0, |line| line.parse().unwrap()))
}

/// The calls at each address of each binary in the recording, innermost first.
fn recorded_calls(dir: &Workdir) -> BTreeMap<String, BTreeMap<u64, Vec<Call>>> {
    let raw = pprof(dir, "-raw -symbolize=none");
    let (locations, mappings) =
        raw.split_once("Locations\n").unwrap().1.split_once("Mappings\n").unwrap();
    let paths: BTreeMap<String, &str> = (mappings.lines())
        .map(|line| line.split_whitespace().collect::<Vec<_>>())
        .map(|words| (format!("M={}", words[0].trim_end_matches(':')), words[2]))
        .collect();
    let mut calls: BTreeMap<String, BTreeMap<u64, Vec<Call>>> = BTreeMap::new();
    let mut location = None;
    for line in locations.lines() {
        let mut words: Vec<&str> = line.split_whitespace().collect();
        if words[0].ends_with(':') {
            let address = u64::from_str_radix(&words[1][2..], 16).unwrap();
            location = paths.get(words[2]).map(|path| (path.to_string(), address));
            words.drain(..3);
        }
        if let (Some((path, address)), [function, place, ..]) = (&location, &words[..]) {
            let of_binary = calls.entry(path.clone()).or_default();
            of_binary.entry(*address).or_default().push(call(function, place));
        }
    }
    calls
}

fn oracle(dir: &Workdir, program: &str, addresses: impl Iterator<Item = u64>) -> Vec<Vec<Call>> {
    let addresses: Vec<String> = addresses.map(|address| format!("{address:#x}")).collect();
    let output =
        dir.run(&format!("llvm-symbolizer --obj={program} {}", addresses.join(" "))).stdout;
    let calls = |answer: &str| {
        let lines: Vec<&str> = answer.lines().collect();
        lines.chunks(2).map(|pair| call(pair[0], pair[1])).collect()
    };
    output.trim_end().split("\n\n").map(calls).collect()
}

fn warnings(report: &Report) -> Vec<&str> {
    report.summary()["warnings"].list().iter().map(Json::text).collect()
}

/// Each form is linked by one linker, or with `--all` by each.
fn check_forms(compiler: &'static str, own_forms: &[Form]) {
    needs!(PerfEvents, File(GO), Program(compiler), Program("llvm-symbolizer"), Program("dwz"));
    needs!(Program("ld.lld"), Program("mold"), Program("ld.gold"));
    let dir = Workdir::new();
    let linkers_a_form = if Need::SlowTests.probe().is_ok() { LINKERS.len() } else { 1 };
    let mut folders = Vec::new();
    for (index, form) in OF_ANY_COMPILER.iter().chain(own_forms).enumerate() {
        // lld can't run GCC's plug-in.
        let usable = LINKERS.iter().filter(|linker| form.0 != "lto" || **linker == "bfd");
        let linkers = usable.clone().cycle().skip(index).take(linkers_a_form.min(usable.count()));
        folders.extend(linkers.map(|linker| build(&dir, compiler, linker, form)));
    }
    let report = dir.record("--unwind user --no-loops -- sh -c 'for p in */p; do $p; done'");
    assert_eq!(warnings(&report), [""; 0]);

    let recorded = recorded_calls(&dir);
    for folder in folders {
        let (_, calls) =
            recorded.iter().find(|(path, _)| path.ends_with(&format!("/{folder}/p"))).unwrap();
        let truths = oracle(&dir, &format!("{folder}/plain"), calls.keys().copied());
        let mut deepest = 0;
        for ((address, found), truth) in calls.iter().zip(truths) {
            if ["main", "sweep", "settle"].contains(&&*truth[truth.len() - 1].0) {
                assert_eq!(*found, truth, "{folder} at {address:#x}");
                deepest = deepest.max(found.len());
            }
        }
        assert!(deepest >= 2, "{folder} has no inlined call: {calls:?}");
    }
}

#[test]
fn each_form_from_gcc() {
    check_forms("c++", OF_GCC);
}

#[test]
fn each_form_from_clang() {
    check_forms("clang++", OF_CLANG);
}

#[test]
fn rusts_split_forms() {
    needs!(PerfEvents, Program("rustc"));
    for form in ["packed", "unpacked"] {
        let dir = Workdir::new();
        dir.run(&format!("rustc -O -g -C split-debuginfo={form} $W/inlined.rs -o program"));
        assert_eq!(dir.record("-- ./program").names()[0], "inlined::mesh::relax", "{form}");
    }
}

#[test]
fn embedded_symbols_name_a_stripped_binary() {
    needs!(PerfEvents, Program("xz"));
    let dir = Workdir::new();
    dir.compile("split");
    dir.run("objcopy --only-keep-debug split mini; xz mini; objcopy -S --add-section .gnu_debugdata=mini.xz split");
    assert_eq!(dir.record("-- ./split 200").names()[..3], ["sixty", "thirty", "ten"]);
}

#[test]
fn a_missing_file_is_named_and_serves_later() {
    needs!(PerfEvents, Program("dwz"));
    let dir = Workdir::new();
    for (form, file) in [
        (("link", "-g", "separate names"), "names"),
        (("dwz", "-g", "share -m common"), "common"),
        (("split", "-g -gsplit-dwarf", ""), "p.dwo"),
    ] {
        let folder = build(&dir, "c++", "bfd", &form);
        dir.run(&format!("mkdir -p away/{folder}; mv {folder}/{file} away/{folder}"));
        let report = dir.record(&format!("-- {folder}/p"));
        let [warning] = warnings(&report)[..] else { panic!("{}", report.json) };
        assert!(warning.contains(&format!("{file} is missing")), "{warning}");
        assert!(form.0 == "link" || report.share("mesh::sweep") > 0.2, "{}", report.json);

        let report = dir.report("--debug-dir away");
        assert_eq!(warnings(&report), [""; 0]);
        assert!(report.names().contains(&"mesh::relax"), "{}", report.json);
    }
    dir.run("cd *-split; c++ -O1 -g -gsplit-dwarf -c $W/debugged.cpp -o p.o");
    let report = dir.record("-- *-split/p");
    assert!(warnings(&report)[0].contains("p.dwo is of another build"), "{}", report.json);
}

#[test]
fn a_damaged_file_costs_only_its_own_lines() {
    needs!(PerfEvents, Program("python3"));
    let dir = Workdir::new();
    dir.compile_with("split", "-g");
    let damage = "python3 -c 'print(\"\\x40\\0\\0\\0\\5\\0\" + \"~\" * 200)' > junk
        objcopy --update-section .debug_line=junk --update-section .debug_abbrev=junk p";
    let folder = build(&dir, "c++", "bfd", &("damaged", "-g", damage));
    let report = dir.record(&format!("-- sh -c '{folder}/p; ./split 100'"));
    let [warning] = warnings(&report)[..] else { panic!("{}", report.json) };
    assert!(warning.contains("damaged/p lacks lines"), "{warning}");
    assert!(report.ms("mesh::sweep") > 5.0, "{}", report.json);
    assert!(dir.report("--by line").names().iter().any(|line| line.contains("split.c:")));
}

#[test]
fn a_binary_that_bolt_rewrote_keeps_its_lines() {
    needs!(PerfEvents, SlowTests, Program("llvm-bolt-19"));
    let dir = Workdir::new();
    let bolt = "mv p pre; llvm-bolt-19 pre -o p -update-debug-sections";
    let folder = build(&dir, "c++", "bfd", &("bolt", "-g -Wl,-q", bolt));
    let report = dir.record(&format!("-- {folder}/p"));
    assert_eq!(warnings(&report), [""; 0]);
    dir.folded("").assert_holds(&[";main;mesh::", ";mesh::relax"], 0.8);
}

#[test]
fn names_and_paths_need_not_be_utf_8() {
    needs!(PerfEvents);
    let dir = Workdir::new();
    for flags in ["", "-g"] {
        dir.run(&format!(
            r#"d=$(printf 'd\351'); mkdir -p $d; cp $W/split.c $W/burn.h $d
            cc -O2 {flags} -S $PWD/$d/split.c -o s.s
            LC_ALL=C sed -i -e "s/\bsixty\b/$(printf 'caf\351')/g" -e 's/\bthirty\b/_D4demo6Solver4stepMFiZm/g' s.s
            cc s.s -o $d/$d; palpatine record -- $d/$d 300"#
        ));
        assert_eq!(dir.report("").names()[..3], ["caf\u{fffd}", "demo.Solver.step", "ten"]);
        assert!(!dir.run("palpatine report --bloat").stdout.contains("missing"));
    }
    assert!(dir.run("palpatine annotate").stdout.contains("BURN"));
}

#[test]
#[cfg(target_arch = "x86_64")]
fn a_32_bit_program_has_its_names_and_lines() {
    needs!(PerfEvents, RealCpu);
    let dir = Workdir::new();
    dir.compile_with("narrow", "-g -m32 -nostdlib -static");
    assert_eq!(dir.record("-- ./narrow").names()[0], "narrow");
    assert!(dir.report("--by line").names()[0].ends_with("narrow.c:4"));
}
