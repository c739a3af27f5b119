//! The rules in `rules/*.toml`. `rules/README.md` describes their keys.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use serde::Deserialize;

use crate::Risk;
use crate::arguments::Arguments;

const SOURCES: [&str; 7] = [
    include_str!("../rules/shell.toml"),
    include_str!("../rules/files.toml"),
    include_str!("../rules/git.toml"),
    include_str!("../rules/javascript.toml"),
    include_str!("../rules/python.toml"),
    include_str!("../rules/compiled.toml"),
    include_str!("../rules/operations.toml"),
];

/// Each file is parsed when a program is not in those before it.
static FILES: [LazyLock<File>; 7] = {
    fn parse<const N: usize>() -> File {
        toml::from_str(SOURCES[N]).expect("the tests parse every rule")
    }
    [
        LazyLock::new(parse::<0>),
        LazyLock::new(parse::<1>),
        LazyLock::new(parse::<2>),
        LazyLock::new(parse::<3>),
        LazyLock::new(parse::<4>),
        LazyLock::new(parse::<5>),
        LazyLock::new(parse::<6>),
    ]
};

static NAMES: LazyLock<Names> = LazyLock::new(|| {
    toml::from_str(include_str!("../rules/names.toml")).expect("the tests parse every rule")
});

/// What a command does, from the mildest.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Kind {
    Reads,
    Scratch,
    Builds,
    OwnCode,
    Installs,
    Changes,
    #[default]
    Unknown,
    Code,
    Outside,
    Network,
    Deploys,
    Credentials,
    Discards,
    Privileged,
    Destroys,
    System,
}

impl Kind {
    pub fn risk(self) -> Risk {
        self.describe().0
    }

    pub fn reason(self) -> &'static str {
        self.describe().1
    }

    fn describe(self) -> (Risk, &'static str) {
        match self {
            Self::Reads => (0, "only reads"),
            Self::Scratch => (1, "writes only temporary files or build output"),
            Self::Builds => (1, "builds, tests or lints"),
            Self::OwnCode => (1, "runs the workspace's own code"),
            Self::Installs => (2, "installs packages"),
            Self::Changes => (3, "changes files"),
            Self::Unknown => (3, "what it does is not known"),
            Self::Code => (3, "runs code that is not the workspace's"),
            Self::Outside => (4, "changes what undo does not cover"),
            Self::Network => (4, "uses the network"),
            Self::Deploys => (4, "publishes or deploys"),
            Self::Credentials => (4, "handles credentials"),
            Self::Discards => (4, "may discard work that undo cannot bring back"),
            Self::Privileged => (4, "acts on the machine, not the workspace"),
            Self::Destroys => (5, "destroys a whole workspace, home or history"),
            Self::System => (5, "can damage the system"),
        }
    }
}

/// How the rank goes on to depend on the operands. `effects.rs` has each.
#[derive(Clone, Copy, PartialEq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Effect {
    Runs,
    RunsEach,
    RunsTool,
    RunsInProject,
    RunsText,
    Shell,
    Module,
    Script,
    PackageScript,
    Tasks,
    Writes,
    WritesLast,
    WritesOption,
    Moves,
    Removes,
    RemovesAll,
    Alters,
    Fetches,
    Find,
    Sed,
    Awk,
    Dd,
}

/// Words parted by white space. One may start or end with `*`, or do both.
#[derive(Default, Deserialize)]
pub struct Patterns(String);

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct File {
    program: Vec<Program>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Program {
    names: Patterns,
    pub valued: Patterns,
    pub optionally_valued: Patterns,
    pub last_options: Patterns,
    pub folder_options: Patterns,
    pub options_first: bool,
    pub long_options: bool,
    pub plus_options: bool,
    pub rules: Vec<Rule>,
    examples: BTreeMap<String, Risk>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Rule {
    when: Patterns,
    and: Patterns,
    pub with: Patterns,
    also: Patterns,
    any: Patterns,
    bare: bool,
    single: bool,
    pub is: Kind,
    pub then: Option<Effect>,
    pub skip: usize,
    pub git: bool,
    pub plain: bool,
    pub edits: bool,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Names {
    build_output: Patterns,
    harmless_values: Patterns,
    harmless_git_settings: Patterns,
    running_git_settings: Patterns,
    variables: BTreeMap<Kind, Patterns>,
    tasks: BTreeMap<Kind, Patterns>,
}

impl Patterns {
    pub fn contains(&self, word: &str) -> bool {
        self.0.split_whitespace().any(|pattern| {
            let (open_start, open_end) = (pattern.starts_with('*'), pattern.ends_with('*'));
            match (open_start, pattern.trim_matches('*'), open_end) {
                (true, text, true) => word.contains(text),
                (true, text, false) => word.ends_with(text),
                (false, text, true) => word.starts_with(text),
                (false, text, false) => word == text,
            }
        })
    }

    pub fn completes(&self, start: &str) -> bool {
        start.starts_with("--")
            && self.0.split_whitespace().any(|pattern| pattern.starts_with(start))
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}

impl Rule {
    pub fn reading() -> Self {
        Self { is: Kind::Reads, ..Self::default() }
    }

    /// How many operands name the subcommand.
    pub fn subcommands(&self) -> usize {
        [&self.when, &self.and].into_iter().filter(|patterns| !patterns.is_empty()).count()
    }

    /// Whether it is about this subcommand, whatever the options.
    pub fn concerns(&self, arguments: &Arguments) -> bool {
        let operands = arguments.operands_from(0);
        let fits = |patterns: &Patterns, at: usize| {
            patterns.is_empty()
                || operands
                    .get(at)
                    .and_then(|word| word.literal())
                    .is_some_and(|word| patterns.contains(word))
        };
        fits(&self.when, 0) && fits(&self.and, 1)
    }

    pub fn applies(&self, arguments: &Arguments) -> bool {
        let has = |flags: &Patterns| {
            flags.is_empty() || arguments.flags_among(flags, self.warns()).next().is_some()
        };
        let rest = arguments.operands_from(self.subcommands());
        self.concerns(arguments)
            && has(&self.with)
            && has(&self.also)
            && (self.any.is_empty() || rest.iter().any(|word| self.any.contains(&word.text)))
            && (!self.bare || rest.is_empty())
            && (!self.single || rest.len() == 1)
    }

    /// Whether an option makes this rule apply, and the command worse.
    pub fn warns(&self) -> bool {
        !self.with.is_empty() && (self.is.risk() >= 3 || self.then == Some(Effect::WritesOption))
    }
}

/// Also finds `python3.12`, `clang++-17` and `x86_64-linux-gnu-gcc`.
pub fn program(name: &str) -> Option<&'static Program> {
    let unversioned =
        name.trim_end_matches(|c: char| c.is_ascii_digit() || c == '.').trim_end_matches('-');
    let cross = unversioned
        .rsplit_once('-')
        .filter(|(target, _)| target.matches('-').count() >= 2)
        .map(|(_, tool)| tool);
    let names = [name, unversioned].into_iter().chain(cross);
    FILES
        .iter()
        .flat_map(|file| &file.program)
        .find(|program| names.clone().any(|name| program.names.contains(name)))
}

/// What setting this variable amounts to, if anything.
pub fn variable(name: &str, value: Option<&str>) -> Option<Kind> {
    let harmless =
        value.is_some_and(|value| value.trim().is_empty() || NAMES.harmless_values.contains(value));
    NAMES
        .variables
        .iter()
        .rev()
        .find(|(_, names)| names.contains(name))
        .map(|(kind, _)| *kind)
        .filter(|_| !harmless)
}

/// What a make target, a package script or a script file does, going by its name. A word that says
/// it only checks, as in `format:check`, outweighs one that says it changes files.
pub fn task(name: &str) -> Kind {
    let lower = name.to_lowercase();
    let words: Vec<_> = lower.split(|c: char| !c.is_ascii_alphanumeric()).collect();
    let says = |kind: Kind| {
        NAMES
            .tasks
            .get(&kind)
            .is_some_and(|patterns| words.iter().any(|word| patterns.contains(word)))
    };
    let builds_for = |kind: &Kind| {
        *kind == Kind::Deploys
            && says(Kind::Scratch)
            && !words.iter().any(|word| *word != "release" && NAMES.tasks[kind].contains(word))
    };
    let checks = says(Kind::Builds)
        && !words.iter().any(|word| matches!(*word, "fix" | "write" | "update" | "clean"));
    NAMES
        .tasks
        .keys()
        .rev()
        .copied()
        .find(|kind| kind.risk() > 1 && says(*kind) && !checks && !builds_for(kind))
        .unwrap_or(Kind::OwnCode)
}

pub fn is_build_output(folder: &str) -> bool {
    NAMES.build_output.contains(folder)
}

/// For `git -c`. The key is in lower case.
pub fn is_harmless_git_setting(key: &str, value: &str) -> bool {
    NAMES.harmless_git_settings.contains(key)
        || (key.contains("pager") || key.contains("editor"))
            && NAMES.harmless_values.contains(value)
}

/// For a repository's own settings. The key is in lower case, without its section.
pub fn git_setting_runs(key: &str, value: &str) -> bool {
    NAMES.running_git_settings.contains(key)
        && !value.starts_with("git-lfs ")
        && !NAMES.harmless_values.contains(value)
}

/// Each program's names, with the commands that its rules give as examples and their risks.
pub fn examples() -> impl Iterator<Item = (&'static str, &'static BTreeMap<String, Risk>)> {
    FILES
        .iter()
        .flat_map(|file| &file.program)
        .map(|program| (&*program.names.0, &program.examples))
}
