//! Walking a script in the order in which the shell could run it. Every branch is ranked.

use std::rc::Rc;

use brush_parser::ast::{
    AndOr, AndOrList, Assignment, AssignmentName, AssignmentValue, Command,
    CommandPrefixOrSuffixItem as Item, CompoundCommand, CompoundList, ExtendedTestExpr,
    FunctionBody, IoFileRedirectKind, IoFileRedirectTarget, IoRedirect, Pipeline, RedirectList,
    SeparatorOperator, SimpleCommand,
};
use brush_parser::{ParserOptions, Token, TokenizerOptions};

use crate::limits;
use crate::ranker::Ranker;
use crate::rules::Kind;
use crate::scope::Scope;
use crate::word::{Certainty, Word};

pub fn tokenize(text: &str) -> Option<Vec<Token>> {
    limits::script_fits(text)
        .then(|| brush_parser::uncached_tokenize_str(text, &TokenizerOptions::default()).ok())?
}

impl Ranker<'_> {
    pub fn script(&mut self, text: &str, scope: &mut Scope) {
        let tokens = tokenize(text).filter(|tokens| limits::blocks_fit(tokens));
        match tokens.and_then(|tokens| {
            brush_parser::parse_tokens(&part_subshells(&tokens), &ParserOptions::default()).ok()
        }) {
            Some(program) => self.nested(|ranker| {
                program.complete_commands.iter().for_each(|list| ranker.list(list, scope))
            }),
            None => self.give_up(text, "it is not valid bash, or is too deeply nested to parse"),
        }
    }

    /// Ranks a function's body as it runs with these arguments.
    pub fn call_function(
        &mut self,
        name: &str,
        body: &FunctionBody,
        arguments: &[Word],
        scope: &mut Scope,
    ) {
        let mut inside = scope.clone();
        inside.set_to_any("@", &[arguments, &[Word::inherited("$@")]].concat());
        for (position, argument) in arguments.iter().enumerate() {
            inside.set(&(position + 1).to_string(), argument.clone());
        }
        self.callers.push(name.to_owned());
        self.redirects(body.1.as_ref(), &mut inside);
        self.nested(|ranker| ranker.compound(&body.0, &mut inside));
        self.callers.pop();
        scope.merge(&inside);
    }

    fn list(&mut self, list: &CompoundList, scope: &mut Scope) {
        for item in &list.0 {
            match item.1 {
                SeparatorOperator::Async => self.and_or(&item.0, &mut scope.clone()),
                SeparatorOperator::Sequence => self.and_or(&item.0, scope),
            }
        }
    }

    /// `scope` follows success, so after `cd x &&` the shell is in `x`. What comes after the whole
    /// list has to allow for its having stopped anywhere.
    fn and_or(&mut self, list: &AndOrList, scope: &mut Scope) {
        let folders_before = scope.folders.clone();
        self.pipeline(&list.first, scope);
        let mut anywhere = scope.clone();
        let exists = |folder: &Option<_>| {
            folder.as_deref().is_some_and(|folder| self.setting.files.canonical(folder).is_some())
        };
        if scope.folders != folders_before && !scope.folders.iter().all(exists) {
            anywhere.folders.extend(folders_before);
        }
        for next in &list.additional {
            let (AndOr::And(pipeline) | AndOr::Or(pipeline)) = next;
            if matches!(next, AndOr::Or(_)) || list.first.bang {
                scope.clone_from(&anywhere);
            }
            self.pipeline(pipeline, scope);
            anywhere.merge(scope);
        }
        *scope = anywhere;
    }

    fn pipeline(&mut self, pipeline: &Pipeline, scope: &mut Scope) {
        let mut plain = true;
        for (position, command) in pipeline.seq.iter().enumerate() {
            let mut subshell = (pipeline.seq.len() > 1).then(|| scope.clone());
            self.prints_plainly = false;
            self.any_command(command, subshell.as_mut().unwrap_or(scope));
            // Later stages mostly filter what the first prints.
            plain = if position == 0 { self.prints_plainly } else { plain || self.prints_plainly };
        }
        self.prints_plainly = plain;
    }

    fn any_command(&mut self, command: &Command, scope: &mut Scope) {
        match command {
            Command::Simple(simple) => self.simple(simple, scope),
            Command::Compound(compound, redirects) => {
                self.redirects(redirects.as_ref(), scope);
                self.nested(|ranker| ranker.compound(compound, scope));
            }
            Command::ExtendedTest(test, redirects) => {
                self.redirects(redirects.as_ref(), scope);
                self.test(&test.expr, scope);
            }
            Command::Function(function) => {
                // It may be called in ways that cannot be seen, as by a trap.
                let (name, body) = (&function.fname.value, Rc::new(function.body.clone()));
                self.functions.insert(name.clone(), body.clone());
                self.call_function(name, &body, &[], &mut scope.clone());
            }
        }
    }

    fn compound(&mut self, compound: &CompoundCommand, scope: &mut Scope) {
        match compound {
            CompoundCommand::BraceGroup(group) => self.list(&group.list, scope),
            CompoundCommand::Subshell(subshell) => self.list(&subshell.list, &mut scope.clone()),
            CompoundCommand::Coprocess(coprocess) => {
                self.any_command(&coprocess.body, &mut scope.clone())
            }
            CompoundCommand::Arithmetic(arithmetic) => {
                drop(self.document(&arithmetic.expr.value, scope))
            }
            CompoundCommand::ArithmeticForClause(clause) => {
                for expression in
                    [&clause.initializer, &clause.condition, &clause.updater].into_iter().flatten()
                {
                    self.document(&expression.value, scope);
                }
                self.repeat(&[&clause.body.list], scope);
            }
            CompoundCommand::ForClause(clause) => {
                let values: Vec<_> = match &clause.values {
                    Some(values) => {
                        values.iter().flat_map(|value| self.expand(&value.value, scope)).collect()
                    }
                    None => self.expand("\"$@\"", scope),
                };
                scope.set_to_any(&clause.variable_name, &values);
                self.repeat(&[&clause.body.list], scope);
            }
            CompoundCommand::WhileClause(clause) | CompoundCommand::UntilClause(clause) => {
                self.repeat(&[&clause.0, &clause.1.list], scope)
            }
            CompoundCommand::IfClause(clause) => {
                self.list(&clause.condition, scope);
                self.perhaps(&clause.then, scope);
                for branch in clause.elses.iter().flatten() {
                    branch
                        .condition
                        .iter()
                        .chain([&branch.body])
                        .for_each(|list| self.perhaps(list, scope));
                }
            }
            CompoundCommand::CaseClause(clause) => {
                self.value(&clause.value.value, scope);
                for case in &clause.cases {
                    case.patterns
                        .iter()
                        .for_each(|pattern| drop(self.value(&pattern.value, scope)));
                    case.cmd.iter().for_each(|list| self.perhaps(list, scope));
                }
            }
        }
    }

    fn perhaps(&mut self, list: &CompoundList, scope: &mut Scope) {
        let skipped = scope.clone();
        self.list(list, scope);
        scope.merge(&skipped);
    }

    /// Goes round until another round would know no less.
    fn repeat(&mut self, lists: &[&CompoundList], scope: &mut Scope) {
        for _ in 0..4 {
            let before = scope.clone();
            self.nested(|ranker| lists.iter().for_each(|list| ranker.list(list, scope)));
            scope.merge(&before);
            if *scope == before {
                return;
            }
        }
    }

    fn test(&mut self, test: &ExtendedTestExpr, scope: &mut Scope) {
        match test {
            ExtendedTestExpr::And(left, right) | ExtendedTestExpr::Or(left, right) => {
                [left, right].into_iter().for_each(|side| self.test(side, scope))
            }
            ExtendedTestExpr::Not(inner) | ExtendedTestExpr::Parenthesized(inner) => {
                self.test(inner, scope)
            }
            ExtendedTestExpr::UnaryTest(_, word) => drop(self.value(&word.value, scope)),
            ExtendedTestExpr::BinaryTest(_, left, right) => {
                [left, right].into_iter().for_each(|word| drop(self.value(&word.value, scope)))
            }
        }
    }

    fn simple(&mut self, command: &SimpleCommand, scope: &mut Scope) {
        let (mut words, mut assignments, mut redirects) = (Vec::new(), Vec::new(), Vec::new());
        let name = command.word_or_name.clone().map(Item::Word);
        let declares = command
            .word_or_name
            .as_ref()
            .is_some_and(|name| crate::builtins::declares(&name.value));
        let prefix = command.prefix.iter().flat_map(|prefix| &prefix.0).map(|item| (item, true));
        let rest = name
            .iter()
            .chain(command.suffix.iter().flat_map(|suffix| &suffix.0))
            .map(|item| (item, declares));
        for (item, may_assign) in prefix.chain(rest) {
            match item {
                Item::AssignmentWord(assignment, _) if may_assign => assignments.push(assignment),
                Item::Word(word) | Item::AssignmentWord(_, word) => {
                    words.extend(self.expand(&word.value, scope))
                }
                Item::IoRedirect(redirect) => redirects.push(redirect),
                Item::ProcessSubstitution(_, subshell) => {
                    self.nested(|ranker| ranker.list(&subshell.list, &mut scope.clone()));
                    words.push(Word::later("<(…)", Certainty::Plain));
                }
            }
        }
        let writes_text = words
            .first()
            .is_some_and(|program| ["cat", "echo", "printf"].contains(&&*program.text));
        let input = redirects
            .into_iter()
            .filter_map(|redirect| self.redirect(redirect, writes_text, scope))
            .last();
        // Assignments before a program hold for that program only.
        let mut own =
            (!words.is_empty() && !declares && !assignments.is_empty()).then(|| scope.clone());
        for assignment in assignments {
            self.assignment(assignment, own.as_mut().unwrap_or(scope));
        }
        self.command(words, input, own.as_mut().unwrap_or(scope));
        own.iter().for_each(|own| scope.folders.clone_from(&own.folders));
        own.iter()
            .filter(|_| self.parts.last().is_some_and(|part| part.rule == "builtin"))
            .for_each(|own| scope.merge(own));
    }

    fn assignment(&mut self, assignment: &Assignment, scope: &mut Scope) {
        let (AssignmentName::VariableName(name) | AssignmentName::ArrayElementName(name, _)) =
            &assignment.name;
        let mut values: Vec<_> = match &assignment.value {
            AssignmentValue::Scalar(value) => vec![self.value(&value.value, scope)],
            AssignmentValue::Array(items) => items
                .iter()
                .flat_map(|(index, item)| index.iter().chain([item]))
                .flat_map(|word| self.expand(&word.value, scope))
                .collect(),
        };
        if let AssignmentName::ArrayElementName(_, index) = &assignment.name {
            values.push(self.document(index, scope));
        }
        if assignment.append {
            values.push(scope.variable(name).cloned().unwrap_or_default());
        }
        let certainty = values.iter().map(Word::blurred).max().unwrap_or(Certainty::Plain);
        let value = if values.len() == 1 {
            values.remove(0)
        } else {
            Word::later(format!("${name}"), certainty)
        };
        self.assign(name, value, scope);
    }

    fn redirects(&mut self, redirects: Option<&RedirectList>, scope: &mut Scope) {
        redirects
            .iter()
            .flat_map(|list| &list.0)
            .for_each(|redirect| drop(self.redirect(redirect, false, scope)));
    }

    /// Returns the text that it gives as input, if it does.
    fn redirect(
        &mut self,
        redirect: &IoRedirect,
        writes_text: bool,
        scope: &mut Scope,
    ) -> Option<Word> {
        let (target, writes) = match redirect {
            IoRedirect::HereString(_, word) => return Some(self.value(&word.value, scope)),
            IoRedirect::HereDocument(_, here) if here.requires_expansion => {
                return Some(self.document(&here.doc.value, scope));
            }
            IoRedirect::HereDocument(_, here) => return Some(Word::known(&here.doc.value)),
            IoRedirect::OutputAndError(target, _) => (target, true),
            IoRedirect::File(_, _, IoFileRedirectTarget::Fd(_)) => return None,
            IoRedirect::File(_, _, IoFileRedirectTarget::ProcessSubstitution(_, subshell)) => {
                self.nested(|ranker| ranker.list(&subshell.list, &mut scope.clone()));
                return None;
            }
            // `>&2` names a descriptor, and `>&file` a file.
            IoRedirect::File(_, _, IoFileRedirectTarget::Duplicate(target))
                if target.value.trim_end_matches('-').bytes().all(|byte| byte.is_ascii_digit()) =>
            {
                return None;
            }
            IoRedirect::File(
                _,
                kind,
                IoFileRedirectTarget::Filename(target) | IoFileRedirectTarget::Duplicate(target),
            ) => (
                target,
                !matches!(kind, IoFileRedirectKind::Read | IoFileRedirectKind::DuplicateInput),
            ),
        };
        let target = self.value(&target.value, scope);
        let kind = if writes { self.writing(&target, scope) } else { self.reading(&target, scope) };
        self.edits_files |= writes_text && kind == Kind::Changes;
        if kind != Kind::Reads {
            self.add(&[Word::known(if writes { ">" } else { "<" }), target], kind, "redirect");
        }
        None
    }
}

/// The parser takes any two opening brackets for arithmetic, and bash only `((` that `))` closes.
/// A command between the two keeps `( (x) )` the nested subshell that it is.
fn part_subshells(tokens: &[Token]) -> Vec<Token> {
    let pair = |at: usize, bracket: &str| {
        let [Token::Operator(a, first), Token::Operator(b, second)] = tokens.get(at..at + 2)?
        else {
            return None;
        };
        (a == bracket && b == bracket).then(|| first.end.index == second.start.index)
    };
    let closing = |open: usize| {
        let mut depth = 0;
        (open..tokens.len()).find(|&at| {
            depth += i32::from(tokens[at].to_str() == "(") - i32::from(tokens[at].to_str() == ")");
            depth == 0
        })
    };
    let (mut parted, mut arithmetic_until) = (Vec::new(), 0);
    for (at, token) in tokens.iter().enumerate() {
        parted.push(token.clone());
        let Some(adjacent) = pair(at, "(").filter(|_| at >= arithmetic_until) else { continue };
        match closing(at + 1).filter(|&end| adjacent && pair(end, ")") == Some(true)) {
            Some(end) => arithmetic_until = end,
            None => parted.extend([
                Token::Word(":".into(), token.location().clone()),
                Token::Operator(";".into(), token.location().clone()),
            ]),
        }
    }
    parted
}
