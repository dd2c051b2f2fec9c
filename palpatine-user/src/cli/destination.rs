//! Where the flag `-o` sends a command's result.

use std::ffi::OsString;
use std::io::{self, BufWriter, Write};
use std::os::unix::ffi::OsStringExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use palpatine_capture::own_job;

use crate::output::Output;
use crate::view::text::Screen;

/// Lets `write` fill the file at `path`, or standard output if there is none or it is `-`. An
/// earlier file is replaced only once all has been written.
pub fn write_to(
    path: Option<&Path>,
    write: impl FnOnce(&mut dyn Write) -> io::Result<()>,
) -> Result<()> {
    let Some(path) = path.filter(|path| *path != Path::new("-")) else {
        return super::print(write);
    };
    let mut output = Output::create(&expand(path)?)?;
    let mut buffered = BufWriter::new(&mut output);
    write(&mut buffered)
        .and_then(|()| buffered.flush())
        .with_context(|| format!("can't write {}", path.display()))?;
    drop(buffered);
    output.keep()
}

/// What text is laid out for, if it goes to `path` or else to standard output.
pub fn screen(path: Option<&Path>) -> Screen {
    if path.is_some() { Screen::FILE } else { Screen::of(io::stdout()) }
}

/// Expands `%h` (host), `%p` (pid), `%j` (job), `%r` (rank) and `%%` in the name of an output file.
/// Outside a job, the job and the rank are 0.
pub fn expand(pattern: &Path) -> Result<PathBuf> {
    let job = own_job();
    let job_label = |name: &str| job.get(name).map_or("0", String::as_str).to_owned();
    let mut path = Vec::new();
    // A path needn't be UTF-8, so this works on its bytes.
    let mut bytes = pattern.as_os_str().as_encoded_bytes().iter().copied();
    while let Some(byte) = bytes.next() {
        if byte != b'%' {
            path.push(byte);
            continue;
        }
        let value = match bytes.next() {
            Some(b'h') => nix::unistd::gethostname()?.to_string_lossy().into_owned(),
            Some(b'p') => std::process::id().to_string(),
            Some(b'j') => job_label("job"),
            Some(b'r') => job_label("rank"),
            Some(b'%') => "%".into(),
            _ => bail!(
                "-o {} has an unknown placeholder; use %h, %p, %j, %r, or %% for a %",
                pattern.display()
            ),
        };
        // The job and the rank come from the environment, and mustn't lead into another folder.
        path.extend(value.replace('/', "_").bytes());
    }
    Ok(OsString::from_vec(path).into())
}
