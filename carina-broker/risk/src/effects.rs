//! What a command does through its operands: the commands that it runs, and the paths that it changes.

use crate::arguments::Arguments;
use crate::place::{Place, worst};
use crate::ranker::Ranker;
use crate::rules::{self, Effect, Kind, Rule};
use crate::scope::Scope;
use crate::word::{Certainty, Word};

const LOOPBACK: [&str; 4] = ["localhost", "127.0.0.1", "0.0.0.0", "[::1]"];

impl Ranker<'_> {
    /// Returns what the command itself amounts to. What it runs becomes parts of their own.
    pub fn follow(
        &mut self,
        effect: Effect,
        rule: &Rule,
        arguments: &Arguments,
        input: Option<Word>,
        scope: &mut Scope,
    ) -> Kind {
        let skipped = rule.subcommands() + rule.skip;
        let (operands, rest) = (arguments.operands_from(skipped), arguments.words_from(skipped));
        let each = |rank: &dyn Fn(&Word) -> Kind| worst(operands.iter().map(|word| rank(word)));
        let folder = arguments.values_of(&["-t", "--target-directory"]).next();
        match effect {
            Effect::Runs => {
                let command =
                    rest.iter().skip_while(|word| self.try_assign(word, scope)).cloned().collect();
                self.command(command, input, scope);
                Kind::Reads
            }
            Effect::RunsEach => {
                let item = Word::later("{}", Certainty::Plain);
                let marker = arguments
                    .values_of(&["-I", "--replace"])
                    .next()
                    .map_or("{}", |marker| &marker.text);
                self.run_for_each(rest, marker, &item, scope)
            }
            Effect::RunsTool => self.run_tool(rest, input, scope),
            Effect::RunsInProject => self.run_in_project(rest, input, scope),
            Effect::RunsText => {
                operands
                    .iter()
                    .for_each(|text| self.run_text(std::slice::from_ref(text), &mut scope.clone()));
                Kind::Reads
            }
            Effect::Shell => self.shell(arguments, rest, input, scope),
            Effect::Module => {
                let Some(flag) = arguments.flags_among(&rule.with, false).next() else {
                    return Kind::Unknown;
                };
                let words: Vec<_> =
                    flag.value.iter().chain(&arguments.words[flag.next..]).cloned().collect();
                self.run_in_project(&words, input, scope)
            }
            Effect::Script => self.script_file(rest, scope),
            Effect::PackageScript => operands
                .first()
                .map_or(Kind::Reads, |name| self.package_script(name, &rest[1..], scope)),
            Effect::Tasks => each(&|task| match task.certainty {
                _ if task.known_start().contains('=') => Kind::Reads,
                Certainty::Unknown => Kind::Unknown,
                _ => rules::task(task.text.rsplit('/').next().unwrap_or_default()),
            }),
            Effect::Writes => each(&|path| self.writing(path, scope)),
            Effect::WritesLast => folder
                .or(operands.last().copied())
                .map_or(Kind::Reads, |path| self.writing(path, scope)),
            Effect::WritesOption => {
                let paths = arguments.flags_among(&rule.with, true).map(|flag| flag.value.as_ref());
                worst(
                    paths.map(|path| path.map_or(Kind::Changes, |path| self.writing(path, scope))),
                )
            }
            Effect::Moves => {
                let Some((last, others)) = operands.split_last() else { return Kind::Reads };
                let (target, sources) =
                    folder.map_or((*last, others), |folder| (folder, &operands));
                let stays = self.places(target, scope).iter().all(|place| {
                    matches!(place, Place::Workspace | Place::BuildOutput | Place::Everything)
                });
                let whole = |source: &Word| source.is_known() && !(stays && source.glob);
                worst(
                    sources
                        .iter()
                        .map(|source| self.removing(source, whole(source), scope))
                        .chain([self.writing(target, scope)]),
                )
            }
            Effect::Removes => each(&|path| {
                self.removing(
                    path,
                    arguments.flags.iter().any(|flag| {
                        flag.name.eq_ignore_ascii_case("-r") || flag.name.starts_with("--r")
                    }),
                    scope,
                )
            }),
            Effect::RemovesAll => each(&|path| self.removing(path, true, scope)),
            Effect::Alters => each(&|path| match self.removing(path, true, scope) {
                Kind::Destroys
                    if self
                        .resolve(path, scope)
                        .iter()
                        .flatten()
                        .all(|path| path.starts_with(self.setting.workspace)) =>
                {
                    Kind::Changes
                }
                Kind::Discards => Kind::Changes,
                kind => kind,
            }),
            Effect::Fetches
                if operands.is_empty() || !operands.iter().all(|url| is_loopback(url)) =>
            {
                Kind::Network
            }
            Effect::Fetches => worst(
                arguments.values_of(&["-o", "--output"]).map(|path| self.writing(path, scope)),
            ),
            Effect::Find => self.find(arguments.words, scope),
            Effect::Sed => self.sed(arguments, scope),
            Effect::Awk => crate::scripts::awk(arguments),
            Effect::Dd => each(&|operand| {
                if operand.known_start().starts_with("of=") {
                    self.writing(&operand.after(3), scope)
                } else {
                    Kind::Reads
                }
            }),
        }
    }

    /// Runs `command` with `item` for each `marker` in it, or else after it.
    fn run_for_each(
        &mut self,
        command: &[Word],
        marker: &str,
        item: &Word,
        scope: &mut Scope,
    ) -> Kind {
        let fill = |word: &Word| match word.text.split_once(marker) {
            Some((before, after)) if word.is_known() => {
                let mut filled = Word::known(before);
                [item, &Word::known(after)].into_iter().for_each(|piece| filled.push(piece));
                filled
            }
            _ => word.clone(),
        };
        let mut words: Vec<_> = command.iter().map(fill).collect();
        if !command.is_empty() && words == command {
            words.push(item.clone());
        }
        // What arrives on stdin could name a program, or be one's option.
        let wraps = |word: &Word| {
            rules::program(&word.text).is_some_and(|program| {
                program.rules.iter().any(|rule| rule.then == Some(Effect::Runs))
            })
        };
        self.command(words, None, scope);
        if command.len() == 1 && wraps(&command[0]) { Kind::Unknown } else { Kind::Reads }
    }

    /// As by `uv run` or `python -m`: what is not a known tool is the project's own.
    fn run_in_project(&mut self, words: &[Word], input: Option<Word>, scope: &mut Scope) -> Kind {
        match words.first().and_then(Word::literal) {
            Some(path) if path.contains('/') => return self.script_file(words, scope),
            Some(name) => {
                self.nested(|ranker| ranker.ranked(name, Kind::OwnCode, words, input, scope))
            }
            None => return Kind::Code,
        }
        Kind::Reads
    }

    /// As by `npx`: the project's own copy of a tool, which is fetched if there is none.
    fn run_tool(&mut self, words: &[Word], input: Option<Word>, scope: &mut Scope) -> Kind {
        let Some(package) = words.first().and_then(Word::literal) else { return Kind::Code };
        let name = package
            .rsplit_once('@')
            .map(|(name, _)| name)
            .filter(|name| !name.is_empty())
            .unwrap_or(package);
        let tool = name.rsplit('/').next().unwrap_or(name);
        let mut folders = scope.folders.iter().flatten().flat_map(|folder| folder.ancestors());
        let present = folders.any(|folder| {
            self.setting.files.is_executable(&folder.join("node_modules/.bin").join(tool))
        });
        self.nested(|ranker| ranker.ranked(tool, Kind::OwnCode, words, input, scope));
        if name == package && (present || rules::program(tool).is_some()) {
            Kind::Reads
        } else {
            Kind::Installs
        }
    }

    fn shell(
        &mut self,
        arguments: &Arguments,
        rest: &[Word],
        input: Option<Word>,
        scope: &mut Scope,
    ) -> Kind {
        let (text, parameters) = match (rest.split_first(), &input) {
            (Some((text, parameters)), _) if arguments.has(&["-c"]) => (text, parameters),
            (Some((file, _)), _) if !arguments.has(&["-s"]) && file.text != "-" => {
                return self.script_file(rest, scope);
            }
            (_, Some(text)) => (text, rest),
            (_, None) => return Kind::Code,
        };
        // A new shell gets only the variables that were exported.
        scope.blur_unless(|name| name == "PATH" || self.setting.assignments.contains_key(name));
        for (position, parameter) in parameters.iter().enumerate() {
            scope.set(&position.to_string(), parameter.clone());
        }
        scope.set_to_any("@", &[parameters, &[Word::default()]].concat());
        self.run_text(std::slice::from_ref(text), scope);
        Kind::Reads
    }

    /// `words` start with the file that an interpreter runs.
    fn script_file(&mut self, words: &[Word], scope: &Scope) -> Kind {
        let Some((file, arguments)) = words.split_first().filter(|(file, _)| file.text != "-")
        else {
            return Kind::Code;
        };
        let own = |place: &Place| {
            matches!(place, Place::Workspace | Place::BuildOutput | Place::Everything)
        };
        if !self.places(file, scope).iter().all(own) {
            return Kind::Code;
        }
        // As in `node node_modules/.bin/eslint --fix`.
        let name = file.text.rsplit('/').next().unwrap_or_default();
        if rules::program(name).is_some_and(|program| {
            program.rules.iter().all(|rule| rule.then != Some(Effect::Script))
        }) {
            self.nested(|ranker| {
                ranker.ranked(name, Kind::OwnCode, words, None, &mut scope.clone())
            });
            return Kind::OwnCode;
        }
        self.own_script(file, arguments)
    }

    /// A script of `package.json` is the workspace's own code, and may tidy up after itself. Only
    /// what it does beyond the workspace, or to all of it, raises its rank.
    fn package_script(&mut self, name: &Word, arguments: &[Word], scope: &mut Scope) -> Kind {
        let Some(name) = name.literal() else { return Kind::Unknown };
        let manifest = scope
            .folders
            .iter()
            .flatten()
            .find_map(|folder| self.setting.files.read(&folder.join("package.json")));
        let manifest: serde_json::Value = manifest
            .and_then(|text| serde_json::from_str(text.trim_start_matches('\u{feff}')).ok())
            .unwrap_or_default();
        if manifest["scripts"][name].is_null()
            && rules::program(name).is_some()
            && !matches!(name, "test" | "install" | "env")
        {
            // yarn and pnpm run a tool where there is no script of that name.
            return self.run_tool(&[&[Word::known(name)], arguments].concat(), None, scope);
        }
        if !self.callers.iter().any(|caller| caller == name) {
            let (before, edited) = (self.parts.len(), self.edits_files);
            self.callers.push(name.to_owned());
            for stage in ["pre", "", "post"] {
                manifest["scripts"][format!("{stage}{name}")]
                    .as_str()
                    .inspect(|script| self.script(script, &mut scope.clone()));
            }
            self.callers.pop();
            let inner = self.parts.split_off(before);
            self.parts.extend(inner.into_iter().filter(|part| part.risk >= 4));
            self.edits_files = edited;
        }
        let rewrites = arguments.iter().any(|word| {
            matches!(&*word.text, "--fix" | "--write" | "-u" | "--update" | "--updateSnapshot")
        });
        rules::task(name).max(if rewrites { Kind::Changes } else { Kind::Reads })
    }

    fn find(&mut self, words: &[Word], scope: &mut Scope) -> Kind {
        let is_expression = |word: &Word| word.text.starts_with(['-', '(', '!']);
        let words = &words[1..][words[1..]
            .iter()
            .take_while(|word| matches!(&*word.text, "-H" | "-L" | "-P"))
            .count()..];
        let (starts, expression) =
            words.split_at(words.iter().position(is_expression).unwrap_or(words.len()));
        let here = [Word::known(".")];
        let starts = if starts.is_empty() { &here } else { starts };
        let unselective = [
            "-type",
            "-depth",
            "-mindepth",
            "-maxdepth",
            "-print",
            "-xdev",
            "-delete",
            "-exec",
            "-execdir",
        ];
        let tests = expression.iter().take_while(|word| !word.text.starts_with("-exec"));
        let selects = tests
            .filter(|word| word.text.starts_with('-'))
            .any(|word| !unselective.contains(&&*word.text));
        // What is found stands for all that is below a start, or for some of it.
        let found = |start: &Word| {
            let mut path = start.clone();
            path.push(&if selects { Word::known("/{}") } else { Word::known("/") });
            path.certainty = path.certainty.max(Certainty::Plain);
            path
        };
        let mut kinds = Vec::from_iter(
            words
                .iter()
                .any(|word| word.certainty == Certainty::Unknown && word.known_start().is_empty())
                .then_some(Kind::Unknown),
        );
        for (at, word) in expression.iter().enumerate() {
            let following = &expression[at + 1..];
            match &*word.text {
                "-delete" => kinds
                    .extend(starts.iter().map(|start| self.removing(&found(start), true, scope))),
                "-fprint" | "-fprint0" | "-fprintf" | "-fls" => {
                    kinds.extend(following.first().map(|path| self.writing(path, scope)))
                }
                "-exec" | "-execdir" | "-ok" | "-okdir" => {
                    let command = &following[..following
                        .iter()
                        .position(|word| matches!(&*word.text, ";" | "+"))
                        .unwrap_or(following.len())];
                    kinds.extend(starts.iter().map(|start| {
                        self.run_for_each(command, "{}", &found(start), &mut scope.clone())
                    }));
                    let removes = command.first().is_some_and(|program| program.text == "rm");
                    kinds.extend(
                        starts
                            .iter()
                            .filter(|_| removes)
                            .map(|start| self.removing(&found(start), true, scope)),
                    );
                }
                _ => {}
            }
        }
        worst(kinds)
    }
}

fn is_loopback(url: &Word) -> bool {
    let start = url.known_start();
    let rest = start.strip_prefix("http://").or(start.strip_prefix("https://")).unwrap_or(start);
    let authority = rest.split(['/', '?', '#']).next().unwrap_or_default();
    let port = LOOPBACK.iter().find_map(|host| authority.strip_prefix(host));
    let complete = url.is_known() || rest.len() > authority.len();
    complete
        && port.is_some_and(|port| {
            port.is_empty()
                || port.strip_prefix(':').is_some_and(|digits| digits.parse::<u16>().is_ok())
        })
}
