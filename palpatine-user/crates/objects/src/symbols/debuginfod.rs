//! Fetches debug files from the servers in `DEBUGINFOD_URLS`, into the cache that gdb shares.

use std::path::{Path, PathBuf};
use std::sync::Mutex;
use std::time::Duration;
use std::{env, fs, io};

use anyhow::Result;
use palpatine_profile::units::hex;

use crate::http;

/// The bytes of the largest file that is downloaded.
const LARGEST_FILE: u64 = 8 << 30;
/// How long a server may take to connect, and again to answer, unless `DEBUGINFOD_TIMEOUT` is set.
/// elfutils' own default is 90 s, too long to hold up a recording's end.
const DEFAULT_TIMEOUT: Duration = Duration::from_secs(10);
const LONGEST_DOWNLOAD: Duration = Duration::from_secs(300);

/// The servers that failed. Each is tried only once, or every library would wait for it.
static FAILED_SERVERS: Mutex<Vec<String>> = Mutex::new(Vec::new());

/// What a server that works says to a request.
enum Answer {
    Downloaded,
    NotFound,
}

/// The path of the debug file for a build id, in the cache. The caller has to check its contents.
///
/// Without any server, not even the cache is used.
pub fn fetch(build_id: &[u8]) -> Option<PathBuf> {
    let servers = env::var("DEBUGINFOD_URLS").ok()?;
    if servers.trim().is_empty() || build_id.is_empty() {
        return None;
    }
    let id = hex(build_id);
    let path = cache_folder()?.join(&id).join("debuginfo");
    // elfutils leaves an empty file to remember that no server had the id.
    if fs::metadata(&path).is_ok_and(|cached| cached.len() != 0) {
        return Some(path);
    }
    let mut failed_servers = FAILED_SERVERS.lock().ok()?;
    for server in servers.split_whitespace() {
        if failed_servers.iter().any(|failed| failed == server) {
            continue;
        }
        let url = format!("{}/buildid/{id}/debuginfo", server.trim_end_matches('/'));
        match download(&url, &path) {
            Ok(Answer::Downloaded) => return Some(path),
            Ok(Answer::NotFound) => {}
            Err(error) => {
                // The address may hold a password.
                let host = server.rsplit('@').next().unwrap_or_default();
                log::warn!("no debug files from {host}: {error:#}; check DEBUGINFOD_URLS");
                failed_servers.push(server.to_owned());
            }
        }
    }
    None
}

/// The folder that elfutils' client uses.
fn cache_folder() -> Option<PathBuf> {
    let setting = |name| env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from);
    if let Some(folder) = setting("DEBUGINFOD_CACHE_PATH") {
        return Some(folder);
    }
    let caches = setting("XDG_CACHE_HOME").or_else(|| Some(env::home_dir()?.join(".cache")))?;
    Some(caches.join("debuginfod_client"))
}

/// `DEBUGINFOD_TIMEOUT`, if that is a positive number of seconds, or else the default.
fn timeout() -> Duration {
    match env::var("DEBUGINFOD_TIMEOUT").map(|seconds| seconds.parse::<u32>()) {
        Ok(Ok(seconds @ 1..)) => Duration::from_secs(seconds.into()),
        _ => DEFAULT_TIMEOUT,
    }
}

/// Downloads `url` to `path`, which never holds a partial file.
fn download(url: &str, path: &Path) -> Result<Answer> {
    // Even a server that is asked in plain HTTP may redirect to HTTPS.
    let may_use_tls = true;
    let settings = http::settings(timeout(), LONGEST_DOWNLOAD, may_use_tls)?;
    let client = ureq::Agent::from(settings.timeout_recv_response(Some(timeout())).build());
    let mut response = match client.get(url).call() {
        Err(ureq::Error::StatusCode(404)) => return Ok(Answer::NotFound),
        response => response?,
    };
    let folder = path.parent().unwrap_or(path);
    fs::create_dir_all(folder)?;
    // Other ranks of a job may fetch the same file: each writes its own and renames it into place.
    let mut partial = tempfile::NamedTempFile::new_in(folder)?;
    io::copy(&mut response.body_mut().with_config().limit(LARGEST_FILE).reader(), &mut partial)?;
    partial.persist(path)?;
    Ok(Answer::Downloaded)
}
