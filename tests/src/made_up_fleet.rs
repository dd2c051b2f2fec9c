//! A fleet that exists only in ClickHouse. The server makes its rows, so they can be many.

use crate::Workdir;

/// The nanoseconds of one sample at 19 Hz.
const PERIOD: u64 = 52_631_578;
/// A stack has this many frames below `main`.
const DEPTH: u64 = 20;
/// The ids of the sets of labels of processes start here. Those of hosts count from 1.
const FIRST_PROCESS: u64 = 1 << 32;
/// What the id of a host's labels grows by when it gets the next version.
const UPGRADED: u64 = 1 << 20;
/// The id of the function `validate`, of its frame and of its stack.
const PLANTED: u64 = 7;

/// Host `n` is called `nodeN` and runs `serviceS`, where `S` is `n` modulo `services`. Each window draws
/// its stacks from those of its service, the `k`-th of which has a chance of about `1 / k`.
pub struct MadeUpFleet<'a> {
    pub dir: &'a Workdir,
    pub port: u16,
    pub database: &'a str,
    pub hosts: u64,
    pub services: u64,
    pub stacks_per_service: u64,
    pub functions: u64,
    /// The stacks in a window. Each has two samples.
    pub draws: u64,
    pub window_s: u64,
    /// The draws depend on a window's distance from this time, so that each run has the same.
    pub origin_s: u64,
    /// An expression of a host's number `n` and a window's start `t`, for whether it has version 2.
    /// Such a host has a quarter more samples, in a new function `validate`.
    pub is_upgraded: &'a str,
}

impl MadeUpFleet<'_> {
    pub fn url(&self) -> String {
        format!("clickhouse://127.0.0.1:{}/{}", self.port, self.database)
    }

    /// Runs a statement in which `@` stands for the database and a dot.
    pub fn sql(&self, statement: &str) -> String {
        self.dir.sql(self.port, &statement.replace('@', &format!("{}.", self.database)))
    }

    fn insert(&self, table: &str, query: &str) {
        self.sql(&format!("INSERT INTO @{table} {query} SETTINGS max_block_size = 4096"));
    }

    /// Fills the dictionaries. The tables must exist.
    pub fn define(&self) {
        let Self { hosts, services, stacks_per_service, functions, .. } = self;
        let numbers =
            |count: u64| format!("FROM (SELECT number FROM system.numbers LIMIT {count})");
        for (offset, version) in [(1, 1), (1 + UPGRADED, 2)] {
            let texts = format!("[concat('node', toString(number)), '{version}']");
            self.insert(
                "labels",
                &format!(
                    "SELECT number + {offset}, today() + 1, 1, ['host', 'version'], {texts} {}",
                    numbers(*hosts)
                ),
            );
        }
        let name = "concat('service', toString(number))";
        self.insert(
            "labels",
            &format!("SELECT number + {FIRST_PROCESS}, today() + 1, 0, ['process', 'service'], [{name}, {name}] {}", numbers(*services)),
        );
        self.insert("binaries", "SELECT 1, today() + 1, '/srv/shop', 0, 'id', emptyArrayUInt64()");
        let id = format!("if(number = 1, {PLANTED}, intHash64(number))");
        let symbol = "multiIf(number = 0, 'main', number = 1, 'validate', concat('shop::Part::f', toString(number)))";
        let all = numbers(functions + 2);
        self.insert("functions", &format!("SELECT {id}, today() + 1, {symbol}, 1, 0 {all}"));
        self.insert(
            "frames",
            &format!("SELECT {id}, today() + 1, 0, [{id}], ['shop.cpp'], [toUInt32(number)] {all}"),
        );
        // Stacks with near numbers share their outer frames.
        let frames = format!(
            "arrayMap(up -> intHash64(2 + cityHash64(intDiv(number, {stacks_per_service}), up, \
             bitShiftRight(number % {stacks_per_service}, up)) % {functions}), range({DEPTH}))"
        );
        self.insert(
            "stacks",
            &format!(
                "SELECT intHash64(number + 1), today() + 1, 'complete', ids[1], arrayPushBack(ids, intHash64(0)) \
                 FROM (SELECT number, {frames} AS ids {})",
                numbers(services * stacks_per_service)
            ),
        );
        self.insert(
            "stacks",
            &format!(
                "SELECT {PLANTED}, today() + 1, 'complete', {PLANTED}, [{PLANTED}, intHash64(0)]"
            ),
        );
    }

    /// Inserts what agents would for the windows from `start_s` to `end_s` that meet a `condition` on `n`
    /// and `t`. Doing so again is like an agent that sends them again.
    pub fn record(&self, start_s: u64, end_s: u64, condition: &str) {
        let Self { hosts, services, stacks_per_service, draws, window_s, is_upgraded, .. } = self;
        let origin_s = self.origin_s;
        let count = (end_s - start_s) / window_s * hosts;
        let windows = format!(
            "FROM (SELECT number % {hosts} AS n, {start_s} + intDiv(number, {hosts}) * {window_s} AS t, \
             ({is_upgraded}) AS upgraded, toUInt32({draws} / 2) * upgraded AS planted, \
             (n + {hosts} * if({hosts} < {services}, intDiv(t, {window_s}), 0)) % {services} AS service \
             FROM (SELECT number FROM system.numbers LIMIT {count}) WHERE {condition})"
        );
        let key = format!("toDateTime(t), n + 1 + {UPGRADED} * upgraded, n + 1, t");
        let rank = format!(
            "toUInt64(pow({stacks_per_service} + 1, intHash64(intHash64(toUInt32(t - {origin_s}) * {hosts} + n) + draw) / 18446744073709551616.)) - 1"
        );
        let each = |value: &str, last: &str| {
            format!(
                "arraySlice(arrayPushBack(arrayMap(draw -> {value}, range({draws})), {last}), 1, {draws} + upgraded)"
            )
        };
        let process = format!("toUInt64(service + {FIRST_PROCESS})");
        let columns = [
            each(&process, &process),
            each(
                &format!("intHash64(service * {stacks_per_service} + {rank} + 1)"),
                &PLANTED.to_string(),
            ),
            each("toUInt32(2)", "toUInt32(planted)"),
            each(&format!("toUInt64(2 * {PERIOD})"), &format!("toUInt64(planted * {PERIOD})")),
        ];
        self.insert(
            "samples",
            &format!("SELECT {key}, 'cpu-clock', {} {windows}", columns.join(", ")),
        );
        let samples = format!("(2 * {draws} + planted)");
        self.insert(
            "counters",
            &format!(
                "SELECT {key}, name, [{process}], [toFloat64({samples} * if(name = 'task-clock', {PERIOD}, 3))], [0], [0] \
                 {windows} ARRAY JOIN ['task-clock', 'page-faults', 'context-switches'] AS name"
            ),
        );
        self.insert(
            "windows",
            &format!("SELECT {key}, {window_s}, {samples} + 1, ['full buffer'], [1] {windows}"),
        );
    }
}

/// The start of the present hour, in seconds since 1970.
pub fn this_hour() -> u64 {
    std::time::UNIX_EPOCH.elapsed().unwrap().as_secs() / 3600 * 3600
}

impl Workdir {
    /// Seconds since 1970 as palpatine takes them.
    pub fn date(&self, seconds: u64) -> String {
        self.run(&format!("date -ud @{seconds} +%FT%TZ")).stdout.trim().to_owned()
    }
}
