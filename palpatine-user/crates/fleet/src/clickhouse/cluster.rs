//! What the servers of a cluster have, and how they replicate.
//!
//! ClickHouse's own `Distributed` tables ask one replica of each shard. These questions go to each.

use std::collections::BTreeMap;

use anyhow::Result;
use palpatine_profile::random_id;

use super::database::{Database, ServerVersion, is_plain_name};
use super::error::ServerError;
use super::row_binary::decodable;
use super::schema::SAMPLES;

/// The first release that can ask every replica with the cluster's own credentials.
const ALL_REPLICAS: ServerVersion = ServerVersion { major: 20, minor: 3 };

decodable! {
    /// A server, as a cluster's configuration names it.
    struct MemberRow {
        cluster: String,
        host: String,
        port: u16,
        is_local: u8,
    }
}

/// A server of a cluster.
pub struct Member {
    /// Its host and its native port.
    pub address: String,
    /// Whether it is surely the one that was asked.
    pub is_local: bool,
}

impl Member {
    /// One of its tables, for a statement that the asked server runs.
    pub fn table(&self, database: &str, name: &str) -> String {
        if self.is_local {
            return format!("`{database}`.{name}");
        }
        format!("remote('{}', '{database}', '{name}')", self.address)
    }
}

/// What the other servers of a server's clusters have of a database. Of several clusters, the greatest counts.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Elsewhere {
    /// Those that answer have no part of it, or there are no others.
    Absent,
    /// None of them can be asked.
    Unknown,
    /// At least one has its part of the tables for a cluster.
    Spread,
}

/// The name of a server's own part of a cluster's table or view.
pub fn part_name(name: &str) -> String {
    format!("{name}_local")
}

/// The members that some rows name, each once.
fn members_of(rows: &[MemberRow]) -> Vec<Member> {
    // An old server calls every replica of its own shard local.
    let is_only_local = |row: &MemberRow| {
        rows.iter().filter(|other| other.is_local != 0 && other.cluster == row.cluster).count() == 1
    };
    let member = |row: &MemberRow| {
        let host: String = row.host.chars().filter(|c| !"'\\".contains(*c)).collect();
        let host = if host.contains(':') { format!("[{host}]") } else { host };
        Member {
            address: format!("{host}:{}", row.port),
            is_local: row.is_local != 0 && is_only_local(row),
        }
    };
    let mut members: Vec<Member> = rows.iter().map(member).collect();
    members.sort_by(|a, b| a.address.cmp(&b.address));
    members.dedup_by(|a, b| a.address == b.address);
    members
}

impl Database {
    fn member_rows(&self) -> Result<Vec<MemberRow>> {
        self.select("SELECT cluster, host_name, port, toUInt8(is_local) FROM system.clusters")
    }

    pub(super) fn members(&self, cluster: &str) -> Result<Vec<Member>> {
        let mut rows = self.member_rows()?;
        rows.retain(|row| row.cluster == cluster);
        Ok(members_of(&rows))
    }

    /// The name and the engine of each table that a member has in this database.
    pub(super) fn tables_of(&self, member: &Member) -> Result<Vec<(String, String)>> {
        let tables = member.table("system", "tables");
        self.select(&format!("SELECT name, engine FROM {tables} WHERE database = '{}'", self.name))
    }

    /// Asks the servers of all clusters that this one is in. It must have no part of the tables itself.
    pub(super) fn elsewhere(&self) -> Result<Elsewhere> {
        let rows = match self.member_rows() {
            // An account that may not see the clusters is taken to be on a single server.
            Err(error) if error.is::<ServerError>() => Vec::new(),
            rows => rows?,
        };
        let mut clusters: BTreeMap<String, Vec<MemberRow>> = BTreeMap::new();
        // ClickHouse comes with examples, whose names start alike.
        for row in rows.into_iter().filter(|row| !row.cluster.starts_with("test_")) {
            clusters.entry(row.cluster.clone()).or_default().push(row);
        }
        let mut found = Elsewhere::Absent;
        for (cluster, rows) in clusters {
            let members = members_of(&rows);
            if members.len() > 1 && rows.iter().any(|row| row.is_local != 0) {
                found = found.max(self.ask_cluster(&cluster, &members)?);
            }
        }
        Ok(found)
    }

    fn ask_cluster(&self, cluster: &str, members: &[Member]) -> Result<Elsewhere> {
        let part = part_name(SAMPLES.name);
        let answers: Vec<_> = members.iter().flat_map(|member| self.tables_of(member)).collect();
        if answers.iter().flatten().any(|(name, _)| *name == part) {
            return Ok(Elsewhere::Spread);
        }
        let mut answered = answers.len() as u64;
        // The others may want a password, which only the cluster's configuration has.
        if is_plain_name(cluster) {
            let function = if self.server_version()? >= ALL_REPLICAS {
                "clusterAllReplicas"
            } else {
                "cluster"
            };
            let count = |table: &str, condition: &str| {
                let query = format!(
                    "SELECT count() FROM {function}('{cluster}', {table}) WHERE {condition} \
                     SETTINGS skip_unavailable_shards = 1"
                );
                self.select_one::<u64>(&query).unwrap_or(0)
            };
            if count("system.tables", &format!("database = '{}' AND name = '{part}'", self.name))
                != 0
            {
                return Ok(Elsewhere::Spread);
            }
            answered = answered.max(count("system.one", "1"));
        }
        // One of the servers that answer is this one.
        Ok(if answered > 1 { Elsewhere::Absent } else { Elsewhere::Unknown })
    }

    /// Whether an insert goes to each replica, and so fails when one is down, and not to one that
    /// passes it on. That is the cluster's `internal_replication`, which is off by default.
    pub(super) fn writes_to_each_replica(&self, cluster: &str) -> Result<bool> {
        let column = "system.columns WHERE database = 'system' AND table = 'clusters' \
                      AND name = 'internal_replication'";
        if self.has_rows(column)? {
            return self.has_rows(&format!(
                "system.clusters WHERE cluster = '{cluster}' AND replica_num > 1 \
                 AND NOT internal_replication"
            ));
        }
        // An older server doesn't tell, so this watches where some rows go.
        let probe = format!("probe_{}", random_id());
        let copies = self.count_copies(cluster, &probe);
        let table = self.qualified(&probe);
        self.execute(&format!("DROP TABLE IF EXISTS {table}_spread"))?;
        self.execute(&format!("DROP TABLE IF EXISTS {table} ON CLUSTER '{cluster}'"))?;
        Ok(copies? > 1.0)
    }

    /// The mean number of servers that get an inserted row. It makes the table `PROBE` on each server, and
    /// `PROBE_spread` on this one.
    fn count_copies(&self, cluster: &str, probe: &str) -> Result<f64> {
        const ROWS: u64 = 1024;
        let name = &self.name;
        let table = self.qualified(probe);
        self.execute(&format!(
            "CREATE TABLE {table} ON CLUSTER '{cluster}' (n UInt64) ENGINE = Memory"
        ))?;
        self.execute(&format!(
            "CREATE TABLE {table}_spread (n UInt64) ENGINE = Distributed('{cluster}', '{name}', '{probe}', n)"
        ))?;
        let insert =
            format!("INSERT INTO {table}_spread SELECT number FROM system.numbers LIMIT {ROWS}");
        self.write(&insert, &[])?;
        let mut copies = 0;
        for member in self.members(cluster)? {
            copies += self
                .select_one::<u64>(&format!("SELECT count() FROM {}", member.table(name, probe)))?;
        }
        Ok(copies as f64 / ROWS as f64)
    }
}
