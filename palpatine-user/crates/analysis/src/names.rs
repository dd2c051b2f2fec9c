//! The parts of demangled names, and of libraries' file names.

/// How GCC and Rust's two manglings start the name of a lambda or a closure.
const CLOSURE_MARKS: [&str; 3] = ["::{lambda", "::{{closure", "::{closure"];
/// How the suffixes start that GCC and LLVM give to a function's clones and parts.
const CLONE_MARKS: [&str; 8] =
    [" [clone ", ".isra", ".constprop", ".part.", ".cold", ".llvm.", ".lto_priv", ".__uniq."];
/// A part of a library's name is taken for a hash if it has this many hexadecimal digits.
const MIN_HASH_DIGITS: usize = 8;

/// A character of a name.
struct Nested {
    /// Its byte offset.
    at: usize,
    character: char,
    /// How many brackets are open around it. A bracket isn't inside itself.
    depth: usize,
}

/// Each character with its depth. The `<` and `>` of `operator<<` or `->` are no brackets.
fn nested(name: &str) -> impl Iterator<Item = Nested> {
    let mut open = 0usize;
    name.char_indices().map(move |(at, character)| {
        let is_operator = || {
            let before = &name[..at];
            before.ends_with('-') || before.trim_end_matches(['<', '>', '=']).ends_with("operator")
        };
        let mut depth = open;
        match character {
            '<' | '>' if is_operator() => {}
            '<' | '(' | '{' => open += 1,
            '>' | ')' | '}' => {
                open = open.saturating_sub(1);
                depth = open;
            }
            _ => {}
        }
        Nested { at, character, depth }
    })
}

/// The name without its template arguments, as in `std::vector<>::push_back`.
pub fn template(name: &str) -> String {
    // Rust's `<T as Trait>::method` starts with a bracket that holds no arguments.
    let kept_depth = usize::from(name.starts_with('<'));
    let mut generic = String::new();
    // The depth of the bracket whose arguments are being left out.
    let mut hiding_inside = None;
    for Nested { at, character, depth } in nested(name) {
        if hiding_inside.is_some_and(|bracket| depth > bracket) {
            continue;
        }
        generic.push(character);
        let opens_arguments = character == '<'
            && depth >= kept_depth
            && !name[..at].trim_end_matches('<').ends_with("operator");
        hiding_inside = opens_arguments.then_some(depth);
    }
    generic
}

/// The class, type, namespace or module that a function is in.
pub fn class(name: &str) -> Option<&str> {
    // A lambda or a closure belongs where the function around it does.
    let closure = CLOSURE_MARKS.iter().filter_map(|mark| name.find(mark)).min();
    let last_separator = nested(name)
        .take_while(|c| c.at < closure.unwrap_or(name.len()))
        .filter(|c| c.depth == 0 && name[c.at..].starts_with("::"))
        .last();
    let end = match last_separator {
        Some(separator) => separator.at,
        // Go writes a method as `main.(*Server).serve`.
        None => name.find(").")? + 1,
    };
    let scope = &name[..end];

    // Rust writes the type of a method as `<Type>` or `<Type as Trait>`.
    let Some(inside) = scope.strip_prefix('<') else { return Some(scope) };
    Some(match inside.split_once(" as ") {
        Some((implementor, _)) => implementor,
        None => inside.strip_suffix('>').unwrap_or(inside),
    })
}

/// A function's name without the suffixes that a compiler adds anew in each build.
pub fn stable(name: &str) -> &str {
    let suffixes = CLONE_MARKS.iter().filter_map(|mark| name.find(mark));
    let end = suffixes.filter(|at| *at != 0).min().unwrap_or(name.len());
    &name[..end]
}

/// A shared library's file name without its version or hash, which change with a rebuild.
pub(crate) fn stable_library(name: &str) -> &str {
    let Some((stem, _)) = name.split_once(".so") else { return name };
    let Some((base, suffix)) = stem.rsplit_once('-') else { return stem };
    let is_version = suffix.starts_with(|c: char| c.is_ascii_digit());
    let is_hash = suffix.len() >= MIN_HASH_DIGITS && suffix.bytes().all(|b| b.is_ascii_hexdigit());
    if is_version || is_hash { base } else { stem }
}

/// Whether a name starts with one of `prefixes`.
pub(crate) fn starts_with_any(name: &str, prefixes: &[&str]) -> bool {
    prefixes.iter().any(|prefix| name.starts_with(prefix))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_split_at_their_own_level() {
        for (name, owner, generic) in [
            (
                "mesh::Grid<std::pair<int, a::b> >::at<3>",
                Some("mesh::Grid<std::pair<int, a::b> >"),
                "mesh::Grid<>::at<>",
            ),
            ("Vec<int>::operator<<", Some("Vec<int>"), "Vec<>::operator<<"),
            ("A::operator-><int>", Some("A"), "A::operator-><>"),
            (
                "A::run::{lambda(B::C)#1}::operator()",
                Some("A"),
                "A::run::{lambda(B::C)#1}::operator()",
            ),
            (
                "<app::List<T> as core::ops::Drop>::drop",
                Some("app::List<T>"),
                "<app::List<> as core::ops::Drop>::drop",
            ),
            ("main.(*Server).serve", Some("main.(*Server)"), "main.(*Server).serve"),
            ("sum<std::size_t>", None, "sum<>"),
        ] {
            assert_eq!((class(name), template(name).as_str()), (owner, generic));
        }
        assert_eq!(
            ["relax.isra.0", "A::f [clone .cold]", "main.partition"].map(stable),
            ["relax", "A::f", "main.partition"]
        );
    }

    #[test]
    fn a_library_loses_its_version_and_hash() {
        assert_eq!(
            ["libc-2.31.so", "libstd-deadbeef01.so", "libopen-pal.so.40", "app-2"]
                .map(stable_library),
            ["libc", "libstd", "libopen-pal", "app-2"]
        );
    }
}
