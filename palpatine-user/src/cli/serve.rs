//! `palpatine serve`.

use std::env;
use std::net::SocketAddr;
use std::time::Duration;

use anyhow::{Result, ensure};
use palpatine_fleet::web::{self, Guard, parse_address};

use super::ceilings::CeilingArgs;
use super::source::SourceArgs;
use crate::server::PageServer;

const MIN_TOKEN_LENGTH: usize = 8;
/// How long a page waits for a fleet.
const USUAL_TIMEOUT: Duration = Duration::from_secs(30);

#[derive(clap::Args)]
pub struct Args {
    /// An address and a port; port 0 takes a free one. Beyond loopback, it needs a token
    #[arg(long, value_name = "ADDRESS", default_value = "127.0.0.1:7878", value_parser = parse_address)]
    listen: SocketAddr,
    /// What a visitor must give; other users can see a flag, so prefer PALPATINE_TOKEN
    #[arg(long)]
    token: Option<String>,
    /// Another name that visitors call this server by; may be repeated
    #[arg(long, value_name = "NAME")]
    allow_host: Vec<String>,
    #[command(flatten)]
    ceilings: CeilingArgs,
    #[command(flatten)]
    source: SourceArgs,
}

impl Args {
    /// Who may read the page. It fails if that would be anyone on the network.
    fn guard(&self) -> Result<Guard> {
        let mut hosts = self.allow_host.clone();
        let token = self.token.clone().or_else(|| env::var("PALPATINE_TOKEN").ok());
        let Some(token) = token.filter(|token| !token.is_empty()) else {
            ensure!(
                self.listen.ip().is_loopback(),
                "anyone who can reach {} could read the profile; set PALPATINE_TOKEN, or listen on 127.0.0.1 and forward the port with `ssh -L`",
                self.listen
            );
            return Ok(Guard { token: None, hosts });
        };
        // These are the characters of a bearer token, and they need no quoting in a cookie.
        let is_plain = |byte: u8| byte.is_ascii_alphanumeric() || b"-_.~+/=".contains(&byte);
        ensure!(
            token.len() >= MIN_TOKEN_LENGTH && token.bytes().all(is_plain),
            "a token has {MIN_TOKEN_LENGTH} or more letters, digits or -_.~+/=; `openssl rand -hex 16` makes one"
        );
        if let Ok(own_name) = nix::unistd::gethostname() {
            hosts.push(own_name.to_string_lossy().into_owned());
        }
        Ok(Guard { token: Some(token), hosts })
    }
}

/// Serves the source's page until the process is ended.
pub fn run(args: &Args) -> Result<()> {
    let guard = args.guard()?;
    let (source, request) = args.source.selection.resolve(args.source.names())?;
    let timeout = args.source.selection.timeout().unwrap_or(USUAL_TIMEOUT);
    let server = PageServer::new(source, request, args.ceilings.get(), timeout)?;
    let listener = web::bind(args.listen)?;
    let address = listener.local_addr()?;
    let hint = if guard.token.is_some() { "; it asks for the token" } else { "" };
    super::print(|out| writeln!(out, "Serving http://{address}/ until Ctrl-C{hint}"))?;
    web::serve(listener, guard.protect(server.routes()))
}
