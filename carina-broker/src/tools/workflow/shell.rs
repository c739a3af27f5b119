//! Keeps outputs out of shell text: a reference in a script becomes a variable of the command's
//! environment. Were the quoting around one misjudged, it would be split or left unexpanded, and
//! still not run.

use serde_json::{Map, Value};

use super::callee::{Callee, Program};
use super::template::REFERENCE;

/// The arguments that hold a command.
const COMMANDS: [&str; 2] = ["command", "score"];

#[derive(Clone, Copy, PartialEq)]
enum Within {
    Words,
    Backticks,
    Arithmetic,
    Single,
    /// `$'...'`
    Escaped,
    Double,
    Comment,
}

/// Moves the references in the scripts among `arguments` to `arguments.env`.
pub fn lift(arguments: &mut Map<String, Value>) -> Result<(), String> {
    let mut variables = Map::new();
    for name in COMMANDS {
        match arguments.get_mut(name) {
            Some(Value::String(script)) => *script = rewrite(script, &mut variables)?,
            Some(Value::Array(words)) => lift_from_words(words, &mut variables)?,
            _ => {}
        }
    }
    if !variables.is_empty() {
        let env = arguments.entry("env").or_insert_with(|| Map::new().into());
        env.as_object_mut().ok_or("env must be an object")?.extend(variables);
    }
    Ok(())
}

fn lift_from_words(words: &mut [Value], variables: &mut Map<String, Value>) -> Result<(), String> {
    let mut callee = Callee::default();
    for word in words.iter_mut() {
        let Value::String(text) = word else { continue };
        let has_reference = REFERENCE.captures_iter(text).any(|found| found.get(1).is_some());
        match callee.read(text).filter(|_| has_reference) {
            Some(program) if program.is_shell() && !text.starts_with('-') => {
                *text = rewrite(text, variables)?
            }
            Some(program) => return Err(in_code(program)),
            None => {}
        }
    }
    Ok(())
}

fn in_code(Program { name, .. }: Program) -> String {
    format!(
        "a reference cannot stand in code for {name}: pass it as a later argument, in env or on stdin"
    )
}

fn rewrite(script: &str, variables: &mut Map<String, Value>) -> Result<String, String> {
    let (mut rewritten, mut scanner, mut done) = (String::new(), Scanner::default(), 0);
    for found in REFERENCE.captures_iter(script).filter(|found| found.get(1).is_some()) {
        let reference = found.get_match();
        let before = &script[done..reference.start()];
        scanner.read(before);
        let mut callee = scanner.callee;
        if let Some(program) = callee.read(&scanner.word).filter(|_| !scanner.in_redirection) {
            return Err(in_code(program));
        }
        let name = format!("CARINA_INPUT_{}", variables.len() + 1);
        let expansion = match scanner.within() {
            _ if scanner.in_document => {
                return Err(format!(
                    "{} follows a here-document: pass it on stdin or in env",
                    &found[0]
                ));
            }
            Within::Arithmetic => {
                return Err(format!(
                    "{} stands in arithmetic, which bash would evaluate",
                    &found[0]
                ));
            }
            Within::Words | Within::Backticks | Within::Comment => format!("\"${name}\""),
            Within::Double => format!("${name}\"\""),
            Within::Single => format!("'\"${name}\"'"),
            Within::Escaped => format!("'\"${name}\"$'"),
        };
        variables.insert(name, reference.as_str().into());
        rewritten.extend([before, &expansion]);
        scanner.word.push('$');
        (done, scanner.in_word) = (reference.end(), true);
    }
    Ok(rewritten + &script[done..])
}

#[derive(Default)]
struct Scanner {
    open: Vec<Within>,
    in_word: bool,
    /// What has been read of the current word, without its quotes.
    word: String,
    /// Whether that word names a file or a descriptor, and is no argument.
    in_redirection: bool,
    callee: Callee,
    /// How much was open when the callee's last word ended.
    callee_depth: usize,
    /// A `<<` has been seen, and its text begins with the next line.
    document_due: bool,
    in_document: bool,
}

impl Scanner {
    fn within(&self) -> Within {
        self.open.last().copied().unwrap_or(Within::Words)
    }

    fn follow_words(&mut self, rest: &[u8]) {
        // Whatever is substituted into code is code.
        if self.callee.code_is_next && self.open.len() > self.callee_depth {
            return;
        }
        let is_bare = matches!(self.within(), Within::Words | Within::Backticks);
        match rest {
            _ if self.within() == Within::Comment => {}
            [b'\\' | b'\'' | b'"', ..] | [] => {}
            [b'`', ..] if self.within() == Within::Backticks => {
                (self.callee, self.word) = Default::default()
            }
            [b'$', b'(', ..] | [b'`', ..] if !self.callee.code_is_next => self.word.clear(),
            [b'&' | b'|' | b'<' | b'>' | b' ', ..]
                if self.in_redirection && self.word.is_empty() => {}
            [next, ..] if is_bare && b" \t\n;&|()<>".contains(next) => {
                let (word, redirects) = (std::mem::take(&mut self.word), b"<>".contains(next));
                let is_descriptor = redirects && word.parse::<u32>().is_ok();
                if !std::mem::replace(&mut self.in_redirection, redirects)
                    && self.in_word
                    && !is_descriptor
                {
                    self.callee.read(&word);
                }
                if !b" \t<>".contains(next) {
                    self.callee = Callee::default();
                }
                self.callee_depth = self.open.len();
            }
            [next, ..] => self.word.push(char::from(*next)),
        }
    }

    fn read(&mut self, text: &str) {
        use Within::*;
        let mut rest = text.as_bytes();
        while let [next, ..] = rest {
            let mut length = 1;
            self.follow_words(rest);
            self.in_document |= self.document_due && *next == b'\n';
            match (self.within(), rest) {
                (Single, [b'\'', ..]) | (Comment, [b'\n', ..]) => _ = self.open.pop(),
                (Single | Comment, _) => {}
                (_, [b'\\', ..]) => length = 2,
                (Escaped, [b'\'', ..]) => _ = self.open.pop(),
                (Escaped, _) => {}
                (Double, [b'"', ..]) | (Backticks, [b'`', ..]) => _ = self.open.pop(),
                (_, [b'`', ..]) => self.open.push(Backticks),
                (_, [b'$', b'(', b'(', ..]) => {
                    self.open.extend([Arithmetic; 2]);
                    length = 3;
                }
                (_, [b'$', b'(', ..]) => {
                    self.open.push(Words);
                    length = 2;
                }
                (Double, _) => {}
                (Arithmetic, [b'(', ..]) | (_, [b'(', b'(', ..]) => self.open.push(Arithmetic),
                (_, [b'(', ..]) => self.open.push(Words),
                (_, [b')', ..]) => _ = self.open.pop(),
                (Arithmetic, _) => {}
                (_, [b'$', b'\'', ..]) => {
                    self.open.push(Escaped);
                    length = 2;
                }
                (_, [b'\'', ..]) => self.open.push(Single),
                (_, [b'"', ..]) => self.open.push(Double),
                (_, [b'#', ..]) if !self.in_word => self.open.push(Comment),
                (_, [b'<', b'<', b'<', ..]) => length = 3,
                (_, [b'<', b'<', ..]) => self.document_due = true,
                _ => {}
            }
            if !rest.starts_with(b"\\\n") {
                self.in_word = !b" \t\n;&|(".contains(next);
            }
            rest = rest.get(length..).unwrap_or_default();
        }
    }
}
