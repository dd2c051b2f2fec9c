//! Text that is safe for a terminal and fits it.

use std::borrow::Cow;
use std::io::IsTerminal;
use std::os::fd::AsFd;

pub use palpatine_profile::text::clean;
use unicode_width::{UnicodeWidthChar, UnicodeWidthStr};

/// What a stream can show.
#[derive(Clone, Copy)]
pub struct Screen {
    pub width: usize,
    pub colour: bool,
}

impl Screen {
    /// For text that goes to a file or a pipe.
    pub const FILE: Self = Self { width: 160, colour: false };

    pub fn of(stream: impl AsFd + IsTerminal) -> Self {
        let setting = |name| std::env::var(name).ok().filter(|value| !value.is_empty());
        let colour = stream.is_terminal()
            && setting("NO_COLOR").is_none()
            && setting("TERM").as_deref() != Some("dumb");
        let measured =
            terminal_size::terminal_size_of(stream).map(|(width, _)| usize::from(width.0));
        let width =
            measured.or_else(|| setting("COLUMNS")?.parse().ok()).unwrap_or(Self::FILE.width);
        Self { width: width.clamp(40, 1000), colour }
    }

    /// `style` is an ANSI graphic rendition, such as `1` for bold.
    pub fn styled(self, style: &str, text: &str) -> String {
        if self.colour { format!("\x1b[{style}m{text}\x1b[0m") } else { text.to_owned() }
    }

    pub fn bold(self, text: &str) -> String {
        self.styled("1", text)
    }

    pub fn dim(self, text: &str) -> String {
        self.styled("2", text)
    }
}

/// Breaks text between words. It starts at column `indent`, and so does each further line.
pub fn wrap(text: &str, indent: usize, width: usize) -> String {
    let (mut wrapped, mut column) = (String::new(), indent);
    for word in clean(text).split(' ') {
        if column > indent && column + 1 + word.width() > width {
            wrapped += &format!("\n{:indent$}", "");
            column = indent;
        } else if column > indent {
            wrapped.push(' ');
            column += 1;
        }
        wrapped += word;
        column += word.width();
    }
    wrapped
}

/// Cuts a line off at `width` columns.
pub fn clip(line: &str, width: usize) -> String {
    let line = clean(line);
    if line.width() <= width {
        line.into()
    } else {
        take(&mut line.chars(), width.saturating_sub(1)).into_iter().chain(['…']).collect()
    }
}

fn take(chars: &mut dyn Iterator<Item = char>, mut room: usize) -> Vec<char> {
    chars
        .take_while(|c| room.checked_sub(c.width().unwrap_or(0)).map(|left| room = left).is_some())
        .collect()
}

/// Shortens a name to `width` columns. Template arguments go first, from the innermost out, then
/// outer namespaces or folders, and the middle last.
pub fn fit(name: &str, width: usize) -> String {
    let mut name = clean(name).into_owned();
    for depth in (0..4).rev() {
        if name.width() > width {
            name = collapse(&name, depth);
        }
    }
    while name.width() > width {
        let from = if name.starts_with("…::") || name.starts_with("…/") {
            "…/".len() + 1
        } else {
            1
        };
        let rest = name.get(from..).unwrap_or_default();
        let cut = [rest.find("::"), rest.find('/')].into_iter().flatten().min();
        match cut.filter(|cut| rest[*cut..].width() > width / 2) {
            Some(cut) => name = format!("…{}", &rest[cut..]),
            None => return without_middle(&name, width),
        }
    }
    name
}

/// Replaces template arguments that are nested deeper than `kept`.
fn collapse(name: &str, kept: usize) -> String {
    let (mut short, mut depth) = (String::new(), 0usize);
    for (at, c) in name.char_indices() {
        let before = &name[..at];
        // Rust's `<T as Trait>::method` starts with a bracket that holds no arguments.
        let opens = c == '<' && at != 0 && !before.trim_end_matches('<').ends_with("operator");
        let closes = c == '>' && depth != 0 && !before.ends_with('-');
        depth -= usize::from(closes);
        if depth <= kept {
            short.push(c);
            short.extend((opens && depth == kept).then_some('…'));
        }
        depth += usize::from(opens);
    }
    short
}

fn without_middle(name: &str, width: usize) -> String {
    let room = width.saturating_sub(1);
    let (head, tail) =
        (take(&mut name.chars(), room - room / 2), take(&mut name.chars().rev(), room / 2));
    head.into_iter().chain(['…']).chain(tail.into_iter().rev()).collect()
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
