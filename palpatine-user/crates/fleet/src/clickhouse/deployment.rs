//! The statements that define the tables, for one server or for a cluster.

use anyhow::{Result, ensure};

use super::cluster::{Elsewhere, part_name};
use super::database::{Database, ServerVersion, is_plain_name};
use super::rollups::tables as rollups;
use super::schema::{Column, Kind, MIGRATIONS, SAMPLES, TABLES, Table};

/// The first release with stable codecs and TTL.
const CODECS_AND_TTL: ServerVersion = ServerVersion { major: 20, minor: 3 };
const DEFAULT_DAYS: u64 = 30;
/// How much longer the rows are kept that others refer to. A dictionary's `seen` is the start of a
/// day, and its row has to outlast the facts from that day's end. A rollup has to outlast its run's entry.
const EXTRA_DAYS: u64 = 2;

/// The view that counts arrivals, as it is named without a cluster.
pub const SINGLE_SERVERS_VIEW: &str = "count_arrivals";

/// The tables of every version.
pub fn all_tables() -> impl Iterator<Item = &'static Table> {
    TABLES.iter().chain([&MIGRATIONS]).chain(rollups::all())
}

/// How the user wants the tables to be spread and kept.
#[derive(Default)]
pub struct Layout {
    /// The cluster to spread them over, or `None` for a single server.
    pub cluster: Option<String>,
    /// After how many days data is deleted. `None` leaves existing tables as they are.
    pub days: Option<u64>,
    /// After how many days the cluster's other servers delete data. New tables get that if `days` is `None`.
    pub days_of_others: Option<u64>,
}

impl Layout {
    /// The name of what each server has for itself. On a cluster, the plain name is that of a Distributed table.
    pub(super) fn local_name(&self, name: &str) -> String {
        if self.cluster.is_some() { part_name(name) } else { name.into() }
    }
}

/// A [`Layout`], with what the server that is to get it can do.
pub(super) struct Deployment<'a> {
    pub database: &'a Database,
    pub layout: &'a Layout,
    pub has_codecs_and_ttl: bool,
    pub is_replicated: bool,
    /// Whether a single server's tables are still to be made, and none of the other servers of its
    /// clusters can be asked if they have the database.
    pub has_silent_peers: bool,
    /// The clause that takes a statement to all of the cluster, with its leading space. It is empty
    /// without Keeper or ZooKeeper, and each server then has to be migrated by itself.
    pub on_cluster: String,
}

impl<'a> Deployment<'a> {
    /// Asks the server, and fails if the database's tables don't fit the layout.
    pub fn probe(database: &'a Database, layout: &'a Layout) -> Result<Self> {
        let mut deployment = Self {
            database,
            layout,
            has_codecs_and_ttl: database.server_version()? >= CODECS_AND_TTL,
            is_replicated: false,
            has_silent_peers: false,
            on_cluster: String::new(),
        };
        let is_spread = database.has_table(&database.name, &part_name(SAMPLES.name))?;
        let Some(cluster) = &layout.cluster else {
            ensure!(!is_spread, "{database} is spread over a cluster; name it with --cluster");
            if !database.has_table(&database.name, SAMPLES.name)? {
                let elsewhere = database.elsewhere()?;
                ensure!(
                    elsewhere != Elsewhere::Spread,
                    "other servers of a cluster have their parts of {database}, so tables of its own would split the fleet; run `palpatine migrate --cluster NAME`"
                );
                deployment.has_silent_peers = elsewhere == Elsewhere::Unknown;
            }
            return Ok(deployment);
        };
        ensure!(is_plain_name(cluster), "a cluster's name has only letters, digits, _ and -");
        ensure!(
            is_spread
                || !database.has_table(&database.name, SAMPLES.name)?
                || database.elsewhere()? == Elsewhere::Spread,
            "{database} has the tables for one server, as an agent makes them; give the cluster a new database"
        );
        let members = format!("system.clusters WHERE cluster = '{cluster}'");
        ensure!(
            database.has_rows(&members)?,
            "{} knows no cluster `{cluster}`; see its system.clusters",
            database.server
        );
        deployment.is_replicated = database.has_rows(&format!("{members} AND replica_num > 1"))?;
        if database.has_table("system", "zookeeper")? {
            deployment.on_cluster = format!(" ON CLUSTER '{cluster}'");
        }
        Ok(deployment)
    }

    /// The name of the table that holds the rows, for a statement.
    pub fn storage(&self, table: &Table) -> String {
        self.database.qualified(&self.layout.local_name(table.name))
    }

    pub fn create(&self, table: &Table) -> Vec<String> {
        let mut statements = vec![self.create_storage(table)];
        if let Some(cluster) = &self.layout.cluster {
            statements.push(self.create_distributed(table, cluster));
        }
        statements
    }

    fn create_storage(&self, table: &Table) -> String {
        let columns: Vec<String> =
            table.columns().map(|column| self.declare(table, column)).collect();
        let mut statement = format!(
            "CREATE TABLE IF NOT EXISTS {}{} ({}) ENGINE = {} {}",
            self.storage(table),
            self.on_cluster,
            columns.join(", "),
            self.engine(table),
            keys(table),
        );
        if self.has_codecs_and_ttl
            && let Some(expiry) = expiry(
                table,
                self.layout.days.or(self.layout.days_of_others).unwrap_or(DEFAULT_DAYS),
            )
        {
            statement += &format!(" TTL {expiry}");
        }
        statement += " SETTINGS index_granularity = 1024";
        if self.has_codecs_and_ttl && matches!(table.kind, Kind::Facts { .. } | Kind::Rollup { .. })
        {
            // These are partitioned by day, so whole parts expire and none has to be rewritten.
            statement += ", ttl_only_drop_parts = 1";
        }
        statement
    }

    fn declare(&self, table: &Table, (name, data_type): Column) -> String {
        if self.has_codecs_and_ttl
            && matches!(table.kind, Kind::Rollup { .. })
            && data_type == "String"
        {
            return format!("{name} LowCardinality(String)");
        }
        let codec = match name {
            _ if !self.has_codecs_and_ttl => "",
            // These rise in even steps.
            "time" | "window_id" if matches!(table.kind, Kind::Facts { .. }) => {
                " CODEC(DoubleDelta, ZSTD(1))"
            }
            _ => " CODEC(ZSTD(1))",
        };
        format!("{name} {data_type}{codec}")
    }

    /// For facts, the engine keeps one row for each sorting key, so a row that is sent twice counts once. In a
    /// dictionary it keeps the row that was seen last.
    fn engine(&self, table: &Table) -> String {
        let mut arguments = Vec::new();
        if self.is_replicated {
            let path = format!("{}/{}", self.database.name, self.layout.local_name(table.name));
            arguments.push(format!("'/clickhouse/tables/{{shard}}/{path}', '{{replica}}'"));
        }
        if matches!(table.kind, Kind::Dictionary) {
            arguments.push("seen".into());
        }
        let prefix = if self.is_replicated { "Replicated" } else { "" };
        let merging = match table.kind {
            Kind::Rollup { .. } => "",
            Kind::Ledger { engine, .. } => engine,
            Kind::Dictionary | Kind::Facts { .. } | Kind::Log => "Replacing",
        };
        format!("{prefix}{merging}MergeTree({})", arguments.join(", "))
    }

    fn create_distributed(&self, table: &Table, cluster: &str) -> String {
        // A row that is sent twice must go to the same shard, or it would count twice.
        let sharding_key = match table.kind {
            Kind::Dictionary => "id",
            Kind::Facts { .. } => "store",
            Kind::Rollup { .. } => "rand()",
            Kind::Ledger { .. } => "toUInt32(time)",
            Kind::Log => "version",
        };
        format!(
            "CREATE TABLE IF NOT EXISTS {}{} AS {} ENGINE = Distributed('{cluster}', '{}', '{}', {sharding_key})",
            self.database.table(table),
            self.on_cluster,
            self.storage(table),
            self.database.name,
            self.layout.local_name(table.name),
        )
    }

    pub fn set_expiry(&self, days: u64) -> Result<()> {
        // The TTL of `samples` tells whether this has been done, so that table comes last.
        let others = TABLES.iter().filter(|table| table.name != SAMPLES.name);
        for table in others.chain(rollups::all()).chain([&SAMPLES]) {
            if let Some(expiry) = expiry(table, days) {
                let storage = self.storage(table);
                let on_cluster = &self.on_cluster;
                self.database
                    .execute(&format!("ALTER TABLE {storage}{on_cluster} MODIFY TTL {expiry}"))?;
            }
        }
        Ok(())
    }
}

/// The clauses for a table's partitions and its sorting key.
fn keys(table: &Table) -> String {
    match table.kind {
        Kind::Dictionary => "ORDER BY id".into(),
        // The hour comes first, so that both a time and one host in that time are a few ranges of
        // rows.
        Kind::Facts { key } => {
            let window = ["toStartOfHour(time)", "host", "time", "store", "window_id"];
            format!("PARTITION BY toDate(time) ORDER BY ({})", [&window, key].concat().join(", "))
        }
        Kind::Rollup { key } => {
            format!("PARTITION BY toDate(time) ORDER BY (run, {})", key.join(", "))
        }
        Kind::Ledger { key, .. } => {
            format!(
                "PARTITION BY toYYYYMM(time) ORDER BY ({})",
                [&["time"], key].concat().join(", ")
            )
        }
        Kind::Log => "ORDER BY version".into(),
    }
}

/// A table's TTL expression, if data is to be kept for `days`.
fn expiry(table: &Table, days: u64) -> Option<String> {
    match table.kind {
        Kind::Dictionary => Some(format!("seen + INTERVAL {} DAY", days + EXTRA_DAYS)),
        Kind::Facts { .. } | Kind::Ledger { .. } => Some(format!("time + INTERVAL {days} DAY")),
        Kind::Rollup { .. } => Some(format!("time + INTERVAL {} DAY", days + EXTRA_DAYS)),
        Kind::Log => None,
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::super::schema::PHASES;
    use super::*;

    #[test]
    fn a_replicated_cluster_gets_codecs_ttl_and_a_distributed_table() {
        let deployment = Deployment {
            database: &Database::new("clickhouse://db/prod", Duration::ZERO).unwrap(),
            layout: &Layout { cluster: Some("all".into()), days: Some(7), days_of_others: None },
            has_codecs_and_ttl: true,
            is_replicated: true,
            has_silent_peers: false,
            on_cluster: " ON CLUSTER 'all'".into(),
        };
        assert_eq!(
            deployment.create_storage(&PHASES),
            "CREATE TABLE IF NOT EXISTS `prod`.phases_local ON CLUSTER 'all' (\
             time DateTime CODEC(DoubleDelta, ZSTD(1)), host UInt64 CODEC(ZSTD(1)), store UInt64 CODEC(ZSTD(1)), \
             window_id UInt64 CODEC(DoubleDelta, ZSTD(1)), service String CODEC(ZSTD(1)), \
             phase String CODEC(ZSTD(1)), seconds UInt32 CODEC(ZSTD(1))) \
             ENGINE = ReplicatedReplacingMergeTree('/clickhouse/tables/{shard}/prod/phases_local', '{replica}') \
             PARTITION BY toDate(time) ORDER BY (toStartOfHour(time), host, time, store, window_id, service, phase) \
             TTL time + INTERVAL 7 DAY SETTINGS index_granularity = 1024, ttl_only_drop_parts = 1"
        );
        assert_eq!(
            deployment.create_distributed(&PHASES, "all"),
            "CREATE TABLE IF NOT EXISTS `prod`.phases ON CLUSTER 'all' AS `prod`.phases_local \
             ENGINE = Distributed('all', 'prod', 'phases_local', store)"
        );
    }
}
