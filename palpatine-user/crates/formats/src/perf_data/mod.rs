//! `perf.data`, in file and pipe mode.
//!
//! The file has addresses and mappings but no names, so those come from the binaries on this
//! machine.

mod chain;
mod converter;
mod files;
mod group_reads;
mod header;
mod sizes;
mod spaces;
#[cfg(test)]
mod tests;

use std::io::{BufReader, Read};

use anyhow::{Context, Result, bail};
use linux_perf_data::{PerfFileReader, PerfFileRecord};
use palpatine_objects::panics::catch_quietly;
use palpatine_profile::Profile;

use self::converter::Converter;
use self::header::{Layout, Mode};
use crate::input::{BUFFER_BYTES, Input};

const DAMAGED: &str =
    "it is a perf.data file that is damaged or unfinished; let `perf record` end first";

/// Loads the file if it is `perf.data`.
pub fn read(input: &mut Input) -> Result<Option<Profile>> {
    let Some(layout) = Layout::of(&input.start) else { return Ok(None) };
    let attributes = sizes::check(input.file, layout).context(DAMAGED)?;
    let read_formats = header::read_formats(input.file, layout, &attributes).context(DAMAGED)?;
    input.file.rewind()?;
    let file = BufReader::with_capacity(BUFFER_BYTES, &mut input.file);
    // The parser indexes with numbers from the file, and so may panic.
    let parsed = catch_quietly(|| {
        let reader = match layout.mode {
            Mode::File => PerfFileReader::parse_file(file),
            Mode::Pipe => PerfFileReader::parse_pipe(file),
        };
        convert(reader.context(DAMAGED)?, &read_formats)
    });
    let Some(profile) = parsed else { bail!("it is a damaged perf.data file; record it again") };
    profile.map(Some)
}

/// Reads all records. Damage between them ends the file with a warning.
fn convert<R: Read>(reader: PerfFileReader<R>, read_formats: &[u64]) -> Result<Profile> {
    let PerfFileReader { mut perf_file, mut record_iter } = reader;
    let mut converter = Converter::new(&perf_file, read_formats);
    loop {
        match record_iter.next_record(&mut perf_file) {
            Ok(Some(PerfFileRecord::EventRecord { attr_index, record })) => {
                converter.add(record, attr_index);
            }
            Ok(Some(PerfFileRecord::UserRecord(_))) => {}
            Ok(None) => break,
            Err(error) => {
                converter.warn(format!(
                    "the file is cut off or damaged ({error}); showing what came before"
                ));
                break;
            }
        }
    }
    converter.finish(&perf_file)
}
