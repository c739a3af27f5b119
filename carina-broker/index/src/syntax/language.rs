//! The languages: a grammar, a query, and the family whose import rules apply.

use std::sync::OnceLock;

use super::query::Query;

/// Languages that can name each other's symbols, and that find them in the same way.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Family {
    Rust,
    Go,
    Python,
    Script,
    Java,
    C,
    CSharp,
    Ruby,
    Php,
    Shell,
}

pub struct Language {
    name: &'static str,
    pub family: Family,
    grammar: fn() -> tree_sitter::Language,
    sources: &'static [&'static str],
    query: OnceLock<Query>,
}

macro_rules! language {
    ($name:literal, $family:ident, $grammar:expr, $($query:literal),+) => {
        Language {
            name: $name,
            family: Family::$family,
            grammar: || $grammar.into(),
            sources: &[$(include_str!(concat!("../../queries/", $query, ".query"))),+],
            query: OnceLock::new(),
        }
    };
}

static LANGUAGES: [Language; 13] = [
    language!("rust", Rust, tree_sitter_rust::LANGUAGE, "rust"),
    language!("go", Go, tree_sitter_go::LANGUAGE, "go"),
    language!("python", Python, tree_sitter_python::LANGUAGE, "python"),
    language!("javascript", Script, tree_sitter_javascript::LANGUAGE, "javascript"),
    language!(
        "typescript",
        Script,
        tree_sitter_typescript::LANGUAGE_TYPESCRIPT,
        "typescript",
        "javascript"
    ),
    language!("tsx", Script, tree_sitter_typescript::LANGUAGE_TSX, "typescript", "javascript"),
    language!("java", Java, tree_sitter_java::LANGUAGE, "java"),
    language!("c", C, tree_sitter_c::LANGUAGE, "c"),
    language!("cpp", C, tree_sitter_cpp::LANGUAGE, "cpp", "c"),
    language!("csharp", CSharp, tree_sitter_c_sharp::LANGUAGE, "csharp"),
    language!("ruby", Ruby, tree_sitter_ruby::LANGUAGE, "ruby"),
    language!("php", Php, tree_sitter_php::LANGUAGE_PHP, "php"),
    language!("shell", Shell, tree_sitter_bash::LANGUAGE, "shell"),
];

impl Language {
    pub fn named(name: &str) -> Option<&'static Self> {
        LANGUAGES.iter().find(|language| language.name == name)
    }

    /// By a file's name, and by its text where that leaves a doubt.
    pub fn of(path: &str, text: &str) -> Option<&'static Self> {
        let starts_cpp = |line: &str| {
            ["class ", "namespace ", "template<", "template <"]
                .iter()
                .any(|word| line.starts_with(word))
        };
        Self::named(match carina_scan::language(path.as_bytes()) {
            "typescript" if path.ends_with('x') => "tsx",
            "c" if path.ends_with(".h") && text.lines().any(starts_cpp) => "cpp",
            "unknown" => interpreted(text)?,
            name => name,
        })
    }

    pub fn name(&self) -> &'static str {
        self.name
    }

    pub(super) fn grammar(&self) -> tree_sitter::Language {
        (self.grammar)()
    }

    pub(super) fn query(&self) -> &Query {
        let parse = || Query::parse(&self.grammar(), self.sources);
        self.query.get_or_init(|| parse().expect("a test parses every query"))
    }
}

/// The language of a script that starts with `#!`.
fn interpreted(text: &str) -> Option<&'static str> {
    let mut words = text.lines().next()?.strip_prefix("#!")?.split(['/', ' ']);
    words.find_map(|word| match word.trim_end_matches(|c: char| c.is_ascii_digit() || c == '.') {
        "sh" | "bash" | "dash" | "zsh" => Some("shell"),
        "python" => Some("python"),
        "node" => Some("javascript"),
        "ruby" => Some("ruby"),
        "php" => Some("php"),
        _ => None,
    })
}

impl Family {
    /// Whether the word stands for the type around it, or for a value of that.
    pub fn is_self(self, word: &str) -> bool {
        match self {
            Self::Rust => matches!(word, "self" | "Self"),
            Self::Python => matches!(word, "self" | "cls" | "Self"),
            Self::Ruby => word == "self",
            Self::Php => matches!(word, "$this" | "self" | "static"),
            Self::Script | Self::Java | Self::C | Self::CSharp => word == "this",
            Self::Go | Self::Shell => false,
        }
    }

    /// Whether a variable is in scope before the statement that introduces it.
    pub fn hoists(self) -> bool {
        matches!(self, Self::Python | Self::Script)
    }

    /// Whether a method can name its type's members without a receiver.
    pub fn has_implicit_self(self) -> bool {
        matches!(self, Self::Java | Self::C | Self::CSharp | Self::Ruby)
    }

    /// Whether several blocks with one name make up one class or namespace.
    pub fn reopens_types(self) -> bool {
        matches!(self, Self::C | Self::CSharp | Self::Ruby)
    }

    /// Whether this generic type from the standard library offers the members of its argument.
    pub fn sees_through(self, name: &str) -> bool {
        match self {
            Self::Rust => matches!(name, "Box" | "Arc" | "Rc" | "Pin" | "Cow" | "MutexGuard"),
            Self::Python => {
                matches!(name, "Optional" | "Type" | "type" | "ClassVar" | "Final" | "Annotated")
            }
            Self::Script => matches!(
                name,
                "Readonly" | "Partial" | "Required" | "NonNullable" | "Omit" | "Pick"
            ),
            Self::C => matches!(name, "unique_ptr" | "shared_ptr"),
            _ => false,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_query_fits_its_grammar() {
        let problem =
            |it: &Language| Some((it.name, Query::parse(&it.grammar(), it.sources).err()?));
        assert_eq!(LANGUAGES.iter().filter_map(problem).collect::<Vec<_>>(), []);
    }
}
