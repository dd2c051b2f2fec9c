//! `palpatine agent`.

use std::net::SocketAddr;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use palpatine_capture::{Cgroup, Settings, Target, Unwind};
use palpatine_fleet::agent::Agent;
use palpatine_fleet::clickhouse::Database;
use palpatine_fleet::http::Server;
use palpatine_fleet::labelling::{BUILT_IN, Labelling};
use palpatine_fleet::sinks::Destination;
use palpatine_fleet::web::parse_address;
use palpatine_profile::store::folder::Limits;
use palpatine_profile::units::{SECOND, parse_size};

use super::diff::parse_percent;
use super::record::{parse_span, parse_table_memory};
use super::source::parse_filter;
use super::{events, settings};

/// How long one request to a sink may take.
const PATIENCE: Duration = Duration::from_secs(60);
/// Windows in an insert, unless that is set.
const BATCH: u64 = 6;

#[derive(clap::Args)]
#[command(
    after_help = "Each flag is also a key of the file (max_age = \"2d\") and a variable (PALPATINE_MAX_AGE=2d)."
)]
pub struct Args {
    /// A TOML file of settings
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    /// Samples a second on each busy CPU
    #[arg(short = 'F', long = "freq", value_name = "HZ", default_value_t = 19, value_parser = clap::value_parser!(u64).range(1..=100_000))]
    frequency: u64,
    /// The time between writes to the store, in whole seconds
    #[arg(long, value_name = "DURATION", default_value = "10s", value_parser = parse_window)]
    window: u64,
    /// The most that profiling may take of all the machine's CPUs; above it, the rate falls
    #[arg(long, value_name = "PERCENT", default_value = "1%", value_parser = parse_percent)]
    cpu_budget: f64,
    /// Events to count besides CPU time, faults, switches, cycles and instructions
    #[arg(long, value_name = "EVENTS")]
    count: Vec<String>,
    /// Split perf counters exactly, with a hook on every context switch
    #[arg(long, value_name = "BOOL", num_args = 0..=1, require_equals = true, default_missing_value = "true", value_parser = settings::parse_switch)]
    exact_counters: Option<bool>,
    /// Don't count cycles and instructions
    #[arg(long, value_name = "BOOL", num_args = 0..=1, require_equals = true, default_missing_value = "true", value_parser = settings::parse_switch)]
    no_hardware_counters: Option<bool>,
    /// Most memory for unwind tables
    #[arg(long, value_name = "SIZE", default_value = "20M", value_parser = parse_table_memory)]
    table_memory: u64,
    /// Serve /metrics and /healthz at this address
    #[arg(long, value_name = "ADDRESS", value_parser = parse_address)]
    listen: Option<SocketAddr>,

    /// The folder that holds the windows
    #[arg(long, value_name = "DIR", default_value = "/var/lib/palpatine", help_heading = "Store")]
    store: PathBuf,
    /// Delete data after this long
    #[arg(long, value_name = "DURATION", default_value = "7d", value_parser = parse_span, help_heading = "Store")]
    max_age: u64,
    /// Delete the oldest data above this size
    #[arg(long, value_name = "SIZE", default_value = "1G", value_parser = parse_size, help_heading = "Store")]
    max_size: u64,
    /// After this long, data keeps its totals but gets longer intervals and loses its pids
    #[arg(long, value_name = "DURATION", default_value = "1h", value_parser = parse_span, help_heading = "Store")]
    thin_after: u64,

    /// Only this version 2 cgroup and those below it
    #[arg(short = 'G', long, help_heading = "Processes")]
    cgroup: Option<PathBuf>,
    /// A label for everything, which overrides a built-in one; may be repeated
    #[arg(long = "label", value_name = "K=V", value_parser = parse_label, help_heading = "Processes")]
    labels: Vec<(String, String)>,
    /// Keep only processes that match one of these, as in 'namespace=prod-*'
    #[arg(long, value_name = "LABEL=GLOB", value_parser = parse_filter, help_heading = "Processes")]
    include: Vec<(String, String)>,
    /// Leave out processes that match one of these
    #[arg(long, value_name = "LABEL=GLOB", value_parser = parse_filter, help_heading = "Processes")]
    exclude: Vec<(String, String)>,
    /// The folder that holds the kubelet's `pods` and `containers`
    #[arg(long, value_name = "DIR", default_value = "/var/log", help_heading = "Processes")]
    kubelet_logs: PathBuf,

    /// clickhouse://HOST:HTTP_PORT/DATABASE, or clickhouses:// for TLS; it reads CLICKHOUSE_USER and CLICKHOUSE_PASSWORD
    #[arg(long, value_name = "URL", help_heading = "Sinks")]
    clickhouse: Option<String>,
    /// The mean time between inserts [default: 6 windows]
    #[arg(long, value_name = "DURATION", value_parser = parse_span, help_heading = "Sinks")]
    insert_every: Option<u64>,
    /// A Pyroscope server, as in http://HOST:4040
    #[arg(long, value_name = "URL", help_heading = "Sinks")]
    pyroscope: Option<String>,
    /// A header for it, such as X-Scope-OrgID=TENANT
    #[arg(long = "pyroscope-header", value_name = "NAME=VALUE", help_heading = "Sinks")]
    pyroscope_headers: Vec<String>,
    /// An OpenTelemetry receiver over HTTP, as in http://HOST:4318
    #[arg(long, value_name = "URL", help_heading = "Sinks")]
    otlp: Option<String>,
    /// A header for it, such as 'Authorization=Bearer TOKEN'
    #[arg(long = "otlp-header", value_name = "NAME=VALUE", help_heading = "Sinks")]
    otlp_headers: Vec<String>,
}

fn parse_window(text: &str) -> Result<u64, String> {
    Some(parse_span(text)?)
        .filter(|window| window.is_multiple_of(SECOND) && *window <= 600 * SECOND)
        .ok_or("choose whole seconds, from 1s to 10m".into())
}

fn parse_label(text: &str) -> Result<(String, String), String> {
    let (name, value) = parse_filter(text)?;
    let is_plain = name.starts_with(|c: char| c.is_ascii_alphabetic())
        && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
    if !is_plain {
        return Err(format!("`{name}` can't be a label's name; use letters, digits and _"));
    }
    Ok((name, value))
}

impl Args {
    fn destinations(&self) -> Result<Vec<Destination>> {
        let server = |url: &str, headers: &[String]| {
            let mut server = Server::new(url, PATIENCE)?;
            headers.iter().try_for_each(|header| server.set_header(header)).map(|()| server)
        };
        let period = Duration::from_nanos(self.insert_every.unwrap_or(BATCH * self.window));
        let all = [
            self.clickhouse.as_ref().map(|url| {
                Database::new(url, PATIENCE)
                    .map(|database| Destination::ClickHouse(database, period))
                    .context("--clickhouse is wrong")
            }),
            self.pyroscope.as_ref().map(|url| {
                server(url, &self.pyroscope_headers)
                    .map(Destination::Pyroscope)
                    .context("--pyroscope is wrong")
            }),
            self.otlp.as_ref().map(|url| {
                server(url, &self.otlp_headers).map(Destination::Otlp).context("--otlp is wrong")
            }),
        ];
        all.into_iter().flatten().collect()
    }
}

pub fn run(flags: &Args) -> Result<()> {
    let args: Args = settings::gather("agent", flags.config.as_deref())?;
    ensure!(args.cpu_budget > 0.0, "--cpu-budget must be above 0%");
    for (name, _) in args.include.iter().chain(&args.exclude) {
        let is_known =
            BUILT_IN.contains(&name.as_str()) || args.labels.iter().any(|label| label.0 == *name);
        ensure!(
            is_known,
            "a rule names the label `{name}`, which no process has; there are {}",
            BUILT_IN.join(", ")
        );
    }
    let target =
        args.cgroup.as_deref().map(Cgroup::find).transpose()?.map_or(Target::All, Target::Cgroup);
    let agent = Agent {
        destinations: args.destinations()?,
        settings: Settings {
            counters: events::distinct(&args.count)?,
            hardware_counters: args.no_hardware_counters != Some(true),
            estimates_counters: args.exact_counters != Some(true),
            frequency: args.frequency,
            adaptive: true,
            window: Some(args.window),
            unwind: Unwind::Auto,
            table_memory: args.table_memory,
            ..Settings::plain(target)?
        },
        store: args.store,
        limits: Limits { age: args.max_age, bytes: args.max_size, thin_after: args.thin_after },
        labelling: Labelling {
            own: args.labels.into_iter().collect(),
            include: args.include,
            exclude: args.exclude,
            kubelet_logs: args.kubelet_logs,
            ..Labelling::default()
        },
        cpu_budget: args.cpu_budget,
        listen: args.listen,
    };
    agent.run()
}
