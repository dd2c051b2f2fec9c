//! What the servers of a cluster have, and how they replicate.
//!
//! ClickHouse's own `Distributed` tables ask one replica of each shard. These questions go to each.

use anyhow::Result;
use palpatine_profile::random_id;

use super::database::{Database, ServerVersion, is_plain_name};
use super::row_binary::decodable;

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

impl Database {
    /// The servers of one cluster, or else of all that this server is in.
    pub(super) fn members(&self, cluster: Option<&str>) -> Result<Vec<Member>> {
        let mut rows: Vec<MemberRow> =
            self.select("SELECT cluster, host_name, port, toUInt8(is_local) FROM system.clusters")?;
        let joined: Vec<String> =
            rows.iter().filter(|row| row.is_local != 0).map(|row| row.cluster.clone()).collect();
        // ClickHouse comes with examples, whose names start alike.
        let is_real = |name: &String| joined.contains(name) && !name.starts_with("test_");
        rows.retain(|row| cluster.map_or(is_real(&row.cluster), |wanted| row.cluster == wanted));
        // An old server calls every replica of its own shard local.
        let is_sure =
            |row: &MemberRow| joined.iter().filter(|name| **name == row.cluster).count() == 1;
        let member = |row: MemberRow| {
            let host: String = row.host.chars().filter(|c| !"'\\".contains(*c)).collect();
            let host = if host.contains(':') { format!("[{host}]") } else { host };
            Member {
                address: format!("{host}:{}", row.port),
                is_local: row.is_local != 0 && is_sure(&row),
            }
        };
        let mut members: Vec<Member> = rows.into_iter().map(member).collect();
        members.sort_by(|a, b| a.address.cmp(&b.address));
        members.dedup_by(|a, b| a.address == b.address);
        Ok(members)
    }

    /// The name and the engine of each table that a member has in this database.
    pub(super) fn tables_of(&self, member: &Member) -> Result<Vec<(String, String)>> {
        let tables = member.table("system", "tables");
        self.select(&format!("SELECT name, engine FROM {tables} WHERE database = '{}'", self.name))
    }

    /// Whether another server of some cluster has its part of this database. One that can't be asked
    /// counts as having none.
    pub(super) fn is_spread_elsewhere(&self) -> Result<bool> {
        let is_part = |(name, _): &(String, String)| name == "samples_local";
        let others = self.members(None).unwrap_or_default();
        let mut others = others.iter().filter(|member| !member.is_local).peekable();
        if others.peek().is_none() {
            return Ok(false);
        }
        if others.any(|other| self.tables_of(other).is_ok_and(|all| all.iter().any(is_part))) {
            return Ok(true);
        }
        // The others may want a password, which only the cluster's configuration has.
        let function =
            if self.server_version()? >= ALL_REPLICAS { "clusterAllReplicas" } else { "cluster" };
        let clusters: Vec<String> = self.select(
            "SELECT DISTINCT cluster FROM system.clusters WHERE is_local AND cluster NOT LIKE 'test\\_%'",
        )?;
        Ok(clusters.iter().filter(|name| is_plain_name(name)).any(|cluster| {
            let parts = format!(
                "{function}('{cluster}', system.tables) WHERE database = '{}' AND name = 'samples_local' \
                 SETTINGS skip_unavailable_shards = 1",
                self.name
            );
            self.has_rows(&parts).unwrap_or(false)
        }))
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
        let [local, spread] =
            [probe.clone(), format!("{probe}_spread")].map(|name| self.qualified(&name));
        let copies = self.count_copies(cluster, &probe, &local, &spread);
        self.execute(&format!("DROP TABLE IF EXISTS {spread}"))?;
        self.execute(&format!("DROP TABLE IF EXISTS {local} ON CLUSTER '{cluster}'"))?;
        Ok(copies? > 1.0)
    }

    /// The mean number of servers that get a row which is inserted through the table `spread`.
    fn count_copies(&self, cluster: &str, probe: &str, local: &str, spread: &str) -> Result<f64> {
        const ROWS: u64 = 1024;
        let name = &self.name;
        self.execute(&format!(
            "CREATE TABLE {local} ON CLUSTER '{cluster}' (n UInt64) ENGINE = Memory"
        ))?;
        self.execute(&format!(
            "CREATE TABLE {spread} (n UInt64) ENGINE = Distributed('{cluster}', '{name}', '{probe}', n)"
        ))?;
        self.write(&format!(
            "INSERT INTO {spread} SELECT number FROM system.numbers LIMIT {ROWS}"
        ))?;
        let mut copies = 0;
        for member in self.members(Some(cluster))? {
            copies += self
                .select_one::<u64>(&format!("SELECT count() FROM {}", member.table(name, probe)))?;
        }
        Ok(copies as f64 / ROWS as f64)
    }
}
