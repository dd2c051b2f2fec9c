//! Where the scripts of each language come from.

use palpatine_profile::origin::is_installed;
use palpatine_profile::{Binary, Language};

use crate::names::starts_with_any;

/// How the paths of the JDK's classes start, and those of other languages' standard libraries.
const JAVA_STANDARD: &[&str] =
    &["java/", "javax/", "jdk/", "sun/", "com/sun/", "kotlin/", "scala/", "clojure/"];
/// How the paths of the classes of widely used libraries start. A class doesn't tell which archive it
/// has come from.
const JAVA_LIBRARIES: &[&str] = &[
    "org/apache/",
    "org/springframework/",
    "org/hibernate/",
    "org/eclipse/",
    "org/slf4j/",
    "ch/qos/logback/",
    "com/google/",
    "com/fasterxml/",
    "io/netty/",
    "io/grpc/",
    "jakarta/",
];
/// What comes before a package's folder, in each package manager's layout.
const PACKAGE_ROOTS: [&str; 4] = ["-packages/", "/node_modules/", "/gems/", "/vendor/"];

/// Whether a script belongs to its language or to a package.
pub(super) fn is_foreign(script: &Binary) -> bool {
    let is_java = script.language() == Some(Language::Java);
    is_installed(&script.path)
        || package(script).is_some()
        || is_java && starts_with_any(&script.path, JAVA_STANDARD)
}

/// Whether it stands for a runtime's built-in functions and stubs, or for generated classes.
pub(crate) fn is_built_in(binary: &Binary) -> bool {
    binary.language().is_some() && binary.path.starts_with('[')
}

/// The package that a script or a library was installed with.
pub(super) fn package(binary: &Binary) -> Option<String> {
    let path = binary.path.as_str();
    let language = binary.language();
    if language == Some(Language::Java) {
        let start = JAVA_LIBRARIES.iter().find(|start| path.starts_with(**start))?;
        return Some(start.trim_end_matches('/').replace('/', "."));
    }
    // Only for Composer is `vendor` sure to hold packages.
    let roots =
        PACKAGE_ROOTS.iter().filter(|root| **root != "/vendor/" || language == Some(Language::Php));
    let (root, inside) =
        roots.filter_map(|root| Some((*root, path.rsplit_once(root)?.1))).next()?;
    let mut folders = inside.split('/');
    let first = folders.next().filter(|name| !name.is_empty())?;
    Some(match root {
        "-packages/" => first.split('.').next()?.into(),
        "/gems/" => first.rsplit_once('-').map_or(first, |(name, _version)| name).into(),
        _ if first.starts_with('@') || root == "/vendor/" => format!("{first}/{}", folders.next()?),
        _ => first.into(),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn packages_are_known_by_their_managers_folders() {
        for (path, language, name) in [
            ("/v/lib/python3.12/site-packages/numpy/core/x.py", Language::Python, Some("numpy")),
            ("/app/node_modules/@babel/core/lib/a.js", Language::JavaScript, Some("@babel/core")),
            ("/var/lib/gems/3.1.0/gems/rack-test-2.1/lib/a.rb", Language::Ruby, Some("rack-test")),
            ("/srv/vendor/twig/twig/src/Lexer.php", Language::Php, Some("twig/twig")),
            ("io/netty/channel/Channel.java", Language::Java, Some("io.netty")),
            ("/srv/vendor/report.pl", Language::Perl, None),
            ("com/example/Main.java", Language::Java, None),
        ] {
            let script = Binary::script(path, language);
            assert_eq!((package(&script).as_deref(), is_foreign(&script)), (name, name.is_some()));
        }
    }
}
