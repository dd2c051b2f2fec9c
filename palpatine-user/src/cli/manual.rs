//! `palpatine completions` and `palpatine man`, both made from the command line's definition.

use std::io::{self, Write};

use anyhow::Result;
use clap::Command;
use clap_mangen::Man;

/// Prints the script that completes `root`'s arguments in a shell.
pub fn completions(mut root: Command, shell: clap_complete::Shell) -> Result<()> {
    // The generator panics if a write fails, as it does when a pipe is closed early.
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut root, "palpatine", &mut script);
    super::print(|out| out.write_all(&script))
}

/// Prints one manual page, with a section for each subcommand of `root`.
pub fn man(root: Command) -> Result<()> {
    let mut root = root.disable_help_subcommand(true);
    // This gives each subcommand its full name and the global flags.
    root.build();
    super::print(|out| {
        let top = Man::new(root.clone());
        top.render_title(out)?;
        top.render_name_section(out)?;
        top.render_synopsis_section(out)?;
        top.render_options_section(out)?;
        for subcommand in root.get_subcommands() {
            write_section(out, subcommand)?;
        }
        Ok(())
    })
}

/// Writes what would be a page of its own as one section, by making its sections subsections.
fn write_section(out: &mut dyn Write, subcommand: &Command) -> io::Result<()> {
    let page = Man::new(subcommand.clone());
    let mut roff = Vec::new();
    page.render_description_section(&mut roff)?;
    page.render_synopsis_section(&mut roff)?;
    page.render_options_section(&mut roff)?;
    writeln!(out, ".SH \"PALPATINE {}\"", subcommand.get_name().to_uppercase())?;
    out.write_all(String::from_utf8_lossy(&roff).replace(".SH ", ".SS ").as_bytes())
}
