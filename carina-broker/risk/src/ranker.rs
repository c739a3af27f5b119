//! The state of one assessment: the parts found so far, and how much work is left to spend.

use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;

use brush_parser::ast::FunctionBody;

use crate::limits::{MAX_DEPTH, MAX_STEPS};
use crate::rules::Kind;
use crate::scope::Scope;
use crate::word::Word;
use crate::{Assessment, Part, Remember, Setting};

pub struct Ranker<'a> {
    pub setting: &'a Setting<'a>,
    pub parts: Vec<Part>,
    pub functions: BTreeMap<String, Rc<FunctionBody>>,
    /// The functions and package scripts that are being ranked, outermost first.
    pub callers: Vec<String>,
    /// Whether the latest program prints names or numbers, rather than what its caller chose.
    pub prints_plainly: bool,
    /// Whether the command writes a file that `patch` would write better.
    pub edits_files: bool,
    depth: usize,
    steps: usize,
}

impl<'a> Ranker<'a> {
    pub fn new(setting: &'a Setting) -> (Self, Scope) {
        let mut ranker = Self {
            setting,
            parts: Vec::new(),
            functions: BTreeMap::new(),
            callers: Vec::new(),
            prints_plainly: false,
            edits_files: false,
            depth: 0,
            steps: 0,
        };
        let mut scope = Scope::new(setting.cwd.to_owned());
        for (name, value) in setting.assignments {
            ranker.assign(name, Word::known(value), &mut scope);
        }
        (ranker, scope)
    }

    pub fn finish(mut self) -> Assessment {
        // A loop's body is ranked more than once.
        let mut seen = BTreeSet::new();
        self.parts.retain(|part| seen.insert((part.words.clone(), part.risk, part.understood)));
        let hint = "to change a file, use `edit` or `patch`, which need no approval";
        Assessment { parts: self.parts, hint: self.edits_files.then(|| hint.to_owned()) }
    }

    /// Adds a part whose approval holds for the same words only.
    pub fn add(&mut self, words: &[Word], kind: Kind, rule: &str) -> &mut Part {
        let known = words.iter().all(Word::is_known);
        self.parts.push(Part {
            words: words.iter().map(|word| word.text.clone()).collect(),
            understood: words.iter().all(|word| word.certainty != crate::word::Certainty::Unknown)
                && kind != Kind::Code,
            risk: kind.risk(),
            rule: rule.to_owned(),
            reason: kind.reason().to_owned(),
            writes_git: false,
            remember: if known { Remember::Exactly } else { Remember::Never },
        });
        self.parts.last_mut().expect("just pushed")
    }

    /// Adds a part that cannot be understood, and so is neither ranked low nor remembered.
    pub fn give_up(&mut self, text: &str, why: &str) {
        let part = self.add(&[Word::known(text)], Kind::Unknown, "not understood");
        (part.understood, part.reason, part.remember) = (false, why.to_owned(), Remember::Never);
    }

    /// Runs `work` one level deeper, unless the command has used up what it may cost.
    pub fn nested(&mut self, work: impl FnOnce(&mut Self)) {
        self.steps += 1;
        if self.depth >= MAX_DEPTH || self.steps > MAX_STEPS {
            if self.parts.last().is_none_or(|part| part.understood) {
                self.give_up("the command", "it is too long or too deeply nested to follow");
            }
            return;
        }
        self.depth += 1;
        work(self);
        self.depth -= 1;
    }
}
