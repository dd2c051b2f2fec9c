//! The settings that every HTTP client of palpatine starts from: trusted certificates and time limits.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use ureq::Agent;
use ureq::config::ConfigBuilder;
use ureq::tls::{PemItem, RootCerts, TlsConfig, parse_pem};
use ureq::typestate::AgentScope;

/// Where distributions keep the certificates that they trust.
const CERTIFICATES: [&str; 3] = [
    "/etc/ssl/certs/ca-certificates.crt",
    "/etc/pki/tls/certs/ca-bundle.crt",
    "/etc/ssl/ca-bundle.pem",
];

/// Those in `SSL_CERT_FILE`, else the system's, else Mozilla's.
fn trusted() -> Result<RootCerts> {
    let pem = match std::env::var_os("SSL_CERT_FILE").filter(|path| !path.is_empty()) {
        Some(path) => std::fs::read(&path)
            .with_context(|| format!("can't read SSL_CERT_FILE, {}", path.display()))?,
        None => match CERTIFICATES.iter().find_map(|path| std::fs::read(path).ok()) {
            Some(pem) => pem,
            None => return Ok(RootCerts::WebPki),
        },
    };
    let certificate =
        |item| if let PemItem::Certificate(found) = item { Some(found) } else { None };
    Ok(parse_pem(&pem).flatten().filter_map(certificate).into())
}

/// For a client that waits `patience` to connect, and `total` in all.
pub fn settings(
    patience: Duration,
    total: Duration,
    has_tls: bool,
) -> Result<ConfigBuilder<AgentScope>> {
    #[allow(deprecated, reason = "the other provider needs CMake and doubles the build time")]
    let crypto = Arc::new(rustls::crypto::ring::default_provider());
    let roots = if has_tls { trusted()? } else { RootCerts::WebPki };
    Ok(Agent::config_builder()
        .tls_config(
            TlsConfig::builder()
                .root_certs(roots)
                .unversioned_rustls_crypto_provider(crypto)
                .build(),
        )
        .user_agent(concat!("palpatine/", env!("CARGO_PKG_VERSION")))
        .timeout_resolve(Some(patience))
        .timeout_connect(Some(patience))
        .timeout_global(Some(total)))
}
