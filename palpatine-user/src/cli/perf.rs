//! Meets the habits that users bring from perf: its keys of `--sort`, and its flags that we lack.

use clap::error::{ContextKind, ContextValue, ErrorKind};

use crate::load::Keys;

/// perf's flags that mean nothing here: the commands that have them, their spellings, and what to do.
const FOREIGN_FLAGS: &[(&[&str], &[&str], &str)] = &[
    (
        &["record", "stat", "top"],
        &["-C", "--cpu"],
        "all of the target's CPUs are sampled; pin it with taskset, or choose a cgroup with -G",
    ),
    (
        &["record", "stat", "top"],
        &["-t", "--tid"],
        "give the process with -p, and read one thread with `report --where tid=TID`",
    ),
    (
        &["record", "top"],
        &["-u", "--uid"],
        "use -a, and read one user with `report --where user=NAME`",
    ),
    (&["record", "stat"], &["-D"], "use --delay, with a unit, as in --delay 500ms"),
    (
        &["record", "top"],
        &["-m", "--mmap-pages"],
        "buffers size themselves; --table-memory and --max-threads set the limits that can be raised",
    ),
    (
        &["record"],
        &["-z", "--compression-level"],
        "recordings are always compressed; -I makes their intervals longer",
    ),
    (
        &["record"],
        &["-b", "-j", "--branch-any", "--branch-filter"],
        "branch records aren't used; `report` has the loops, and -e branch-misses samples mispredictions",
    ),
    (
        &["record"],
        &["--data", "-W", "--weight", "--phys-data"],
        "data addresses are found without it; read them with `report --by data`",
    ),
    (
        &["record"],
        &["-s", "--stat", "-T", "--timestamp", "-P", "--sample-cpu", "--per-thread"],
        "threads, times and periods are always recorded; read them with `report --by thread,time`",
    ),
    (
        &["record"],
        &["-k", "--clockid"],
        "the clock is always the monotonic one, so jitdumps need no flag; -I sets the length of an interval",
    ),
    (&["record"], &["--switch-events"], "use --off-cpu"),
    (
        &["record"],
        &["--switch-output", "--overwrite"],
        "use `palpatine agent --window`, which keeps a store of windows",
    ),
    (
        &["record", "stat"],
        &["--all-user", "--all-kernel"],
        "add :u or :k to the event, as in -e cpu-clock:u",
    ),
    (
        &["record"],
        &["-N", "-B", "--no-buildid", "--no-buildid-cache", "--buildid-all"],
        "a recording holds its own symbols; `report --debug-dir` adds those that were missing",
    ),
    (
        &["record", "stat"],
        &["-i", "--no-inherit"],
        "children are always followed; read one process with `report --where pid=PID`",
    ),
    (&["stat"], &["-x", "--field-separator", "-j", "--json"], "use --format csv or --format json"),
    (&["stat"], &["-d", "--detailed"], "use -e cache,tlb, or --topdown"),
    (
        &["stat"],
        &["-M", "--metrics"],
        "use --topdown, a preset such as -e flops, or --metric NAME=FORMULA",
    ),
    (
        &["report", "annotate", "diff"],
        &["--tui", "--gtk"],
        "use `palpatine serve`, or `palpatine export --format html`",
    ),
    (
        &["report", "annotate", "diff"],
        &["-d", "--dsos"],
        "use --own=PATTERN, or --by library,function",
    ),
    (&["report", "diff"], &["-c", "--comms"], "use --where process=NAME, or --where thread=NAME"),
    (&["report", "diff"], &["--pid"], "use --where pid=PID"),
    (&["report", "diff"], &["--tid", "-T", "--threads"], "use --where tid=TID, or --by thread"),
    (
        &["report", "diff"],
        &["-S", "--symbols", "--symbol-filter", "-p", "--parent"],
        "use --focus PATTERN, or `report --function NAME`",
    ),
    (&["annotate"], &["-s", "--symbol"], "use --function NAME"),
    (&["diff"], &["-s", "--sort"], "use --by KEY"),
    (&["report", "diff"], &["--time"], "use --from and --to, as in --from 2s --to 5s"),
    (&["report"], &["-G"], "use --tree, or --tree=inverted"),
    (&["report"], &["--time-quantum"], "use --by time=DURATION"),
    (
        &["report"],
        &["--percent-limit", "--max-stack"],
        "use -n ROWS; --tree shows the paths that have 1%",
    ),
    (
        &["report"],
        &["-F", "--fields", "-t", "--field-separator", "--show-nr-samples", "--show-total-period"],
        "use --format csv, which has every column",
    ),
    (
        &["report"],
        &["-H", "--hierarchy"],
        "give --by several keys, as in --by process,library,function",
    ),
    (&["report"], &["--inline"], "inlined functions are shown unless you give --no-inline"),
    (
        &["report"],
        &["--header", "--header-only", "--stats"],
        "the first lines of the report have that, and --format json has it under `summary`",
    ),
    (
        &["report", "annotate", "diff"],
        &["-k", "--vmlinux", "--kallsyms", "--symfs", "-f", "--force"],
        "a recording holds its own symbols; --debug-dir adds those that were missing",
    ),
];

/// perf's commands that we lack, and what to use.
const FOREIGN_COMMANDS: &[(&str, &str)] = &[
    ("script", "use `palpatine export --format folded`, or another of its formats"),
    ("list", "`palpatine doctor` shows what can be measured here; events have perf's names"),
    ("sched", "use `palpatine record --off-cpu`"),
    ("mem", "use `palpatine report --by data`"),
    ("c2c", "`palpatine report` has a finding for false sharing"),
];

/// A message in place of the parser's, if its `error` is about one of perf's flags or commands.
pub fn explain(error: &clap::Error, arguments: &[String]) -> Option<String> {
    if let Some(ContextValue::String(command)) = error.get(ContextKind::InvalidSubcommand) {
        let (_, advice) = FOREIGN_COMMANDS.iter().find(|(name, _)| name == command)?;
        return Some(format!("`{command}` is a command of perf's; {advice}"));
    }
    let Some(ContextValue::String(flag)) = error.get(ContextKind::InvalidArg) else { return None };
    let command = arguments.iter().skip(1).find(|word| !word.starts_with('-'))?;
    let is_meant = |(commands, flags, _): &&(&[&str], &[&str], &str)| {
        error.kind() == ErrorKind::UnknownArgument
            && commands.contains(&command.as_str())
            && flags.contains(&flag.as_str())
    };
    let (.., advice) = FOREIGN_FLAGS.iter().find(is_meant)?;
    Some(format!("`{flag}` is a flag of perf's that palpatine doesn't have: {advice}"))
}

/// Reads the keys of `--sort`, which may be perf's or ours.
pub fn parse_sort(list: &str) -> Result<Keys, String> {
    let mut keys: Vec<&str> = Vec::new();
    for key in list.trim_start_matches('+').split(',').map(str::trim) {
        let ours = match key {
            // Rows always have these columns, and are sorted by them.
            "overhead" | "overhead_children" | "period" | "sample" => continue,
            "sym" | "symbol" => "function",
            "dso" => "library",
            "comm" | "tgid" => "process",
            "pid" | "tid" => "thread",
            "srcline" => "line",
            "srcfile" => "file",
            "cpu" | "socket" | "parent" => {
                return Err(format!(
                    "samples aren't kept by {key}; sort by symbol, dso, comm, pid, srcline, srcfile or time"
                ));
            }
            other => other,
        };
        if !keys.contains(&ours) {
            keys.push(ours);
        }
    }
    if keys.is_empty() { "function".parse() } else { keys.join(",").parse() }
}
