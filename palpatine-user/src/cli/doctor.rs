//! `palpatine doctor`.

use std::io;

use anyhow::Result;
use palpatine_capture::doctor::{checks, roofline};
use serde_json::json;

use crate::view::text::{Screen, wrap};
use crate::view::{self, Format};

#[derive(clap::Args)]
pub struct Args {
    /// Also measure the roofline's ceilings, which takes a second of every CPU
    #[arg(long)]
    roofline: bool,
    #[arg(long, value_enum, default_value_t)]
    format: Format,
}

pub fn run(args: &Args) -> Result<()> {
    const INDENT: usize = 24;
    let mut checks = checks();
    checks.extend(args.roofline.then(roofline));
    super::print(|out| match args.format {
        Format::Text => checks.iter().try_for_each(|check| {
            let screen = Screen::of(io::stdout());
            let mark = if check.ok { "ok" } else { "lacks" };
            writeln!(
                out,
                "{mark:<7}{:<17}{}",
                check.name,
                wrap(&check.detail, INDENT, screen.width)
            )?;
            // A remedy stays on one line, so that its command can be copied.
            check
                .remedy
                .iter()
                .try_for_each(|remedy| writeln!(out, "{:INDENT$}{}", "", screen.bold(remedy)))
        }),
        Format::Json => {
            let rows = checks.iter().map(
                |c| json!({"name": c.name, "ok": c.ok, "detail": c.detail, "remedy": c.remedy}),
            );
            view::json(out, &json!({"checks": rows.collect::<Vec<_>>()}))
        }
        Format::Csv => {
            let rows = checks.iter().map(|c| {
                vec![c.name.into(), c.ok.into(), c.detail.clone().into(), c.remedy.clone().into()]
            });
            view::csv(out, ["name", "ok", "detail", "remedy"].map(String::from), rows)
        }
    })
}
