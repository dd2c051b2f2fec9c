//! The parts of a demangled name.

/// Each character, with how many brackets are open around it. An operator's own don't count.
fn nested(name: &str) -> impl Iterator<Item = (usize, char, usize)> {
    let mut depth = 0usize;
    name.char_indices().map(move |(at, c)| {
        let before = &name[..at];
        let is_operator = matches!(c, '<' | '>')
            && (before.ends_with('-')
                || before.trim_end_matches(['<', '>', '=']).ends_with("operator"));
        depth -= usize::from(matches!(c, '>' | ')' | '}') && !is_operator && depth != 0);
        let own = depth;
        depth += usize::from(matches!(c, '<' | '(' | '{') && !is_operator);
        (at, c, own)
    })
}

/// The name without its template arguments: `std::vector<>::push_back`.
pub fn template(name: &str) -> String {
    // Rust's `<T as Trait>::method` starts with a bracket that holds no arguments.
    let kept = usize::from(name.starts_with('<'));
    let (mut short, mut hiding) = (String::new(), None);
    for (at, c, depth) in nested(name) {
        hiding = hiding.filter(|outer| depth > *outer);
        if hiding.is_none() {
            short.push(c);
            hiding = (c == '<'
                && depth >= kept
                && !name[..at].trim_end_matches('<').ends_with("operator"))
            .then_some(depth);
        }
    }
    short
}

/// The class, type, namespace or module that a function is in.
pub fn class(name: &str) -> Option<&str> {
    let cuts = nested(name)
        .filter(|(at, _, depth)| *depth == 0 && name[*at..].starts_with("::"))
        .map(|(at, ..)| at);
    // A lambda or a closure belongs where the function around it does.
    let end = ["::{lambda", "::{{closure", "::{closure"]
        .iter()
        .filter_map(|mark| name.find(mark))
        .min()
        .unwrap_or(name.len());
    let owner =
        &name[..cuts.filter(|at| *at < end).last().or_else(|| name.find(").").map(|at| at + 1))?];
    Some(
        owner.strip_prefix('<').and_then(|inner| inner.split(" as ").next()).map_or(owner, |own| {
            own.strip_suffix('>').filter(|_| own.len() + 1 == owner.len()).unwrap_or(own)
        }),
    )
}

/// The name without what a compiler adds to it anew in each build.
pub fn stable(name: &str) -> &str {
    let marks =
        [" [clone ", ".isra", ".constprop", ".part.", ".cold", ".llvm.", ".lto_priv", ".__uniq."];
    &name[..marks
        .iter()
        .filter_map(|mark| name.find(mark))
        .filter(|at| *at != 0)
        .min()
        .unwrap_or(name.len())]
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
}
