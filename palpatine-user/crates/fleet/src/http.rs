//! The HTTP client of the sinks and of ClickHouse.
//!
//! An address may hold a password, so no message here repeats one, not even in part.

use std::fmt;
use std::io::Read;
use std::net::IpAddr;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};
use palpatine_objects::http::settings;
use percent_encoding::percent_decode_str;
use ureq::http::{HeaderMap, HeaderName, HeaderValue, Response, Uri, header};
use ureq::{Agent, Body};
use url::{Position, Url};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
/// How many requests may be under way to one server, and so how many connections are kept open.
pub(crate) const MOST_CONNECTIONS: usize = 16;
/// How much of an error's body is quoted in a message.
const QUOTED_BYTES: u64 = 400;
const ADDRESS_FORM: &str = "the address isn't of the form SCHEME://[USER:PASSWORD@]HOST[:PORT][/PATH]; in a password, write / ? # and % as %2F %3F %23 and %25";

/// A server that the user named. It displays as its host and port alone.
#[derive(Clone)]
pub struct Server {
    client: Agent,
    /// `http` or `https`.
    scheme: String,
    /// The host, with the port if the address has one.
    authority: String,
    /// The address's path, without a slash at its end.
    path: String,
    /// Sent with every request. They are marked as sensitive, which keeps them out of logs.
    headers: HeaderMap,
    /// For each request.
    pub(crate) timeout: Duration,
}

impl fmt::Display for Server {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        self.authority.fmt(out)
    }
}

impl Server {
    /// Checks an `http://` or `https://` address, without connecting. `timeout` is for each
    /// request.
    pub fn new(address: &str, timeout: Duration) -> Result<Self> {
        let (scheme, location) = address.trim().split_once("://").context(ADDRESS_FORM)?;
        ensure!(
            ["http", "https"].contains(&scheme),
            "the address must start with http:// or https://"
        );
        Self::at(scheme, location, None, timeout)
    }

    /// The server at `location`, which is the part of an address after the `://`.
    pub(crate) fn at(
        scheme: &str,
        location: &str,
        default_port: Option<u16>,
        timeout: Duration,
    ) -> Result<Self> {
        let url = parse_location(location, default_port).context(ADDRESS_FORM)?;
        let mut config = settings(CONNECT_TIMEOUT, timeout, scheme == "https")?
            .http_status_as_error(false)
            .max_idle_connections(MOST_CONNECTIONS)
            .max_idle_connections_per_host(MOST_CONNECTIONS)
            // A redirect would take the credentials elsewhere.
            .max_redirects(0);
        if url.host_str().is_some_and(is_loopback) {
            config = config.proxy(None);
        }
        let mut server = Self {
            client: config.build().into(),
            scheme: scheme.into(),
            authority: url[Position::BeforeHost..Position::AfterPort].into(),
            path: url.path().trim_end_matches('/').into(),
            headers: HeaderMap::new(),
            timeout,
        };
        if !url.username().is_empty() || url.password().is_some() {
            let user = percent_decode_str(url.username()).decode_utf8_lossy();
            let password = percent_decode_str(url.password().unwrap_or_default());
            server.log_in(&user, &password.decode_utf8_lossy())?;
        }
        Ok(server)
    }

    /// The address's path, without a slash at its end.
    pub(crate) fn path(&self) -> &str {
        &self.path
    }

    pub(crate) fn has_credentials(&self) -> bool {
        self.headers.contains_key(header::AUTHORIZATION)
    }

    /// Sends these credentials with every request, by basic authentication.
    pub(crate) fn log_in(&mut self, user: &str, password: &str) -> Result<()> {
        let credentials = BASE64_STANDARD.encode(format!("{user}:{password}"));
        self.set_header(&format!("Authorization=Basic {credentials}"))
    }

    /// Sends a header, given as `NAME=VALUE`, with every request. It replaces one of the same name.
    pub fn set_header(&mut self, text: &str) -> Result<()> {
        const FORM: &str = "write a header as NAME=VALUE, on one line";
        let (name, value) = text.split_once('=').context(FORM)?;
        let name = HeaderName::try_from(name.trim()).ok().context(FORM)?;
        let mut value = HeaderValue::try_from(value.trim()).ok().context(FORM)?;
        value.set_sensitive(true);
        self.headers.insert(name, value);
        Ok(())
    }

    /// Posts to `target`, which is a whole path with its query. It fails only if no answer comes,
    /// so the caller has to look at the status.
    pub(crate) fn post(
        &self,
        target: &str,
        headers: &[(HeaderName, &str)],
        body: &[u8],
    ) -> Result<Response<Body>> {
        let request = self.client.post(format!("{}://{}{target}", self.scheme, self.authority));
        let mut request = request.config().timeout_global(Some(self.timeout)).build();
        for (name, value) in &self.headers {
            request = request.header(name, value);
        }
        for (name, value) in headers {
            request = request.header(name, *value);
        }
        request.send(body).map_err(|error| {
            let remedy = if is_untrusted(&error) {
                "name its CA in SSL_CERT_FILE"
            } else {
                "check the address, and that the server runs"
            };
            anyhow!("no answer from {self} ({error}); {remedy}")
        })
    }
}

/// Parses `[USER[:PASSWORD]@]HOST[:PORT][/PATH]`.
fn parse_location(location: &str, default_port: Option<u16>) -> Option<Url> {
    let (authority, path) = location.split_once('/').unwrap_or((location, ""));
    // An unescaped slash in a password leaves its start as the port and its rest in the path, and
    // both of those appear in messages.
    if path.contains(['@', '?', '#', ' ']) || authority.ends_with(':') {
        return None;
    }
    // An address has no query and no fragment, so these two can only be part of a password.
    let location = location.replace('?', "%3F").replace('#', "%23");
    // Under `http`, the parser would drop port 80 and fold the host's case. They have to stay as
    // typed, since the file that holds a sink's position in the store is named after them.
    let mut url = Url::parse(&format!("server://{location}")).ok()?;
    url.set_port(url.port().or(default_port)).ok()?;
    // The client is stricter about hosts, and would otherwise fail only at the first request.
    let is_usable = url[Position::BeforeHost..Position::AfterPort].parse::<Uri>().is_ok();
    is_usable.then_some(url)
}

/// Whether the TLS handshake failed over the server's certificate.
fn is_untrusted(error: &ureq::Error) -> bool {
    let tls_error = match error {
        ureq::Error::Rustls(error) => Some(error),
        // A failure that rustls meets while it reads or writes comes wrapped in an I/O error.
        ureq::Error::Io(error) => error.get_ref().and_then(|inner| inner.downcast_ref()),
        _ => None,
    };
    matches!(
        tls_error,
        Some(rustls::Error::InvalidCertificate(_) | rustls::Error::NoCertificatesPresented)
    )
}

/// Up to `limit` bytes of an answer. If the connection breaks, it is what had come until then.
pub(crate) fn start_of_body(response: &mut Response<Body>, limit: u64) -> Vec<u8> {
    let mut bytes = Vec::new();
    response.body_mut().as_reader().take(limit).read_to_end(&mut bytes).ok();
    bytes
}

/// The start of what a server says of a failure, on one line.
pub(crate) fn error_line(response: &mut Response<Body>) -> String {
    let bytes = start_of_body(response, QUOTED_BYTES);
    String::from_utf8_lossy(&bytes).lines().next().unwrap_or_default().to_owned()
}

/// The address that a URL's host stands for, unless it is a name. IPv6 comes in brackets.
pub(crate) fn ip_address(host: &str) -> Option<IpAddr> {
    host.trim_matches(['[', ']']).parse().ok()
}

/// Whether a URL's host is this machine, as far as that can be told without resolving it.
pub(crate) fn is_loopback(host: &str) -> bool {
    host.eq_ignore_ascii_case("localhost") || ip_address(host).is_some_and(|ip| ip.is_loopback())
}

/// Compresses at the fastest level, since the time counts against the agent's budget.
pub(crate) fn gzip(bytes: &[u8]) -> Vec<u8> {
    let mut compressed = Vec::new();
    let mut encoder = flate2::bufread::GzEncoder::new(bytes, flate2::Compression::fast());
    encoder.read_to_end(&mut compressed).expect("memory doesn't fail");
    compressed
}

#[cfg(test)]
mod tests {
    use std::io;

    use super::*;

    fn open(address: &str) -> Result<Server> {
        Server::new(address, Duration::ZERO)
    }

    #[test]
    fn credentials_become_a_header() {
        for (account, credentials) in [
            ("me:p@ss%2F", "me:p@ss/"),
            ("me:a?b#c d:é^", "me:a?b#c d:é^"),
            ("me", "me:"),
            (":p", ":p"),
        ] {
            let server = open(&format!("http://{account}@db:8123/fleet/")).unwrap();
            assert_eq!(server.to_string(), "db:8123");
            assert_eq!(server.path(), "/fleet");
            let expected = format!("Basic {}", BASE64_STANDARD.encode(credentials));
            assert_eq!(server.headers["authorization"], expected);
        }
    }

    #[test]
    fn the_host_and_the_port_stay_as_typed() {
        for authority in ["Db.Example:80", "db", "[::1]:4040", "my_db:443"] {
            assert_eq!(open(&format!("http://{authority}")).unwrap().to_string(), authority);
        }
    }

    #[test]
    fn no_message_holds_a_password() {
        for wrong in [
            "me:hunter@db",
            "http://me:hunter/2@db",
            "http://me:12/hunter@db",
            "http://me:hunter",
            "http://me:hunter@",
            "http://db?password=hunter",
            "ftp://me:hunter@db",
        ] {
            assert!(!format!("{:#}", open(wrong).err().unwrap()).contains("hunter"), "{wrong}");
        }
    }

    #[test]
    fn a_bad_certificate_is_told_by_its_kind() {
        let unknown_issuer = rustls::Error::from(rustls::CertificateError::UnknownIssuer);
        assert!(is_untrusted(&io::Error::other(unknown_issuer).into()));
        assert!(!is_untrusted(&io::Error::other("no route to certificate.example").into()));
    }
}
