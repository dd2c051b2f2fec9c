//! Listening for HTTP, for the agent's metrics and for `palpatine serve`.

mod guard;

use std::net::{SocketAddr, TcpListener};

use anyhow::{Context, Result};
use axum::Router;

pub use self::guard::Guard;

/// Reads the value of `--listen`. `7878`, `:7878` and `localhost:7878` all mean `127.0.0.1:7878`,
/// so that other machines can connect only if the user says so.
pub fn parse_address(text: &str) -> Result<SocketAddr, String> {
    let whole = match text.split_once(':') {
        None => format!("127.0.0.1:{text}"),
        Some(("" | "localhost", port)) => format!("127.0.0.1:{port}"),
        Some(_) => text.to_owned(),
    };
    whole.parse().map_err(|_| "write an address and a port, as in 127.0.0.1:7878".into())
}

/// Opens the port. It is apart from [`serve`], so that a command fails early if the port is taken.
pub fn bind(address: SocketAddr) -> Result<TcpListener> {
    TcpListener::bind(address)
        .with_context(|| format!("can't listen on {address}; choose another port with --listen"))
}

/// Answers requests on the calling thread, until the process ends.
pub fn serve(listener: TcpListener, routes: Router) -> Result<()> {
    listener.set_nonblocking(true)?;
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    runtime.block_on(async {
        let listener = tokio::net::TcpListener::from_std(listener)?;
        Ok(axum::serve(listener, routes).await?)
    })
}

#[cfg(test)]
mod tests {
    use super::parse_address;

    #[test]
    fn a_port_alone_is_on_loopback() {
        for text in ["7878", ":7878", "localhost:7878", "127.0.0.1:7878"] {
            assert_eq!(parse_address(text).unwrap().to_string(), "127.0.0.1:7878");
        }
        assert!(parse_address("[::1]:0").is_ok());
        assert!(parse_address("localhost").is_err() && parse_address("::1").is_err());
    }
}
