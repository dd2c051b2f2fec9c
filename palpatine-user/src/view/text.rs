//! Text that is safe for a terminal and fits it.
//!
//! Widths are in the terminal's columns. Whatever fits text also escapes its control characters.

use std::io::IsTerminal;
use std::os::fd::AsFd;

use palpatine_profile::text::clean;
use terminal_size::{Width, terminal_size_of};
use unicode_width::{UnicodeWidthChar, UnicodeWidthStr};

/// Stands for what was left out. It takes one column.
const ELLIPSIS: char = '…';
/// Views lay their text out for a width in this range, whatever the terminal's is.
const MIN_WIDTH: usize = 40;
const MAX_WIDTH: usize = 1000;
/// A name that is too long keeps at most this many levels of template arguments.
const MAX_TEMPLATE_DEPTH: usize = 3;

/// What a stream can show.
#[derive(Clone, Copy)]
pub struct Screen {
    /// The columns in a line.
    pub width: usize,
    /// Whether it takes ANSI escape sequences.
    pub colour: bool,
}

impl Screen {
    /// For text that goes to a file or a pipe.
    pub const FILE: Self = Self { width: 160, colour: false };

    /// Asks the terminal behind `stream`, and follows `NO_COLOR`, `TERM` and `COLUMNS`.
    pub fn of(stream: impl AsFd + IsTerminal) -> Self {
        let variable = |name| std::env::var(name).ok().filter(|value| !value.is_empty());
        let colour = stream.is_terminal()
            && variable("NO_COLOR").is_none()
            && variable("TERM").as_deref() != Some("dumb");
        let width = match terminal_size_of(stream) {
            Some((Width(columns), _)) => usize::from(columns),
            None => variable("COLUMNS").and_then(|n| n.parse().ok()).unwrap_or(Self::FILE.width),
        };
        Self { width: width.clamp(MIN_WIDTH, MAX_WIDTH), colour }
    }

    /// The text in an ANSI graphic rendition, such as `1` for bold, if the screen can show one.
    pub fn styled(self, style: &str, text: &str) -> String {
        if self.colour { format!("\x1b[{style}m{text}\x1b[0m") } else { text.to_owned() }
    }

    /// For short headings, and for what is hot.
    pub fn bold(self, text: &str) -> String {
        self.styled("1", text)
    }

    /// A heading that starts a line: in bold, and wrapped to the screen.
    pub fn heading(self, text: &str) -> String {
        self.bold(&wrap(text, 0, self.width))
    }

    /// For column titles and remarks.
    pub fn dim(self, text: &str) -> String {
        self.styled("2", text)
    }
}

/// Breaks text between words. The caller has filled the first line up to column `indent`, and
/// further lines are indented as far.
pub fn wrap(text: &str, indent: usize, width: usize) -> String {
    let mut wrapped = String::new();
    let mut column = indent;
    for word in clean(text).split(' ') {
        let starts_line = column == indent;
        if !starts_line && column + 1 + word.width() > width {
            wrapped.push('\n');
            wrapped += &" ".repeat(indent);
            column = indent;
        } else if !starts_line {
            wrapped.push(' ');
            column += 1;
        }
        wrapped += word;
        column += word.width();
    }
    wrapped
}

/// Text for an element's contents in HTML.
pub fn escape_html(text: &str) -> String {
    quick_xml::escape::escape(clean(text)).into_owned()
}

/// The last part of a source file's path.
pub fn file_name(path: &str) -> &str {
    path.rsplit_once('/').map_or(path, |(_, name)| name)
}

/// Cuts a line off at `width` columns.
pub fn clip(line: &str, width: usize) -> String {
    let line = clean(line);
    if line.width() <= width {
        return line.into_owned();
    }
    let mut clipped = take_columns(line.chars(), width.saturating_sub(1));
    clipped.push(ELLIPSIS);
    clipped
}

/// The leading characters that fit into `columns`.
fn take_columns(chars: impl Iterator<Item = char>, columns: usize) -> String {
    let mut taken = String::new();
    let mut used = 0;
    for c in chars {
        used += c.width().unwrap_or(0);
        if used > columns {
            break;
        }
        taken.push(c);
    }
    taken
}

/// Shortens a function's name or a path to `width` columns, keeping what identifies it. Template
/// arguments go first, from the innermost out, then outer namespaces or folders, and the middle last.
pub fn fit(name: &str, width: usize) -> String {
    let mut name = clean(name).into_owned();
    for depth in (0..=MAX_TEMPLATE_DEPTH).rev() {
        if name.width() > width {
            name = collapse_templates(&name, depth);
        }
    }
    while name.width() > width {
        match after_outermost_scope(&name) {
            // A short remainder would waste room that the rest of the name can use.
            Some(rest) if rest.width() > width / 2 => name = format!("{ELLIPSIS}{rest}"),
            _ => return without_middle(&name, width),
        }
    }
    name
}

/// Replaces the template arguments that are nested more than `kept` deep by an ellipsis.
fn collapse_templates(name: &str, kept: usize) -> String {
    let mut collapsed = String::new();
    let mut depth = 0;
    for (at, c) in name.char_indices() {
        let before = &name[..at];
        // The brackets of `operator<<` and `->`, and the first of Rust's `<T as Trait>::method`,
        // hold no arguments.
        let opens = c == '<' && at != 0 && !before.trim_end_matches('<').ends_with("operator");
        let closes = c == '>' && depth != 0 && !before.ends_with('-');
        if closes {
            depth -= 1;
        }
        if depth <= kept {
            collapsed.push(c);
        }
        if opens {
            if depth == kept {
                collapsed.push(ELLIPSIS);
            }
            depth += 1;
        }
    }
    collapsed
}

/// A name from its first `::` or `/` on. One at its start, or just after an ellipsis there, is
/// passed over, since cutting at it would remove nothing.
fn after_outermost_scope(name: &str) -> Option<&str> {
    let was_cut = name.starts_with("…::") || name.starts_with("…/");
    let skipped_bytes = if was_cut { ELLIPSIS.len_utf8() + 2 } else { 1 };
    let rest = name.get(skipped_bytes..)?;
    let separator = [rest.find("::"), rest.find('/')].into_iter().flatten().min()?;
    Some(&rest[separator..])
}

/// Keeps as much of both ends of a name as fits around an ellipsis.
fn without_middle(name: &str, width: usize) -> String {
    let room = width.saturating_sub(1);
    let mut shortened = take_columns(name.chars(), room - room / 2);
    let reversed_tail = take_columns(name.chars().rev(), room / 2);
    shortened.push(ELLIPSIS);
    shortened.extend(reversed_tail.chars().rev());
    shortened
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn a_name_keeps_what_identifies_it() {
        let name = "Eigen::internal::gebp<double, Map<Matrix<double, 3> > >::operator<<";
        assert_eq!(fit(name, 99), name);
        assert_eq!(fit(name, 56), "Eigen::internal::gebp<double, Map<…> >::operator<<");
        assert_eq!(fit(name, 40), "Eigen::internal::gebp<…>::operator<<");
        assert_eq!(fit(name, 24), "…::gebp<…>::operator<<");
        assert_eq!(fit("a_long_name_in_plain_c", 9), "a_lo…in_c");
    }

    proptest! {
        #![proptest_config(proptest::test_runner::Config::with_cases(500))]
        #[test]
        fn any_name_fits_and_holds_no_controls(name in "([<>:/…漢a\u{1b}\u{9b}\n]|::|operator){0,40}", width in 1usize..40) {
            let fitted = fit(&name, width);
            prop_assert!(fitted.width() <= width && !fitted.contains(char::is_control), "{}", fitted);
        }
    }
}
