//! `palpatine migrate`.

use std::time::Duration;

use anyhow::{Context, Result};
use palpatine_fleet::clickhouse::{Database, Layout, SCHEMA_VERSION};
use palpatine_profile::units::{DAY, plural};

use super::values::parse_span;

const STATEMENT_TIMEOUT: Duration = Duration::from_secs(600);

#[derive(clap::Args)]
pub struct Args {
    /// clickhouse://HOST:HTTP_PORT/DATABASE; one for each server of a cluster that has no Keeper
    #[arg(value_name = "URL", required_unless_present = "clickhouse")]
    urls: Vec<String>,
    /// The same, as the agent takes it
    #[arg(long, value_name = "URL", hide = true)]
    clickhouse: Vec<String>,
    /// Spread the tables over this cluster, and replicate them if it has replicas
    #[arg(long, value_name = "NAME")]
    cluster: Option<String>,
    /// Delete data after this long, in whole days [default: 30d for new tables]
    #[arg(long, value_name = "DURATION", value_parser = parse_span)]
    max_age: Option<u64>,
}

/// Migrates and repairs each server in turn, checks that none was left out, and makes the rollups that are due.
pub fn run(args: Args) -> Result<()> {
    let mut databases = Vec::new();
    for address in args.urls.iter().chain(&args.clickhouse) {
        databases.push(Database::new(address, STATEMENT_TIMEOUT)?);
    }
    let days = args.max_age.map(|age| age.div_ceil(DAY));
    let mut layout = Layout { cluster: args.cluster, days, days_of_others: None };
    // A server that has joined the cluster gets the age that the others have.
    layout.days_of_others =
        databases.iter().filter_map(|database| database.kept_days(&layout).ok()?).max();
    for database in &databases {
        let found =
            database.migrate(&layout).with_context(|| format!("can't migrate {database}"))?;
        super::print(|out| match found {
            0 => writeln!(out, "{database}: created, at version {SCHEMA_VERSION}"),
            _ if found < SCHEMA_VERSION => {
                writeln!(out, "{database}: upgraded from version {found} to {SCHEMA_VERSION}")
            }
            _ => writeln!(out, "{database}: already at version {found}"),
        })?;
    }
    for database in &databases {
        for server in
            database.repair(&layout).with_context(|| format!("can't repair {database}"))?
        {
            super::print(|out| {
                writeln!(out, "{server}: moved the rows of its own tables into the cluster's")
            })?;
        }
    }
    // Clap has made sure that there is an address.
    let database = &databases[0];
    database.check_cluster(&layout, databases.len())?;
    let minutes = database.roll_up(|| Ok(true)).context("can't make the rollups")?;
    if minutes == 0 {
        return Ok(());
    }
    super::print(|out| writeln!(out, "{database}: rolled up {}", plural(minutes, "minute")))
}
