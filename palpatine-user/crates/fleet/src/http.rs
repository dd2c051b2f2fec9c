//! The HTTP client, and addresses whose secrets stay out of messages.

use std::io::Read;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use base64::Engine;
use palpatine_objects::http::settings;
use percent_encoding::percent_decode_str;
use ureq::http::{HeaderMap, HeaderName, HeaderValue, Response, Uri, header};
use ureq::{Agent, Body};

/// A server that the user named. It prints as its host and port alone.
#[derive(Clone)]
pub struct Server {
    agent: Agent,
    /// The scheme, the host and the port.
    origin: String,
    /// Without a slash at its end.
    pub path: String,
    headers: HeaderMap,
}

impl std::fmt::Display for Server {
    fn fmt(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        self.origin.split_once("://").unwrap_or_default().1.fmt(out)
    }
}

impl Server {
    /// No error repeats `url`, which may hold a password.
    pub fn new(url: &str, patience: Duration) -> Result<Self> {
        const FORM: &str = "the address isn't of the form SCHEME://[USER:PASSWORD@]HOST[:PORT][/PATH]; in a password, write / ? # and % as %2F %3F %23 and %25";
        let (scheme, rest) = url.trim().split_once("://").context(FORM)?;
        ensure!(
            ["http", "https"].contains(&scheme),
            "the address must start with http:// or https://"
        );
        let (authority, path) = rest.split_at(rest.find('/').unwrap_or(rest.len()));
        let (account, host) = authority
            .rsplit_once('@')
            .map_or((None, authority), |(account, host)| (Some(account), host));
        let origin = format!("{scheme}://{host}");
        let uri: Uri = format!("{origin}{path}").parse().ok().context(FORM)?;
        let name = uri.host().filter(|name| !name.is_empty()).context(FORM)?;
        ensure!((name == host || uri.port().is_some()) && !path.contains(['@', '?', '#']), FORM);
        // A redirect would take the credentials elsewhere.
        let settings = settings(Duration::from_secs(10), patience, scheme == "https")?
            .http_status_as_error(false)
            .max_redirects(0);
        let settings = if is_loopback(name) { settings.proxy(None) } else { settings };
        let mut server = Self {
            agent: settings.build().into(),
            origin,
            path: path.trim_end_matches('/').into(),
            headers: HeaderMap::new(),
        };
        if let Some(account) = account {
            let (user, password) = account.split_once(':').unwrap_or((account, ""));
            let [user, password] =
                [user, password].map(|text| percent_decode_str(text).decode_utf8_lossy());
            server.log_in(&user, &password)?;
        }
        Ok(server)
    }

    pub fn has_account(&self) -> bool {
        self.headers.contains_key(header::AUTHORIZATION)
    }

    pub fn log_in(&mut self, user: &str, password: &str) -> Result<()> {
        let account =
            base64::engine::general_purpose::STANDARD.encode(format!("{user}:{password}"));
        self.set_header(&format!("Authorization=Basic {account}"))
    }

    /// From `NAME=VALUE`.
    pub fn set_header(&mut self, text: &str) -> Result<()> {
        let parsed = text.split_once('=').and_then(|(name, value)| {
            Some((
                HeaderName::try_from(name.trim()).ok()?,
                HeaderValue::try_from(value.trim()).ok()?,
            ))
        });
        let (name, mut value) = parsed.context("write a header as NAME=VALUE, on one line")?;
        value.set_sensitive(true);
        self.headers.insert(name, value);
        Ok(())
    }

    /// `target` is a path with its query.
    pub fn post(
        &self,
        target: &str,
        headers: &[(&str, &str)],
        body: &[u8],
    ) -> Result<Response<Body>> {
        let request = self.agent.post(format!("{}{target}", self.origin));
        let request =
            self.headers.iter().fold(request, |request, (name, value)| request.header(name, value));
        let request =
            headers.iter().fold(request, |request, (name, value)| request.header(*name, *value));
        request.send(body).map_err(|error| {
            let remedy = if error.to_string().contains("certificate") {
                "name its CA in SSL_CERT_FILE"
            } else {
                "check the address, and that the server runs"
            };
            anyhow::anyhow!("no answer from {self} ({error}); {remedy}")
        })
    }
}

pub fn start_of_body(response: &mut Response<Body>, most: u64) -> Vec<u8> {
    let mut bytes = Vec::new();
    response.body_mut().as_reader().take(most).read_to_end(&mut bytes).ok();
    bytes
}

/// The start of what a server said of a failure, on one line.
pub fn complaint(response: &mut Response<Body>) -> String {
    let bytes = start_of_body(response, 400);
    String::from_utf8_lossy(&bytes).lines().next().unwrap_or_default().to_owned()
}

pub fn is_loopback(host: &str) -> bool {
    host.eq_ignore_ascii_case("localhost")
        || host
            .trim_matches(['[', ']'])
            .parse::<std::net::IpAddr>()
            .is_ok_and(|address| address.is_loopback())
}

pub fn gzip(bytes: &[u8]) -> Vec<u8> {
    let mut packed = Vec::new();
    let mut encoder = flate2::bufread::GzEncoder::new(bytes, flate2::Compression::fast());
    encoder.read_to_end(&mut packed).expect("memory doesn't fail");
    packed
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_message_holds_a_password() {
        let open = |url| Server::new(url, Duration::ZERO);
        let server = open("http://me:p@ss%2F@db:8123/fleet/").unwrap();
        assert_eq!((server.to_string().as_str(), server.path.as_str()), ("db:8123", "/fleet"));
        assert_eq!(server.headers["authorization"], "Basic bWU6cEBzcy8=");
        for wrong in [
            "me:hunter@db",
            "http://me:hunter/2@db",
            "http://me:12/hunter@db",
            "http://me:hunter",
            "ftp://me:hunter@db",
        ] {
            assert!(!format!("{:#}", open(wrong).err().unwrap()).contains("hunter"), "{wrong}");
        }
    }
}
