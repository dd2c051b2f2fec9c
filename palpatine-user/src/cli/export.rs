//! `palpatine export`.

use std::io::{self, BufWriter, IsTerminal, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};

use super::source::SourceArgs;
use super::target;
use crate::formats::{folded, pprof};
use crate::store::Output;

#[derive(clap::Args)]
pub struct Args {
    #[arg(long)]
    format: Format,
    /// Where to write [default: standard output]
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
    #[command(flatten)]
    source: SourceArgs,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Format {
    /// One line a stack, for flame graph tools; holds the first event
    Folded,
    /// Gzipped protobuf, for pprof and its kin; holds all events
    Pprof,
}

pub fn run(args: Args) -> Result<()> {
    let profile = args.source.selection.open(&args.source.source)?;
    ensure!(
        !profile.meta.events.is_empty(),
        "this source has no stacks; `palpatine record` takes them"
    );
    let write = |out: &mut dyn Write| match args.format {
        Format::Folded => folded::write(out, &profile),
        Format::Pprof => pprof::write(out, &profile),
    };
    let Some(path) = args.output.as_deref().filter(|path| *path != Path::new("-")) else {
        let is_binary = args.format == Format::Pprof;
        ensure!(
            !(is_binary && io::stdout().is_terminal()),
            "this format is binary; name a file with -o"
        );
        return super::print(write);
    };
    let mut output = Output::create(&target::expand(path)?)?;
    let mut buffered = BufWriter::new(&mut output);
    write(&mut buffered)
        .and_then(|()| buffered.flush())
        .with_context(|| format!("can't write {}", path.display()))?;
    drop(buffered);
    output.keep()
}
