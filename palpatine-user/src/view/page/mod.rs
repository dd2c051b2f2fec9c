//! The HTML page. It is one file, with the scripts, the style and the data all inside, so that it
//! opens from disk without a network.
//!
//! The types here produce the data, and `model.js` declares the same shapes for the scripts.

mod bands;
mod choice;
mod comparison;
mod cube;
mod curves;
mod data;
mod detail;
mod figures;
mod lanes;
mod members;
mod overview;
mod tree;

use std::io::{self, Write};

use serde::Serialize;

pub use self::choice::Choice;
pub use self::comparison::comparison;
pub use self::data::{Ceilings, Picker, Source};
pub use self::members::Members;
pub use self::overview::Overview;

const TEMPLATE: &str = include_str!("page.html");
/// Marks the places in the template where the style and the scripts go, in that order.
const PLACEHOLDER: &str = "/*@*/";
const STYLE: &str = include_str!("page.css");
/// The scripts share one scope, and run in this order.
const SCRIPTS: [&str; 29] = [
    include_str!("format.js"),
    include_str!("clock.js"),
    include_str!("dom.js"),
    include_str!("canvas.js"),
    include_str!("model.js"),
    include_str!("state.js"),
    include_str!("server.js"),
    include_str!("costs.js"),
    include_str!("stacks.js"),
    include_str!("selection.js"),
    include_str!("figures.js"),
    include_str!("picker.js"),
    include_str!("overview.js"),
    include_str!("members.js"),
    include_str!("changes.js"),
    include_str!("summary.js"),
    include_str!("phases.js"),
    include_str!("steps.js"),
    include_str!("lanes.js"),
    include_str!("timeline.js"),
    include_str!("flame.js"),
    include_str!("tree.js"),
    include_str!("functions.js"),
    include_str!("inspector.js"),
    include_str!("scatter.js"),
    include_str!("hardware.js"),
    include_str!("loops.js"),
    include_str!("roofline.js"),
    include_str!("main.js"),
];

/// A piece of data that follows the scripts. A server sends each as soon as it has it.
#[derive(Clone, Copy)]
pub enum Piece {
    /// What kind of source is served. A file has none.
    Server,
    /// An [`Overview`], which only a store or a fleet has.
    Overview,
    /// The rest, from a [`Source`] or from [`comparison()`]. It ends the page.
    Data,
}

/// Writes a page that stands alone.
pub fn write(out: &mut dyn Write, data: &impl Serialize) -> io::Result<()> {
    write_start(out)?;
    write_piece(out, Piece::Data, data)
}

/// Writes all that comes before the pieces.
pub fn write_start(out: &mut dyn Write) -> io::Result<()> {
    for (part, filling) in TEMPLATE.split(PLACEHOLDER).zip([STYLE, &SCRIPTS.concat(), ""]) {
        out.write_all(part.as_bytes())?;
        out.write_all(filling.as_bytes())?;
    }
    Ok(())
}

/// Writes a piece, and the call of the function in `main.js` that draws it.
pub fn write_piece(out: &mut dyn Write, piece: Piece, data: &impl Serialize) -> io::Result<()> {
    let (id, function, end) = match piece {
        Piece::Server => ("server-data", "startServed", ""),
        Piece::Overview => ("overview-data", "startOverview", ""),
        Piece::Data => ("data", "start", "</body>\n</html>\n"),
    };
    // Without `<`, no name can end the element that holds the data.
    let data = serde_json::to_string(data)?.replace('<', "\\u003c");
    writeln!(out, r#"<script id="{id}" type="application/json">{data}</script>"#)?;
    write!(out, "<script>{function}();</script>\n{end}")
}
