//! Making and upgrading the tables, on one server or on a cluster.
//!
//! A migration only adds tables, or columns that have a default, and can be run twice. Inserts and
//! queries name their columns. So older agents and readers keep working.

use anyhow::{Context, Result, ensure};

use super::database::{Database, ServerVersion};
use super::deployment::{Deployment, Layout, SINGLE_SERVERS_VIEW};
use super::error::{is_known_replica, is_missing_schema};
use super::rollups::tables::{self as rollups, ARRIVALS, count_arrivals};
use super::schema::{MIGRATIONS, SAMPLES, TABLES, WINDOWS};

/// The first release with `SYSTEM DROP REPLICA`.
const DROPS_REPLICAS: ServerVersion = ServerVersion { major: 20, minor: 6 };

/// Entry `n` takes the schema from version `n` to `n + 1`.
const STEPS: [Step; 2] = [
    Step { create: create_facts, fill: |_| None },
    Step { create: create_rollups, fill: |deployment| Some(count_earlier_arrivals(deployment)) },
];

/// The latest version of the schema that this program knows.
pub const SCHEMA_VERSION: u32 = STEPS.len() as u32;

struct Step {
    create: fn(&Deployment) -> Vec<String>,
    /// The statement that brings the new tables up to date with the old ones of one server.
    fill: fn(&Deployment) -> Option<String>,
}

fn create_facts(deployment: &Deployment) -> Vec<String> {
    TABLES.iter().chain([&MIGRATIONS]).flat_map(|table| deployment.create(table)).collect()
}

fn create_rollups(deployment: &Deployment) -> Vec<String> {
    let mut statements: Vec<_> =
        rollups::all().flat_map(|table| deployment.create(table)).collect();
    statements.push(format!(
        "CREATE MATERIALIZED VIEW IF NOT EXISTS {}{} TO {} AS {}",
        deployment.database.qualified(&deployment.layout.local_name(SINGLE_SERVERS_VIEW)),
        deployment.on_cluster,
        deployment.storage(&ARRIVALS),
        count_arrivals(&deployment.storage(&WINDOWS))
    ));
    statements
}

/// A window that is counted twice only changes its minute's digest, so this may overlap the view.
fn count_earlier_arrivals(deployment: &Deployment) -> String {
    // With Keeper one server is migrated for all, and without it each server by itself.
    let windows = if deployment.on_cluster.is_empty() {
        deployment.storage(&WINDOWS)
    } else {
        deployment.database.table(&WINDOWS)
    };
    format!("INSERT INTO {} {}", deployment.storage(&ARRIVALS), count_arrivals(&windows))
}

impl Deployment<'_> {
    /// See [`Database::migrate`].
    fn migrate(&self) -> Result<u32> {
        let Self { database, layout, .. } = self;
        let found = self.schema_version()?;
        self.run_steps(found)?;
        if !self.has_codecs_and_ttl {
            log::info!(
                "{} has no TTL; drop old days with ALTER TABLE ... DROP PARTITION",
                database.server
            );
        } else if let Some(days) = layout.days
            && database.kept_days(layout)? != Some(days)
        {
            self.set_expiry(days)?;
        }
        Ok(found)
    }

    /// The version of the schema on this server, which is 0 without tables.
    fn schema_version(&self) -> Result<u32> {
        let query = format!("SELECT max(version) FROM {}", self.storage(&MIGRATIONS));
        match self.database.select_one(&query) {
            Err(error) if is_missing_schema(&error) => Ok(0),
            other => other,
        }
    }

    /// Runs all steps, and logs those above the version that was `found`. The earlier ones are run
    /// again for the servers that have joined the cluster since.
    fn run_steps(&self, found: u32) -> Result<()> {
        let Self { database, on_cluster, .. } = self;
        database
            .execute(&format!("CREATE DATABASE IF NOT EXISTS `{}`{on_cluster}", database.name))?;
        for (version, step) in (1..).zip(STEPS) {
            for statement in (step.create)(self) {
                self.create_or_rejoin(&statement)?;
            }
            if version > found {
                if let Some(statement) = (step.fill)(self) {
                    database.execute(&statement)?;
                }
                let log = self.storage(&MIGRATIONS);
                database.execute(&format!("INSERT INTO {log} (version) VALUES ({version})"))?;
            }
        }
        Ok(())
    }

    /// Makes the tables of every version that are missing.
    pub(super) fn create_all(&self) -> Result<()> {
        for statement in STEPS.iter().flat_map(|step| (step.create)(self)) {
            self.create_or_rejoin(&statement)?;
        }
        Ok(())
    }

    /// Runs a statement that creates a table. Keeper still knows a replica that has lost its disk, and
    /// refuses to create it again.
    fn create_or_rejoin(&self, statement: &str) -> Result<()> {
        let error = match self.database.execute(statement) {
            Err(error) if is_known_replica(&error) => error,
            other => return other.map(drop),
        };
        if self.database.server_version()? >= DROPS_REPLICAS {
            return Err(error.context(
                "a server has lost its tables, and Keeper still knows it; on another replica of its \
                 shard, run SYSTEM DROP REPLICA 'ITS NAME', and then migrate again",
            ));
        }
        // A table that is attached without data fetches it from the other replicas.
        self.database.execute(&statement.replacen("CREATE", "ATTACH", 1)).map(drop)
    }
}

impl Database {
    /// Creates or upgrades the tables. Returns the schema's version from before, or 0 if there was
    /// none.
    pub fn migrate(&self, layout: &Layout) -> Result<u32> {
        Deployment::probe(self, layout)?.migrate()
    }

    /// Makes the tables of a single server for an agent, which nobody watches. Unlike a user who runs
    /// `migrate`, it can't know that a server whose peers are all silent is meant to stand alone.
    pub(crate) fn migrate_unattended(&self) -> Result<u32> {
        let layout = Layout::default();
        let deployment = Deployment::probe(self, &layout)?;
        ensure!(
            !deployment.has_silent_peers,
            "no other server of its cluster can be asked for {self}, and tables of its own might split the fleet"
        );
        deployment.migrate()
    }

    /// After how many days samples expire. `None` if the table is missing or has no TTL.
    pub fn kept_days(&self, layout: &Layout) -> Result<Option<u64>> {
        let table = layout.local_name(SAMPLES.name);
        let engines: Vec<String> = self.select(&format!(
            "SELECT engine_full FROM system.tables WHERE database = '{}' AND name = '{table}'",
            self.name
        ))?;
        // The server writes `INTERVAL 30 DAY` back as `toIntervalDay(30)`.
        Ok(engines.iter().find_map(|engine| {
            let (_, rest) = engine.split_once("toIntervalDay(")?;
            let (days, _) = rest.split_once(')')?;
            days.parse().ok()
        }))
    }

    /// Moves into the cluster's tables what its servers hold in tables of their own. Returns the
    /// addresses of those servers.
    pub fn repair(&self, layout: &Layout) -> Result<Vec<String>> {
        Deployment::probe(self, layout)?.repair()
    }

    /// Fails unless every server has the cluster's tables, and warns of what would stop inserts.
    /// `repaired` is the number of servers for which [`Self::repair`] has been called.
    pub fn check_cluster(&self, layout: &Layout, repaired: usize) -> Result<()> {
        let deployment = Deployment::probe(self, layout)?;
        deployment.check_members(repaired)?;
        // A query of a Distributed table goes to every shard.
        self.has_rows(&self.table(&ARRIVALS)).context(
            "a server of the cluster lacks the tables; without Keeper or ZooKeeper, give `migrate` the address of each",
        )?;
        let Some(cluster) = layout.cluster.as_ref().filter(|_| deployment.is_replicated) else {
            return Ok(());
        };
        const REMEDY: &str = "put <internal_replication>true</internal_replication> in each <shard> of its configuration";
        match self.writes_to_each_replica(cluster) {
            Ok(false) => {}
            Ok(true) => log::warn!(
                "the cluster `{cluster}` has internal_replication off, so one replica that is down blocks all inserts; {REMEDY}"
            ),
            Err(error) => log::warn!(
                "can't tell whether `{cluster}` has internal_replication on ({error:#}); without it one replica that is down blocks all inserts, so {REMEDY}"
            ),
        }
        Ok(())
    }
}
