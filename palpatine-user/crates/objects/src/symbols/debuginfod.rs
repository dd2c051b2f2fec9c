//! Fetches debug files from the servers in `DEBUGINFOD_URLS`, into the cache that gdb shares.

use std::path::{Path, PathBuf};
use std::sync::Mutex;
use std::time::Duration;
use std::{env, fs, io};

use anyhow::Result;
use palpatine_profile::units::hex;

use crate::http;

const LARGEST_FILE: u64 = 8 << 30;
/// elfutils' own default for `DEBUGINFOD_TIMEOUT` is 90 s, too long to hold up a recording's end.
const PATIENCE: Duration = Duration::from_secs(10);
const LONGEST_DOWNLOAD: Duration = Duration::from_secs(300);

/// Servers that didn't answer. Each is tried only once, or every library would wait for it.
static SILENT: Mutex<Vec<String>> = Mutex::new(Vec::new());

pub fn fetch(build_id: &[u8]) -> Option<PathBuf> {
    let servers = env::var("DEBUGINFOD_URLS").ok().filter(|urls| !urls.trim().is_empty())?;
    let id = Some(hex(build_id)).filter(|id| !id.is_empty())?;
    let path = cache()?.join(&id).join("debuginfo");
    if fs::metadata(&path).is_ok_and(|cached| cached.len() != 0) {
        return Some(path);
    }
    let mut silent = SILENT.lock().ok()?;
    for server in servers.split_whitespace() {
        if silent.iter().any(|other| other == server) {
            continue;
        }
        let url = format!("{}/buildid/{id}/debuginfo", server.trim_end_matches('/'));
        match download(&url, &path) {
            Ok(true) => return Some(path),
            Ok(false) => {}
            Err(error) => {
                // The address may hold a password.
                let host = server.rsplit('@').next().unwrap_or_default();
                log::warn!("no debug files from {host}: {error:#}; check DEBUGINFOD_URLS");
                silent.push(server.to_owned());
            }
        }
    }
    None
}

fn cache() -> Option<PathBuf> {
    let setting = |name| env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from);
    setting("DEBUGINFOD_CACHE_PATH").or_else(|| {
        let caches = setting("XDG_CACHE_HOME").or_else(|| Some(env::home_dir()?.join(".cache")))?;
        Some(caches.join("debuginfod_client"))
    })
}

/// Returns false if the server doesn't have the file.
fn download(url: &str, path: &Path) -> Result<bool> {
    let seconds =
        env::var("DEBUGINFOD_TIMEOUT").ok().and_then(|seconds| seconds.parse::<u32>().ok());
    let patience = seconds.filter(|s| *s != 0).map_or(PATIENCE, |s| Duration::from_secs(s.into()));
    let agent: ureq::Agent = http::settings(patience, LONGEST_DOWNLOAD, true)?
        .timeout_recv_response(Some(patience))
        .build()
        .into();
    let mut response = match agent.get(url).call() {
        Err(ureq::Error::StatusCode(404)) => return Ok(false),
        other => other?,
    };
    let folder = path.parent().unwrap_or(path);
    fs::create_dir_all(folder)?;
    // Other ranks may fetch the same file: each writes its own and renames it into place.
    let mut partial = tempfile::NamedTempFile::new_in(folder)?;
    io::copy(&mut response.body_mut().with_config().limit(LARGEST_FILE).reader(), &mut partial)?;
    partial.persist(path)?;
    Ok(true)
}
