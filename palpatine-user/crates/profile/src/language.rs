//! The languages whose functions are named by their runtimes, and not by symbols.

/// The language of a script.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Language {
    /// CPython's.
    Python,
    /// Whatever runs on HotSpot, such as Kotlin and Scala too.
    Java,
    /// V8's.
    JavaScript,
    /// CRuby's.
    Ruby,
    /// The Zend engine's.
    Php,
    /// Perl 5.
    Perl,
}

impl Language {
    /// Every language.
    pub const ALL: &[Self] =
        &[Self::Python, Self::Java, Self::JavaScript, Self::Ruby, Self::Php, Self::Perl];

    /// Its name. Recordings and databases store it, so it must never change.
    pub const fn name(self) -> &'static str {
        match self {
            Self::Python => "Python",
            Self::Java => "Java",
            Self::JavaScript => "JavaScript",
            Self::Ruby => "Ruby",
            Self::Php => "PHP",
            Self::Perl => "Perl",
        }
    }

    /// What runs its programs, for use in a sentence.
    pub const fn runtime(self) -> &'static str {
        match self {
            Self::Python => "the Python interpreter",
            Self::Java => "the JVM",
            Self::JavaScript => "Node's runtime",
            Self::Ruby => "the Ruby interpreter",
            Self::Php => "the PHP interpreter",
            Self::Perl => "the Perl interpreter",
        }
    }

    /// The class, module or package in the name of one of its functions.
    pub fn class_in(self, name: &str) -> Option<&str> {
        let (class, _) = match self {
            Self::Php | Self::Perl => name.rsplit_once("::")?,
            // Ruby writes a block as `block (2 levels) in Class#method`.
            Self::Ruby => name.rsplit(" in ").next()?.split_once(['#', '.'])?,
            Self::Python | Self::Java | Self::JavaScript => {
                name.split(".<locals>").next()?.rsplit_once('.')?
            }
        };
        Some(class)
    }

    /// Its value of `profile.frame.type` in OpenTelemetry's conventions.
    pub const fn frame_type(self) -> &'static str {
        match self {
            Self::Python => "cpython",
            Self::Java => "jvm",
            Self::JavaScript => "v8js",
            Self::Ruby => "ruby",
            Self::Php => "php",
            Self::Perl => "perl",
        }
    }

    /// How the name of its runtime's library starts.
    pub(crate) const fn library(self) -> &'static str {
        match self {
            Self::Python => "libpython",
            Self::Java => "libjvm",
            Self::JavaScript => "libnode",
            Self::Ruby => "libruby",
            Self::Php => "libphp",
            Self::Perl => "libperl",
        }
    }

    /// Parts of the paths that its standard library and its packages are installed to.
    pub(crate) const fn package_folders(self) -> &'static [&'static str] {
        match self {
            Self::Python => {
                &["/site-packages/", "/dist-packages/", "/lib/python3", "/lib64/python3"]
            }
            Self::Java => &["/lib/jvm/", "/jre/lib/"],
            Self::JavaScript => &["/node_modules/"],
            Self::Ruby => &["/lib/ruby/", "/gems/"],
            Self::Php => &[],
            Self::Perl => &["/lib/perl5/", "/local/share/perl/"],
        }
    }

    /// The language whose runtime a program or a library of this name holds, such as `php-fpm8.2`
    /// or `libjvm.so`.
    pub fn of_runtime_file(name: &str) -> Option<Self> {
        let name = name.strip_prefix("lib").unwrap_or(name);
        let version_start = name.find(|c: char| c.is_ascii_digit() || c == '.');
        match name[..version_start.unwrap_or(name.len())].trim_end_matches('-') {
            "python" => Some(Self::Python),
            "java" | "jvm" => Some(Self::Java),
            "node" | "nodejs" => Some(Self::JavaScript),
            "ruby" => Some(Self::Ruby),
            "php" | "php-fpm" | "php-cgi" => Some(Self::Php),
            "perl" => Some(Self::Perl),
            _ => None,
        }
        .filter(|_| is_version(&name[version_start.unwrap_or(name.len())..]))
    }
}

/// Whether the end of a file's name is no more than a version, as `3.13t` and `.so.1.0` are.
fn is_version(end: &str) -> bool {
    let is_part = |part: &str| {
        part == "so" || part.is_empty() || part.starts_with(|c: char| c.is_ascii_digit())
    };
    end.split('.').all(is_part)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_language_has_its_own_separator() {
        for (language, name, class) in [
            (Language::Java, "java.util.HashMap$Node.getKey", Some("java.util.HashMap$Node")),
            (Language::Ruby, "block (2 levels) in RDoc::Markup#parse", Some("RDoc::Markup")),
            (Language::Ruby, "File.read", Some("File")),
            (Language::Php, "App\\Cart::{closure}", Some("App\\Cart")),
            (Language::Perl, "Pod::Simple::parse", Some("Pod::Simple")),
            (Language::Python, "Solver.run.<locals>.step", Some("Solver")),
            (Language::JavaScript, "(anonymous)", None),
        ] {
            assert_eq!(language.class_in(name), class);
        }
    }

    #[test]
    fn a_runtime_is_known_by_its_name_with_any_version() {
        for (name, language) in [
            ("libpython3.13t.so.1.0", Some(Language::Python)),
            ("libjvm.so", Some(Language::Java)),
            ("libnode.so.108", Some(Language::JavaScript)),
            ("libruby-3.1.so.3.1.2", Some(Language::Ruby)),
            ("php-fpm8.2", Some(Language::Php)),
            ("perl5.36.0", Some(Language::Perl)),
            ("node_exporter", None),
            ("phpunit", None),
            ("node.js", None),
            ("perl.c", None),
        ] {
            assert_eq!(Language::of_runtime_file(name), language, "{name}");
        }
    }
}
