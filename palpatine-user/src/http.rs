//! The HTTP client's settings.

use std::sync::Arc;
use std::time::Duration;

use ureq::Agent;
use ureq::tls::TlsConfig;

/// A client that waits `patience` for each step up to the reply's headers, and `total` in all.
pub fn agent(patience: Duration, total: Duration) -> Agent {
    #[allow(deprecated, reason = "the other provider needs CMake and doubles the build time")]
    let crypto = Arc::new(rustls::crypto::ring::default_provider());
    Agent::config_builder()
        .tls_config(TlsConfig::builder().unversioned_rustls_crypto_provider(crypto).build())
        .user_agent(concat!("palpatine/", env!("CARGO_PKG_VERSION")))
        .timeout_resolve(Some(patience))
        .timeout_connect(Some(patience))
        .timeout_recv_response(Some(patience))
        .timeout_global(Some(total))
        .build()
        .into()
}
