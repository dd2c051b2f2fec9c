//! The HTML page. It is one file, with the scripts, the style and the data all inside, so that it
//! opens from disk without a network.
//!
//! The types here produce the data, and `model.js` declares the same shapes for the scripts.

mod bands;
mod cube;
mod curves;
mod data;
mod detail;
mod lanes;
mod tree;

use std::io::{self, Write};

use serde::Serialize;

pub use self::data::{Ceilings, Picker, Source, comparison};

const TEMPLATE: &str = include_str!("page.html");
/// Marks the places in the template where the style, the data and the scripts go, in that order.
const PLACEHOLDER: &str = "/*@*/";
const STYLE: &str = include_str!("page.css");
/// The scripts share one scope, and run in this order.
const SCRIPTS: [&str; 17] = [
    include_str!("format.js"),
    include_str!("dom.js"),
    include_str!("canvas.js"),
    include_str!("state.js"),
    include_str!("model.js"),
    include_str!("costs.js"),
    include_str!("picker.js"),
    include_str!("summary.js"),
    include_str!("timeline.js"),
    include_str!("flame.js"),
    include_str!("functions.js"),
    include_str!("inspector.js"),
    include_str!("scatter.js"),
    include_str!("hardware.js"),
    include_str!("loops.js"),
    include_str!("roofline.js"),
    include_str!("main.js"),
];

/// Writes the page around `data`, which comes from a [`Source`] or from [`comparison`].
pub fn write(out: &mut dyn Write, data: &impl Serialize) -> io::Result<()> {
    // Without `<`, no name can end the element that holds the data.
    let data = serde_json::to_string(data)?.replace('<', "\\u003c");
    let fillings = [STYLE, &data, &SCRIPTS.concat(), ""];
    for (part, filling) in TEMPLATE.split(PLACEHOLDER).zip(fillings) {
        out.write_all(part.as_bytes())?;
        out.write_all(filling.as_bytes())?;
    }
    Ok(())
}
