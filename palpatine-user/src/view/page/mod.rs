//! The HTML page. It is one file: the scripts, the style and the data are all inside.

mod data;
mod tree;

use std::io::{self, Write};

use serde_json::Value;

pub use self::data::{Ceilings, Source, comparison};

const TEMPLATE: &str = include_str!("page.html");
const STYLE: &str = include_str!("page.css");
/// They share one scope, in this order.
const SCRIPTS: [&str; 11] = [
    include_str!("dom.js"),
    include_str!("state.js"),
    include_str!("model.js"),
    include_str!("picker.js"),
    include_str!("summary.js"),
    include_str!("timeline.js"),
    include_str!("flame.js"),
    include_str!("functions.js"),
    include_str!("scatter.js"),
    include_str!("hardware.js"),
    include_str!("main.js"),
];

pub fn write(out: &mut dyn Write, data: &Value) -> io::Result<()> {
    // Without `<`, no name can end the element that holds the data.
    let data = data.to_string().replace('<', "\\u003c");
    for (part, filling) in TEMPLATE.split("/*@*/").zip([STYLE, &data, &SCRIPTS.concat(), ""]) {
        out.write_all(part.as_bytes())?;
        out.write_all(filling.as_bytes())?;
    }
    Ok(())
}
