//! From a word as it is written to the words that a program receives. Commands that the shell would
//! run on the way are ranked.

use brush_parser::ParserOptions;
use brush_parser::word::{
    self as parser, BraceExpressionMember, BraceExpressionOrText, Parameter, ParameterExpr,
    SpecialParameter, TildeExpr, WordPiece, WordPieceWithSource,
};

use crate::limits::{self, MAX_BRACE_WORDS};
use crate::ranker::Ranker;
use crate::scope::Scope;
use crate::word::{Certainty, Word};

#[derive(Clone, Copy, PartialEq)]
enum Quoting {
    /// Values are split into words, and wildcards count.
    Bare,
    Quoted,
}

impl Ranker<'_> {
    pub fn expand(&mut self, written: &str, scope: &mut Scope) -> Vec<Word> {
        let Some(alternatives) = braces(written) else {
            self.value(written, scope);
            return vec![Word::later(written, Certainty::Unknown)];
        };
        alternatives
            .iter()
            .flat_map(|written| self.parsed(written, parser::parse, Quoting::Bare, scope))
            .collect()
    }

    /// For where the shell does not split: an assignment, or the target of a redirect.
    pub fn value(&mut self, written: &str, scope: &mut Scope) -> Word {
        self.parsed(written, parser::parse, Quoting::Quoted, scope).pop().unwrap_or_default()
    }

    /// For where quotes are plain characters: a here-document, or arithmetic.
    pub fn document(&mut self, written: &str, scope: &mut Scope) -> Word {
        // Line by line where possible, since the limit on brackets is for one word.
        let whole = limits::word_fits(written) || written.contains("$(") || written.contains('`');
        let mut text = Word::default();
        for piece in if whole { vec![written] } else { written.split_inclusive('\n').collect() } {
            self.parsed(piece, parser::parse_heredoc, Quoting::Quoted, scope)
                .iter()
                .for_each(|word| text.push(word));
        }
        text
    }

    fn parsed<E>(
        &mut self,
        written: &str,
        parse: fn(&str, &ParserOptions) -> Result<Vec<WordPieceWithSource>, E>,
        quoting: Quoting,
        scope: &mut Scope,
    ) -> Vec<Word> {
        let Some(pieces) = limits::word_fits(written)
            .then(|| parse(written, &ParserOptions::default()).ok())
            .flatten()
        else {
            self.give_up(written, "a word could not be parsed");
            return vec![Word::later(written, Certainty::Unknown)];
        };
        let mut words = vec![None];
        self.pieces(written, &pieces, quoting, &mut words, scope);
        let words: Vec<Word> = words.into_iter().flatten().collect();
        // Arithmetic on such text runs the command in the subscript.
        if words
            .iter()
            .any(|word| word.is_known() && (word.text.contains("[$(") || word.text.contains("[`")))
        {
            self.give_up(written, "a subscript in it could run a command");
        }
        words
    }

    /// The last of `words` is the one being built, and `None` until something is in it.
    fn pieces(
        &mut self,
        written: &str,
        pieces: &[WordPieceWithSource],
        quoting: Quoting,
        words: &mut Vec<Option<Word>>,
        scope: &mut Scope,
    ) {
        let append = |words: &mut Vec<Option<Word>>, part: &Word| {
            words.last_mut().expect("never empty").get_or_insert_default().push(part)
        };
        let bare = |text: &str| {
            let mut word = Word::known(text);
            word.glob = quoting == Quoting::Bare
                && (text.contains(['*', '?', '(']) || (text.contains('[') && text.contains(']')));
            word
        };
        for WordPieceWithSource { piece, start_index, end_index } in pieces {
            let source = written.get(*start_index..*end_index).unwrap_or(written);
            let part = match piece {
                WordPiece::Text(text) => bare(text),
                WordPiece::SingleQuotedText(text) => Word::known(text),
                WordPiece::AnsiCQuotedText(text) => {
                    match text.replace("\\n", "\n").replace("\\t", "\t") {
                        plain if !plain.contains('\\') => Word::known(plain),
                        _ => Word::later(source, Certainty::Unknown),
                    }
                }
                WordPiece::EscapeSequence(text) => Word::known(
                    text.strip_prefix('\\').filter(|rest| *rest != "\n").unwrap_or_default(),
                ),
                WordPiece::DoubleQuotedSequence(inner)
                | WordPiece::GettextDoubleQuotedSequence(inner) => {
                    self.pieces(written, inner, Quoting::Quoted, words, scope);
                    Word::default()
                }
                WordPiece::TildeExpansion(TildeExpr::Home) => self.lookup("HOME", source, scope),
                WordPiece::TildeExpansion(TildeExpr::UserHome(user)) => {
                    Word::known(format!("/home/{user}"))
                }
                WordPiece::TildeExpansion(TildeExpr::WorkingDir) => {
                    self.lookup("PWD", source, scope)
                }
                WordPiece::TildeExpansion(_) => Word::later(source, Certainty::Plain),
                WordPiece::ArithmeticExpression(expression) => {
                    self.nested(|ranker| drop(ranker.document(&expression.value, scope)));
                    Word::later(source, Certainty::Plain)
                }
                WordPiece::CommandSubstitution(script)
                | WordPiece::BackquotedCommandSubstitution(script) => {
                    self.substitution(script, source, scope)
                }
                WordPiece::ParameterExpansion(expansion) => {
                    let value = self.parameter(expansion, source, scope);
                    if quoting == Quoting::Bare && value.is_known() {
                        for (position, field) in value.text.split([' ', '\t', '\n']).enumerate() {
                            words.extend((position > 0).then_some(None));
                            Some(field)
                                .filter(|field| !field.is_empty())
                                .inspect(|field| append(words, &bare(field)));
                        }
                        continue;
                    }
                    value
                }
            };
            append(words, &part);
        }
    }

    fn substitution(&mut self, script: &str, source: &str, scope: &Scope) -> Word {
        self.prints_plainly = false;
        self.script(script, &mut scope.clone());
        let words: Vec<_> = script.split_whitespace().collect();
        match words[..] {
            ["pwd"] | ["pwd", "-P" | "-L"] => self.lookup("PWD", source, scope),
            ["git", "rev-parse", "--show-toplevel"] => {
                Word::known(self.setting.workspace.to_string_lossy())
            }
            ["mktemp"] | ["mktemp", "-d"] => {
                let mut path = Word::known("/tmp/");
                path.push(&Word::later(source, Certainty::Plain));
                path
            }
            _ => Word::later(
                source,
                if self.prints_plainly && !script.contains([';', '\n']) {
                    Certainty::Plain
                } else {
                    Certainty::Unknown
                },
            ),
        }
    }

    fn parameter(&mut self, expansion: &ParameterExpr, source: &str, scope: &mut Scope) -> Word {
        use ParameterExpr::*;
        let braced = source.strip_prefix("${").and_then(|rest| rest.strip_suffix('}'));
        if let Some(inside) = braced.filter(|inside| inside.contains(['$', '`'])) {
            self.nested(|ranker| drop(ranker.document(inside, scope)));
        }
        let current = |parameter: &self::Parameter| self.lookup(&name_of(parameter), source, scope);
        let certainty = match expansion {
            Parameter { parameter, indirect: false }
            | IndicateErrorIfNullOrUnset { parameter, indirect: false, .. } => {
                return current(parameter);
            }
            UseDefaultValues { parameter, indirect: false, default_value: other, .. }
            | UseAlternativeValue {
                parameter, indirect: false, alternative_value: other, ..
            }
            | AssignDefaultValues { parameter, indirect: false, default_value: other, .. } => {
                let held = current(parameter);
                let other = other.as_deref().unwrap_or_default().trim_matches(['"', '\'']);
                let mut value =
                    Word::later(source, held.blurred().max(Word::known(other).blurred()));
                if other.contains(['`', '(', '\\'])
                    || (other.contains('$') && scope.sets_any_of(other))
                {
                    value.certainty = Certainty::Unknown;
                }
                if held.if_unset.is_empty() && !matches!(expansion, UseAlternativeValue { .. }) {
                    value.if_unset = other.to_owned();
                }
                if matches!(expansion, AssignDefaultValues { .. }) {
                    self.assign(&name_of(parameter), value.clone(), scope);
                }
                return value;
            }
            ParameterLength { .. } => Certainty::Plain,
            // Part of a plain value is plain. Part of one that the caller wrote could be anything.
            RemoveSmallestSuffixPattern { parameter, indirect: false, .. }
            | RemoveLargestSuffixPattern { parameter, indirect: false, .. }
            | RemoveSmallestPrefixPattern { parameter, indirect: false, .. }
            | RemoveLargestPrefixPattern { parameter, indirect: false, .. }
                if current(parameter).certainty == Certainty::Plain =>
            {
                Certainty::Plain
            }
            Transform { .. } => {
                self.give_up(source, "the transformation could run a command");
                Certainty::Unknown
            }
            _ => Certainty::Unknown,
        };
        Word::later(source, certainty)
    }

    /// The sandbox passes only some of the operator's variables, so few are known for certain.
    pub fn lookup(&self, name: &str, source: &str, scope: &Scope) -> Word {
        let positional = name.bytes().all(|byte| byte.is_ascii_digit());
        let set = scope.variable(name).or_else(|| scope.variable("@").filter(|_| positional));
        let inherited = match (name, &Vec::from_iter(&scope.folders)[..]) {
            ("HOME" | "PATH", _) => self.setting.environment.get(name).cloned(),
            ("TMPDIR", _) => Some("/tmp".to_owned()),
            ("PWD", [Some(only)]) => Some(only.to_string_lossy().into_owned()),
            ("PWD" | "OLDPWD" | "RANDOM" | "", _) => return Word::later(source, Certainty::Plain),
            (
                "_"
                | "BASH_REMATCH"
                | "BASH_COMMAND"
                | "BASH_EXECUTION_STRING"
                | "REPLY"
                | "OPTARG"
                | "MAPFILE",
                _,
            ) => {
                return Word::later(source, Certainty::Unknown);
            }
            _ => None,
        };
        set.cloned()
            .unwrap_or_else(|| inherited.map_or_else(|| Word::inherited(source), Word::known))
    }
}

/// Empty for the special parameters that hold a number.
fn name_of(parameter: &Parameter) -> String {
    match parameter {
        Parameter::Named(name)
        | Parameter::NamedWithIndex { name, .. }
        | Parameter::NamedWithAllIndices { name, .. } => name.clone(),
        Parameter::Positional(position) => position.to_string(),
        Parameter::Special(SpecialParameter::AllPositionalParameters { .. }) => "@".to_owned(),
        Parameter::Special(SpecialParameter::ShellName) => "0".to_owned(),
        Parameter::Special(_) => String::new(),
    }
}

/// `a{b,c}` as `ab` and `ac`. `None` if there are too many.
fn braces(written: &str) -> Option<Vec<String>> {
    let quoted = written.starts_with(['\'', '"'])
        && written[1..].find(&written[..1]) == Some(written.len() - 2);
    if quoted || !written.contains('{') || !(written.contains(',') || written.contains("..")) {
        return Some(vec![written.to_owned()]);
    }
    match limits::braces_fit(written)
        .then(|| parser::parse_brace_expansions(written, &ParserOptions::default()))?
        .ok()?
    {
        Some(parts) => product(&parts),
        None => Some(vec![written.to_owned()]),
    }
}

fn product(parts: &[BraceExpressionOrText]) -> Option<Vec<String>> {
    parts.iter().try_fold(vec![String::new()], |starts, part| {
        let endings = match part {
            BraceExpressionOrText::Text(text) => vec![text.clone()],
            BraceExpressionOrText::Expr(members) => {
                members.iter().map(choices).collect::<Option<Vec<_>>>()?.concat()
            }
        };
        let words = starts
            .iter()
            .flat_map(|start| endings.iter().map(move |ending| format!("{start}{ending}")));
        (starts.len() * endings.len() <= MAX_BRACE_WORDS).then(|| words.collect())
    })
}

fn choices(member: &BraceExpressionMember) -> Option<Vec<String>> {
    match member {
        // Which numbers lie between the two ends changes no rank.
        BraceExpressionMember::NumberSequence { start, end, .. } => {
            Some(vec![start.to_string(), end.to_string()])
        }
        BraceExpressionMember::CharSequence { start, end, .. } => {
            Some((*start.min(end)..=*start.max(end)).map(String::from).collect())
        }
        BraceExpressionMember::Child(parts) => product(parts),
    }
}
