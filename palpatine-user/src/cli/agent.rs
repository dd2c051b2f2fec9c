//! `palpatine agent`.

use std::net::SocketAddr;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use palpatine_capture::{Cgroup, Settings, Target, Unwind};
use palpatine_fleet::agent::Agent;
use palpatine_fleet::clickhouse::Database;
use palpatine_fleet::http::Server;
use palpatine_fleet::labelling::{BUILT_IN, Labelling, Rule, Rules};
use palpatine_fleet::sinks::Destination;
use palpatine_fleet::web::parse_address;
use palpatine_profile::Labels;
use palpatine_profile::store::folder::Limits;
use palpatine_profile::units::{SECOND, parse_size};

use super::values::{
    parse_filter, parse_max_threads, parse_percent, parse_span, parse_table_memory,
};
use super::{events, settings};

/// How long one request to a sink may take.
const SINK_TIMEOUT: Duration = Duration::from_secs(60);
/// Windows in an insert into ClickHouse, unless `--insert-every` is given.
const WINDOWS_PER_INSERT: u64 = 6;
const MAX_WINDOW: u64 = 600 * SECOND;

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
    /// Events to count besides CPU time, faults, switches, cycles and instructions, or presets as for `record`
    #[arg(long, value_name = "EVENTS")]
    count: Vec<String>,
    /// Also record the time that threads wait, with locks and wakers
    #[arg(long, value_name = "BOOL", num_args = 0..=1, require_equals = true, default_missing_value = "true", value_parser = settings::parse_switch)]
    off_cpu: Option<bool>,
    /// Also record which stacks make memory resident, and hold it
    #[arg(long, value_name = "BOOL", num_args = 0..=1, require_equals = true, default_missing_value = "true", value_parser = settings::parse_switch)]
    memory: Option<bool>,
    /// Also record reads, writes and syncs; the store and the sinks then get the paths of files
    #[arg(long, value_name = "BOOL", num_args = 0..=1, require_equals = true, default_missing_value = "true", value_parser = settings::parse_switch)]
    io: Option<bool>,
    /// Split perf counters exactly, with a hook on every context switch
    #[arg(long, value_name = "BOOL", num_args = 0..=1, require_equals = true, default_missing_value = "true", value_parser = settings::parse_switch)]
    exact_counters: Option<bool>,
    /// Don't count cycles and instructions
    #[arg(long, value_name = "BOOL", num_args = 0..=1, require_equals = true, default_missing_value = "true", value_parser = settings::parse_switch)]
    no_hardware_counters: Option<bool>,
    /// Most memory for unwind tables
    #[arg(long, value_name = "SIZE", default_value = "20M", value_parser = parse_table_memory)]
    table_memory: u64,
    /// Most threads that can be followed at once
    #[arg(long, value_name = "N", default_value_t = Settings::MOST_THREADS, value_parser = parse_max_threads)]
    max_threads: u32,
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
    #[arg(long, value_name = "LABEL=GLOB", value_parser = parse_rule, help_heading = "Processes")]
    include: Vec<Rule>,
    /// Leave out processes that match one of these
    #[arg(long, value_name = "LABEL=GLOB", value_parser = parse_rule, help_heading = "Processes")]
    exclude: Vec<Rule>,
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

/// A window's length in nanoseconds. It is whole seconds, so that all hosts' intervals line up.
fn parse_window(text: &str) -> Result<u64, String> {
    let window = parse_span(text)?;
    if !window.is_multiple_of(SECOND) || window > MAX_WINDOW {
        return Err("choose whole seconds, from 1s to 10m".into());
    }
    Ok(window)
}

/// A name and a value. The name has to be one that every back end takes.
fn parse_label(text: &str) -> Result<(String, String), String> {
    let (name, value) = parse_filter(text)?;
    let is_plain = name.starts_with(|c: char| c.is_ascii_alphabetic())
        && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
    if !is_plain {
        return Err(format!("`{name}` can't be a label's name; use letters, digits and _"));
    }
    Ok((name, value))
}

fn parse_rule(text: &str) -> Result<Rule, String> {
    let (label, glob) = parse_filter(text)?;
    Ok(Rule::new(label, &glob))
}

/// Runs the agent until a signal ends it. Of the `typed` flags it needs only `--config`, since all
/// are parsed again on top of the file and the environment.
pub fn run(typed: &Args) -> Result<()> {
    let args: Args = settings::gather("agent", typed.config.as_deref())?;
    ensure!(args.cpu_budget > 0.0, "--cpu-budget must be above 0%");
    let labelling = args.labelling()?;
    let target = match &args.cgroup {
        Some(path) => Target::Cgroup(Cgroup::find(path)?),
        None => Target::All,
    };
    let agent = Agent {
        destinations: args.destinations()?,
        settings: args.capture_settings(target)?,
        store: args.store,
        limits: Limits { age: args.max_age, bytes: args.max_size, thin_after: args.thin_after },
        labelling,
        cpu_budget: args.cpu_budget,
        listen: args.listen,
    };
    agent.run()
}

impl Args {
    /// Fails on a rule for an unknown label, which would silently match nothing.
    fn labelling(&self) -> Result<Labelling> {
        let overrides: Labels = self.labels.iter().cloned().collect();
        for Rule { label, .. } in self.include.iter().chain(&self.exclude) {
            ensure!(
                BUILT_IN.contains(&label.as_str()) || overrides.contains_key(label),
                "a rule names the label `{label}`, which no process has; there are {}",
                BUILT_IN.join(", ")
            );
        }
        let rules = Rules { include: self.include.clone(), exclude: self.exclude.clone() };
        Ok(Labelling::new(overrides, rules, self.kubelet_logs.clone()))
    }

    /// Addresses are checked here and not by clap, whose message would repeat them with their
    /// passwords.
    fn destinations(&self) -> Result<Vec<Destination>> {
        let mut destinations = Vec::new();
        if let Some(address) = &self.clickhouse {
            let database = Database::new(address, SINK_TIMEOUT).context("--clickhouse is wrong")?;
            let period = self.insert_every.unwrap_or(WINDOWS_PER_INSERT * self.window);
            destinations.push(Destination::ClickHouse {
                database,
                insert_every: Duration::from_nanos(period),
            });
        }
        if let Some(address) = &self.pyroscope {
            let server =
                server(address, &self.pyroscope_headers).context("--pyroscope is wrong")?;
            destinations.push(Destination::Pyroscope(server));
        }
        if let Some(address) = &self.otlp {
            let server = server(address, &self.otlp_headers).context("--otlp is wrong")?;
            destinations.push(Destination::Otlp(server));
        }
        Ok(destinations)
    }

    fn capture_settings(&self, target: Target) -> Result<Settings> {
        Ok(Settings {
            counters: events::parse(&self.count)?,
            hardware_counters: self.no_hardware_counters != Some(true),
            estimates_counters: self.exact_counters != Some(true),
            off_cpu: self.off_cpu == Some(true),
            memory: self.memory == Some(true),
            io: self.io == Some(true),
            frequency: self.frequency,
            adaptive: true,
            window: Some(self.window),
            unwind: Unwind::Auto,
            table_memory: self.table_memory,
            most_threads: self.max_threads,
            separates_batches: true,
            ..Settings::plain(target)?
        })
    }
}

fn server(address: &str, headers: &[String]) -> Result<Server> {
    let mut server = Server::new(address, SINK_TIMEOUT)?;
    for header in headers {
        server.set_header(header)?;
    }
    Ok(server)
}
