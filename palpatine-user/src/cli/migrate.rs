//! `palpatine migrate`.

use std::time::Duration;

use anyhow::{Context, Result};
use palpatine_fleet::clickhouse::{Database, Layout};
use palpatine_profile::units::SECOND;

use super::record::parse_span;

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

pub fn run(args: Args) -> Result<()> {
    let open = |url: &String| Database::new(url, Duration::from_secs(600));
    let databases =
        args.urls.iter().chain(&args.clickhouse).map(open).collect::<Result<Vec<_>>>()?;
    // A server that has joined the cluster gets the age that the others have.
    let kept = || databases.iter().find_map(|database| database.kept_days().ok()?);
    let days = args.max_age.map(|age| age.div_ceil(86_400 * SECOND)).or_else(kept);
    let layout = Layout { cluster: args.cluster, days };
    for database in &databases {
        let (found, own) = (
            database.migrate(&layout).with_context(|| format!("can't migrate {database}"))?,
            Database::VERSION,
        );
        super::print(|out| match found {
            0 => writeln!(out, "{database}: created, at version {own}"),
            _ if found < own => writeln!(out, "{database}: upgraded from version {found} to {own}"),
            _ => writeln!(out, "{database}: already at version {found}"),
        })?;
    }
    databases[0].check_shards()
}
