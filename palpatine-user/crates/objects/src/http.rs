//! The settings that every HTTP client of palpatine starts from: trusted certificates and time
//! limits.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;
use std::{env, fs};

use anyhow::{Context, Result};
use ureq::Agent;
use ureq::config::ConfigBuilder;
use ureq::tls::{Certificate, PemItem, RootCerts, TlsConfig, parse_pem};
use ureq::typestate::AgentScope;

/// The settings of a client that waits `connect_timeout` to resolve a name and again to connect,
/// and `total_timeout` for a whole request.
///
/// Certificates are read only if the client `may_use_tls`, so a bad `SSL_CERT_FILE` doesn't stop
/// one that speaks plain HTTP.
pub fn settings(
    connect_timeout: Duration,
    total_timeout: Duration,
    may_use_tls: bool,
) -> Result<ConfigBuilder<AgentScope>> {
    #[allow(deprecated, reason = "the other provider needs CMake and doubles the build time")]
    let crypto = Arc::new(rustls::crypto::ring::default_provider());
    let roots = if may_use_tls { trusted_roots()? } else { RootCerts::WebPki };
    let tls = TlsConfig::builder().root_certs(roots).unversioned_rustls_crypto_provider(crypto);
    Ok(Agent::config_builder()
        .tls_config(tls.build())
        .user_agent(concat!("palpatine/", env!("CARGO_PKG_VERSION")))
        .timeout_resolve(Some(connect_timeout))
        .timeout_connect(Some(connect_timeout))
        .timeout_global(Some(total_timeout)))
}

/// The certificates in `SSL_CERT_FILE` if that is set, and otherwise the system's.
fn trusted_roots() -> Result<RootCerts> {
    match env::var_os("SSL_CERT_FILE") {
        Some(path) if !path.is_empty() => roots_in_file(Path::new(&path)),
        _ => Ok(system_roots()),
    }
}

/// The user named this file, so one that can't be read is an error and no reason to trust others.
fn roots_in_file(path: &Path) -> Result<RootCerts> {
    let pem =
        fs::read(path).with_context(|| format!("can't read SSL_CERT_FILE, {}", path.display()))?;
    let certificates = parse_pem(&pem).filter_map(|item| match item {
        Ok(PemItem::Certificate(certificate)) => Some(certificate),
        _ => None,
    });
    Ok(certificates.into())
}

/// The distribution's certificates, or the built-in ones of Mozilla in a container that has none.
fn system_roots() -> RootCerts {
    let mut found = rustls_native_certs::load_native_certs().certs;
    if found.is_empty() {
        // The library takes an empty `SSL_CERT_FILE` for a path, and then looks nowhere else.
        let usual_folder = Path::new("/etc/ssl/certs");
        found = rustls_native_certs::load_certs_from_paths(None, Some(usual_folder)).certs;
    }
    if found.is_empty() {
        return RootCerts::WebPki;
    }
    found.iter().map(|der| Certificate::from_der(der).to_owned()).into()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_unreadable_certificate_file_is_named() {
        let error = roots_in_file(Path::new("/no/such/ca.pem")).unwrap_err();
        assert_eq!(error.to_string(), "can't read SSL_CERT_FILE, /no/such/ca.pem");
    }
}
