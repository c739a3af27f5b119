//! Bounds on the work that one command can cause. Beyond them it is ranked as not understood.

use std::sync::LazyLock;

use brush_parser::Token;
use regex::Regex;

const STACK_BYTES: usize = 64 << 20;
/// Of scripts within scripts, wrappers within wrappers, and functions within functions.
pub const MAX_DEPTH: usize = 24;
pub const MAX_STEPS: usize = 20_000;
/// Of a variable's value, which can double with each assignment.
pub const MAX_VALUE_BYTES: usize = 16 << 10;
pub const MAX_BRACE_WORDS: usize = 256;

const MAX_OPENINGS_IN_SCRIPT: usize = 1000;
/// The parser backtracks, so its time multiplies with each bracket within a bracket.
const MAX_OPENINGS_IN_WORD: usize = 8;
const MAX_BLOCK_DEPTH: usize = 10;

/// A bracket that closes before anything else can open costs no depth.
static FLAT: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r#"\([^(){}'"`\\]*\)|\{[^(){}'"`\\]*\}"#).expect("the pattern is valid")
});

/// The parser recurses, so it runs on a stack that holds what these limits let through. `None` if
/// it panics.
pub fn with_room<T: Send>(parse: impl FnOnce() -> T + Send) -> Option<T> {
    std::thread::scope(|threads| {
        std::thread::Builder::new()
            .stack_size(STACK_BYTES)
            .spawn_scoped(threads, parse)
            .ok()?
            .join()
            .ok()
    })
}

fn openings(text: &str) -> usize {
    let count = |text: &str| text.matches(['(', '{']).count();
    // Most text has so few that the pattern need not even be compiled.
    if count(text) <= MAX_OPENINGS_IN_WORD {
        count(text)
    } else {
        count(&FLAT.replace_all(text, ""))
    }
}

pub fn script_fits(text: &str) -> bool {
    text.matches(['(', '{']).count() <= MAX_OPENINGS_IN_SCRIPT
        || openings(text) <= MAX_OPENINGS_IN_SCRIPT
}

pub fn word_fits(text: &str) -> bool {
    !text.contains(['$', '`']) || openings(text) <= MAX_OPENINGS_IN_WORD
}

pub fn braces_fit(text: &str) -> bool {
    openings(text) <= MAX_OPENINGS_IN_WORD
}

/// A closing word counts only where a command could start, so an argument cannot hide depth.
/// Nor can the `)` of a `case` pattern, which closes nothing.
pub fn blocks_fit(tokens: &[Token]) -> bool {
    let (mut open, mut at_start) = (Vec::new(), true);
    tokens.len() <= MAX_STEPS
        && tokens.iter().all(|token| {
            match token.to_str() {
                "(" => open.push(")"),
                "{" => open.push("}"),
                "if" => open.push("fi"),
                "do" => open.push("done"),
                "case" => open.push("esac"),
                word if open.last() == Some(&word) && (at_start || word == ")") => _ = open.pop(),
                _ => {}
            }
            at_start = matches!(token, Token::Operator(..));
            open.len() <= MAX_BLOCK_DEPTH
        })
}
