//! sed and awk, whose scripts can write files and run commands.

use std::sync::LazyLock;

use regex::Regex;

use crate::arguments::Arguments;
use crate::place::worst;
use crate::ranker::Ranker;
use crate::rules::Kind;
use crate::scope::Scope;
use crate::word::Certainty;

/// Scripts made only of commands that print. `w`, `W` and `e` are not among them.
static PRINTS_ONLY: LazyLock<Regex> = LazyLock::new(|| {
    let substitutions = ["/", r"\|", "#", ",", ":", "@", "!", "%", "~"]
        .map(|end| format!(r"[sy]{end}(?:(?:[^{end}\\]|\\.)*{end}){{2}}[gpiImM0-9]*"));
    let address = r"[0-9$,~+!\s;{}]|/(?:[^/\\]|\\.)*/[IM]*";
    let others = r"[pPdDqQnNgGhHxlz=]|[:btT] ?\w*(?:[;\n}]|$)|[aic][ \\][^\n]*(?:\n|$)";
    Regex::new(&format!("^(?:{address}|{}|{others})*$", substitutions.join("|")))
        .expect("the pattern is valid")
});

/// Where an awk program runs a command or writes a file, once its strings are emptied.
static AWK_ACTS: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r"\bsystem\b|\bgetline\b|@|\bprintf?\b[^;{}\n]*[>|]").expect("the pattern is valid")
});

pub fn awk(arguments: &Arguments) -> Kind {
    let Some(program) = arguments.operands_from(0).first().copied() else { return Kind::Reads };
    // A quote inside a /regex/ would turn the strings inside out, so `system` counts anywhere.
    let code = program.text.replace("\\\"", "").split('"').step_by(2).collect::<String>();
    let acts = program.certainty == Certainty::Unknown
        || program.text.contains("system")
        || AWK_ACTS.is_match(&code);
    if acts { Kind::Code } else { Kind::Reads }
}

impl Ranker<'_> {
    pub fn sed(&mut self, arguments: &Arguments, scope: &Scope) -> Kind {
        let (mut scripts, mut files): (Vec<_>, _) =
            (arguments.values_of(&["-e", "--expression"]).collect(), arguments.operands_from(0));
        if scripts.is_empty() && !files.is_empty() {
            scripts.push(files.remove(0));
        }
        let only_prints = scripts.iter().all(|script| {
            script.certainty != Certainty::Unknown && PRINTS_ONLY.is_match(&script.if_unset)
        });
        let in_place =
            arguments.flags.iter().any(|flag| flag.name == "-i" || flag.name.starts_with("--i"));
        self.edits_files |= in_place;
        let written = files.iter().filter(|_| in_place).map(|file| self.writing(file, scope));
        worst(written.chain((!only_prints).then_some(Kind::Code)))
    }
}
