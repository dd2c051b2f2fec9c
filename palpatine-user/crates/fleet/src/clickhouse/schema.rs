//! The tables, and the migrations that make them.
//!
//! A migration only adds tables, or columns that have a default, and can be run twice. Inserts and
//! queries name their columns. So older agents and readers keep working.

use anyhow::{Context, Result, ensure};

use super::{Database, Refusal, is_plain_name};

/// The first version with stable codecs and TTL.
const MODERN: (u32, u32) = (20, 3);
const DEFAULT_DAYS: u64 = 30;

#[derive(Clone, Copy, PartialEq)]
enum Kind {
    /// Rows by the hash of their contents. `seen` is the last day on which a window used one.
    Dictionary,
    /// Rows of one window. These columns tell them apart within it.
    Facts(&'static str),
    /// It is kept for ever.
    Log,
}

#[derive(Clone, Copy, PartialEq)]
pub struct Table {
    pub name: &'static str,
    kind: Kind,
    /// Each one's name and type, after those that its kind has.
    columns: &'static str,
}

const fn table(name: &'static str, kind: Kind, columns: &'static str) -> Table {
    Table { name, kind, columns }
}

pub const LABELS: Table =
    table("labels", Kind::Dictionary, "of_host UInt8, names Array(String), texts Array(String)");
pub const BINARIES: Table = table(
    "binaries",
    Kind::Dictionary,
    "path String, kind UInt8, build_id String, segments Array(UInt64)",
);
pub const FUNCTIONS: Table =
    table("functions", Kind::Dictionary, "symbol String, binary_id UInt64, start UInt64");
pub const FRAMES: Table = table(
    "frames",
    Kind::Dictionary,
    "place UInt64, function_ids Array(UInt64), files Array(String), lines Array(UInt32)",
);
pub const STACKS: Table =
    table("stacks", Kind::Dictionary, "ending String, leaf UInt64, frame_ids Array(UInt64)");
pub const SAMPLES: Table = table(
    "samples",
    Kind::Facts(", event"),
    "event String, processes Array(UInt64), stack_ids Array(UInt64), counts Array(UInt32), weights Array(UInt64)",
);
pub const COUNTERS: Table = table(
    "counters",
    Kind::Facts(", event"),
    "event String, processes Array(UInt64), amounts Array(Float64), enabled Array(UInt64), running Array(UInt64)",
);
pub const PHASES: Table = table(
    "phases",
    Kind::Facts(", service, phase"),
    "service String, phase String, seconds UInt32",
);
pub const WINDOWS: Table = table(
    "windows",
    Kind::Facts(""),
    "seconds UInt32, reached UInt64, causes Array(String), lost Array(UInt64)",
);
const MIGRATIONS: Table = table("migrations", Kind::Log, "version UInt32");

/// In the order of insertion: what a row refers to is there before it.
pub const TABLES: [Table; 9] =
    [LABELS, BINARIES, FUNCTIONS, FRAMES, STACKS, SAMPLES, COUNTERS, PHASES, WINDOWS];

/// Entry `n` gives the statements that take version `n` to `n + 1`.
const STEPS: [fn(&Target) -> Vec<String>; 1] =
    [|target| TABLES.iter().chain([&MIGRATIONS]).flat_map(|table| target.create(table)).collect()];

impl Table {
    /// Each column's name and type.
    pub fn columns(&self) -> impl Iterator<Item = (&'static str, &'static str)> {
        let common = match self.kind {
            Kind::Dictionary => "id UInt64, seen Date",
            Kind::Facts(_) => "time DateTime, host UInt64, store UInt64, window_id UInt64",
            Kind::Log => "",
        };
        common
            .split(", ")
            .chain(self.columns.split(", "))
            .filter_map(|column| column.split_once(' '))
    }

    fn expiry(&self, days: u64) -> Option<String> {
        match self.kind {
            Kind::Dictionary => Some(format!("seen + INTERVAL {} DAY", days + 2)),
            Kind::Facts(_) => Some(format!("time + INTERVAL {days} DAY")),
            Kind::Log => None,
        }
    }
}

/// How the tables are to be spread and kept.
#[derive(Default)]
pub struct Layout {
    pub cluster: Option<String>,
    /// `None` leaves it as it is.
    pub days: Option<u64>,
}

/// A server, with what it can do.
struct Target<'a> {
    database: &'a Database,
    layout: &'a Layout,
    is_modern: bool,
    is_replicated: bool,
    /// The clause that takes a statement to all of the cluster, if the servers can do that.
    everywhere: String,
}

impl Target<'_> {
    /// The table that holds the rows. On a cluster, the plain name is that of a Distributed table.
    fn storage(&self, table: &Table) -> String {
        format!("{}{}", table.name, if self.layout.cluster.is_some() { "_local" } else { "" })
    }

    fn create(&self, table: &Table) -> Vec<String> {
        let Self { database, everywhere, .. } = self;
        let column = |(name, kind)| {
            let codec = match kind {
                _ if !self.is_modern => "",
                _ if name == "time" || name == "window_id" => " CODEC(DoubleDelta, ZSTD(1))",
                _ => " CODEC(ZSTD(1))",
            };
            format!("{name} {kind}{codec}")
        };
        let columns: Vec<String> = table.columns().map(column).collect();
        // A row that is sent twice has the same key and goes to the same shard, and so counts once.
        let (version, keys, shard, settings) = match table.kind {
            Kind::Dictionary => (Some("seen"), "ORDER BY id".into(), "id", ""),
            Kind::Facts(own) => (
                None,
                format!(
                    "PARTITION BY toDate(time) ORDER BY (toStartOfHour(time), host, time, store, window_id{own})"
                ),
                "store",
                if self.is_modern { ", ttl_only_drop_parts = 1" } else { "" },
            ),
            Kind::Log => (None, "ORDER BY version".into(), "version", ""),
        };
        let (storage, name) = (self.storage(table), &database.name);
        let replica = self
            .is_replicated
            .then(|| format!("'/clickhouse/tables/{{shard}}/{name}/{storage}', '{{replica}}'"));
        let arguments: Vec<&str> = replica.as_deref().into_iter().chain(version).collect();
        let expiry =
            table.expiry(self.layout.days.unwrap_or(DEFAULT_DAYS)).filter(|_| self.is_modern);
        let own = format!(
            "CREATE TABLE IF NOT EXISTS {}{everywhere} ({}) ENGINE = {}ReplacingMergeTree({}) {keys}{} SETTINGS index_granularity = 1024{settings}",
            database.table(&storage),
            columns.join(", "),
            if self.is_replicated { "Replicated" } else { "" },
            arguments.join(", "),
            expiry.map_or(String::new(), |expiry| format!(" TTL {expiry}")),
        );
        let spread = self.layout.cluster.iter().map(|cluster| {
            format!(
                "CREATE TABLE IF NOT EXISTS {}{everywhere} AS {} ENGINE = Distributed('{cluster}', '{name}', '{storage}', {shard})",
                database.table(table.name),
                database.table(&storage),
            )
        });
        [own].into_iter().chain(spread).collect()
    }
}

impl Database {
    /// The latest version of the schema that this program knows.
    pub const VERSION: u32 = STEPS.len() as u32;

    fn count(&self, from: &str) -> Result<u64> {
        Ok(self
            .select(&format!("SELECT count() FROM {from}"), |cells| cells.get())?
            .pop()
            .unwrap_or(0))
    }

    fn target<'a>(&'a self, layout: &'a Layout) -> Result<Target<'a>> {
        let is_modern = self.version()? >= MODERN;
        let mut target = Target {
            database: self,
            layout,
            is_modern,
            is_replicated: false,
            everywhere: String::new(),
        };
        let is_spread = self.count(&format!(
            "system.tables WHERE database = '{}' AND name = 'samples_local'",
            self.name
        ))? != 0;
        let Some(cluster) = &layout.cluster else {
            ensure!(!is_spread, "{self} is spread over a cluster; name it with --cluster");
            return Ok(target);
        };
        ensure!(is_plain_name(cluster), "a cluster's name has only letters, digits, _ and -");
        ensure!(
            is_spread
                || self.count(&format!(
                    "system.tables WHERE database = '{}' AND name = 'samples'",
                    self.name
                ))? == 0,
            "{self} has the tables for one server, as an agent makes them; give the cluster a new database"
        );
        let members = format!("system.clusters WHERE cluster = '{cluster}'");
        ensure!(
            self.count(&members)? != 0,
            "{} knows no cluster `{cluster}`; see its system.clusters",
            self.server
        );
        target.is_replicated = self.count(&format!("{members} AND replica_num > 1"))? != 0;
        if self.count("system.tables WHERE database = 'system' AND name = 'zookeeper'")? != 0 {
            target.everywhere = format!(" ON CLUSTER '{cluster}'");
        }
        Ok(target)
    }

    /// 0 for a database without tables.
    fn schema_version(&self, table: &str) -> Result<u32> {
        match self
            .select(&format!("SELECT max(version) FROM {}", self.table(table)), |cells| cells.get())
        {
            Err(error) if Refusal::is_missing(&error) => Ok(0),
            other => Ok(other?.pop().unwrap_or(0)),
        }
    }

    /// After how many days its samples expire, if it has them and they do.
    pub fn kept_days(&self) -> Result<Option<u64>> {
        let query = format!(
            "SELECT engine_full FROM system.tables WHERE database = '{}' AND name IN ('samples', 'samples_local')",
            self.name
        );
        let days = |engine: &String| {
            engine.split_once("toIntervalDay(")?.1.split_once(')')?.0.parse().ok()
        };
        Ok(self.select(&query, |cells| cells.get())?.iter().find_map(days))
    }

    /// Creates or upgrades the tables. Returns the version that it found.
    pub fn migrate(&self, layout: &Layout) -> Result<u32> {
        let target = self.target(layout)?;
        let (log, everywhere) = (target.storage(&MIGRATIONS), &target.everywhere);
        let found = self.schema_version(&log)?;
        // Earlier steps are run again too, for the servers that have joined the cluster since.
        self.execute(&format!("CREATE DATABASE IF NOT EXISTS `{}`{everywhere}", self.name))?;
        for (version, step) in (1..).zip(STEPS) {
            step(&target).iter().try_for_each(|statement| self.execute(statement).map(drop))?;
            if version > found {
                self.execute(&format!(
                    "INSERT INTO {} (version) VALUES ({version})",
                    self.table(&log)
                ))?;
            }
        }
        match layout.days {
            Some(days) if target.is_modern && self.kept_days()? != Some(days) => {
                let mut tables: Vec<_> =
                    TABLES.iter().filter_map(|table| Some((table, table.expiry(days)?))).collect();
                // That one tells whether this has been done.
                tables.sort_by_key(|(table, _)| table.name == "samples");
                for (table, expiry) in tables {
                    self.execute(&format!(
                        "ALTER TABLE {}{everywhere} MODIFY TTL {expiry}",
                        self.table(&target.storage(table))
                    ))?;
                }
            }
            _ if !target.is_modern => log::info!(
                "{} has no TTL; drop old days with ALTER TABLE ... DROP PARTITION",
                self.server
            ),
            _ => {}
        }
        Ok(found)
    }

    /// Fails unless every shard has the tables.
    pub fn check_shards(&self) -> Result<()> {
        self.count(&self.table(MIGRATIONS.name))
            .map(drop)
            .context("a server of the cluster lacks the tables; without Keeper or ZooKeeper, give `migrate` the address of each")
    }
}
