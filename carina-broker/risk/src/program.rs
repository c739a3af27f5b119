//! Ranking one simple command: which program it really is, and what that program's rules say.

use std::path::{Path, PathBuf};

use crate::Remember;
use crate::arguments::Arguments;
use crate::place::{Place, worst};
use crate::ranker::Ranker;
use crate::rules::{self, Kind, Program, Rule};
use crate::scope::Scope;
use crate::word::Word;

const SYSTEM_FOLDERS: [&str; 6] =
    ["/bin", "/sbin", "/usr/bin", "/usr/sbin", "/usr/local/bin", "/usr/local/sbin"];

impl Ranker<'_> {
    /// `input` is the text on its stdin, where the script gives that.
    pub fn command(&mut self, words: Vec<Word>, input: Option<Word>, scope: &mut Scope) {
        let Some(first) = words.first() else { return };
        let Some(name) = first.literal() else {
            return self.give_up(&first.text, "which program runs is only known when it runs");
        };
        self.nested(|ranker| {
            if let Some(body) = ranker.functions.get(name).cloned() {
                match ranker.callers.iter().filter(|caller| *caller == name).count() {
                    0 => ranker.call_function(name, &body, &words[1..], scope),
                    // The well-known fork bomb has a name that no real function would.
                    _ if !name.contains(char::is_alphanumeric) => {
                        ranker.add(&words, Kind::System, "fork bomb").remember = Remember::Never
                    }
                    _ => ranker.give_up(name, "the function calls itself"),
                }
                // The definition may not have been reached, so a program of that name counts too.
                if rules::program(name).is_none() {
                    return;
                }
            }
            if !ranker.builtin(name, &words, scope) {
                let (name, floor) = ranker.identify(name, scope);
                ranker.ranked(&name, floor, &words, input, scope);
            }
        });
    }

    /// Ranks `words` by the rules for `name`, and no lower than `floor`.
    pub fn ranked(
        &mut self,
        name: &str,
        floor: Kind,
        words: &[Word],
        input: Option<Word>,
        scope: &mut Scope,
    ) {
        let Some(program) = rules::program(name) else {
            let kind = if floor == Kind::OwnCode {
                self.own_script(&words[0], &words[1..])
            } else {
                floor.max(Kind::Unknown).max(named_task(&words[1..]))
            };
            let part = self.add(
                words,
                kind,
                if floor == Kind::OwnCode { "workspace program" } else { "unknown program" },
            );
            if kind == Kind::Unknown && words.iter().take(2).all(Word::is_known) {
                part.remember = Remember::Family(
                    words.iter().take(2).map(|word| &*word.text).collect::<Vec<_>>().join(" "),
                );
            }
            return;
        };
        let arguments = Arguments::parse(words, program);
        // Only the builtins that wrap another share their shell with what they run.
        let mut own = (!matches!(name, "command" | "builtin")).then(|| scope.clone());
        let scope = own.as_mut().unwrap_or(scope);
        for folder in arguments
            .flags_among(&program.folder_options, false)
            .filter_map(|flag| flag.value.as_ref())
        {
            self.change_folder("cd", Some(folder), scope);
        }
        let unlisted = Rule::default();
        let rule = find_rule(program, &arguments).unwrap_or(&unlisted);
        let subcommands =
            arguments.operands_from(0).into_iter().take(rule.subcommands()).map(|word| &*word.text);
        let family = [name].into_iter().chain(subcommands).collect::<Vec<_>>().join(" ");

        let could_be_worse = arguments.uncertain
            && program.rules.iter().any(|other| other.warns() && other.concerns(&arguments));
        let secrets = arguments.operands_from(0).into_iter().map(|word| self.reading(word, scope));
        let mut kind = worst(
            [rule.is, floor]
                .into_iter()
                .chain(could_be_worse.then_some(Kind::Unknown))
                .chain(secrets),
        );
        if name == "git" {
            kind = kind.max(self.git_settings(&arguments, rule.is, scope));
        }
        let before = self.parts.len();
        kind = kind.max(
            rule.then
                .map_or(Kind::Reads, |effect| self.follow(effect, rule, &arguments, input, scope)),
        );
        self.edits_files |= rule.edits && kind == Kind::Changes;
        self.prints_plainly = rule.plain || (self.parts.len() > before && self.prints_plainly);

        let part = self.add(words, kind, &family);
        part.writes_git = rule.git;
        if matches!(kind, Kind::Installs | Kind::Changes) {
            part.remember = Remember::Family(if rule.git { "git".to_owned() } else { family });
        }
    }

    /// A script of the workspace, by its name and by a task that it is given.
    pub fn own_script(&self, script: &Word, arguments: &[Word]) -> Kind {
        let name = script.text.rsplit('/').next().unwrap_or_default();
        rules::task(name).max(named_task(arguments))
    }

    /// The name whose rules apply, and the least that running a program from there amounts to.
    fn identify(&self, given: &str, scope: &Scope) -> (String, Kind) {
        let base_name = given.rsplit('/').next().unwrap_or(given);
        let paths = if given.contains('/') {
            self.resolve(&Word::known(given), scope)
        } else {
            self.search_path(given, scope)
        };
        let floor = worst(paths.iter().map(|path| match self.place(path.as_deref()) {
            Place::Workspace | Place::BuildOutput => Kind::OwnCode,
            _ if path.as_deref().is_some_and(|path| self.is_installed(path)) => Kind::Reads,
            _ => Kind::Code,
        }));
        // A link that a session can make says nothing of what it leads to.
        let targets = paths
            .iter()
            .flatten()
            .filter(|_| floor != Kind::Reads)
            .filter_map(|path| self.setting.files.canonical(path));
        let mut outside = targets
            .filter(|target| !target.starts_with(self.setting.workspace))
            .map(|target| target.file_name().unwrap_or_default().to_string_lossy().into_owned());
        match outside.next() {
            Some(target) if rules::program(&target).is_some() => (target, floor),
            Some(_) => (base_name.to_owned(), Kind::Code),
            None => (base_name.to_owned(), floor),
        }
    }

    fn search_path(&self, name: &str, scope: &Scope) -> Vec<Option<PathBuf>> {
        let path = self.lookup("PATH", "$PATH", scope);
        if scope.variable("PATH").is_some() && !path.is_known() {
            return vec![None];
        }
        // Installed folders cannot change the rank, so only the others need be looked into.
        let folders = path
            .known_start()
            .split(':')
            .filter(|folder| !self.is_installed(&Path::new(folder).join(name)));
        let candidates = folders.flat_map(|folder| {
            self.resolve(&Word::known(Path::new(folder).join(name).to_string_lossy()), scope)
        });
        candidates
            .filter(|path| {
                path.as_deref().is_none_or(|path| self.setting.files.is_executable(path))
            })
            .collect()
    }

    /// Whether it lies in a folder of the system, or of the operator's PATH, that no session writes.
    fn is_installed(&self, program: &Path) -> bool {
        let path =
            self.setting.environment.get("PATH").into_iter().flat_map(|path| path.split(':'));
        let mut folders =
            path.chain(SYSTEM_FOLDERS).map(Path::new).filter(|folder| folder.is_absolute());
        !program.starts_with(self.setting.workspace)
            && folders.any(|folder| program.parent() == Some(folder))
    }
}

/// What the first words say, where they read like subcommands: `db:wipe`, `migrate reset`.
fn named_task(arguments: &[Word]) -> Kind {
    let is_name =
        |word: &&Word| word.text.chars().all(|c| c.is_ascii_lowercase() || "_:".contains(c));
    let words: Vec<_> =
        arguments.iter().take(2).take_while(is_name).map(|word| &*word.text).collect();
    rules::task(&words.join(" "))
}

fn find_rule<'p>(program: &'p Program, arguments: &Arguments) -> Option<&'p Rule> {
    static ASKS_ONLY: std::sync::LazyLock<Rule> = std::sync::LazyLock::new(Rule::reading);
    match arguments.words {
        [_, only] if matches!(only.literal(), Some("--version" | "--help")) => Some(&ASKS_ONLY),
        _ => program.rules.iter().find(|rule| rule.applies(arguments)),
    }
}
