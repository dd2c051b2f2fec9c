//! `palpatine completions` and `palpatine man`, both made from the command line's definition.

use anyhow::Result;
use clap::CommandFactory;
use clap_mangen::Man;

use super::Cli;

pub fn completions(shell: clap_complete::Shell) -> Result<()> {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Cli::command(), "palpatine", &mut script);
    super::print(|out| out.write_all(&script))
}

/// One page, with a section for each command.
pub fn man() -> Result<()> {
    let mut whole = Cli::command().disable_help_subcommand(true);
    whole.build();
    let mut page = Vec::new();
    let top = Man::new(whole.clone());
    [
        Man::render_title,
        Man::render_name_section,
        Man::render_synopsis_section,
        Man::render_options_section,
    ]
    .iter()
    .try_for_each(|render| render(&top, &mut page))?;
    for command in whole.get_subcommands() {
        let (own, mut section) = (Man::new(command.clone()), Vec::new());
        [
            Man::render_description_section,
            Man::render_synopsis_section,
            Man::render_options_section,
        ]
        .iter()
        .try_for_each(|render| render(&own, &mut section))?;
        page.extend(
            format!(
                ".SH \"PALPATINE {}\"\n{}",
                command.get_name().to_uppercase(),
                String::from_utf8_lossy(&section).replace(".SH ", ".SS ")
            )
            .bytes(),
        );
    }
    super::print(|out| out.write_all(&page))
}
