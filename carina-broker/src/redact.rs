//! Keeping secrets out of results and the log: known values, and text that is shaped like a key.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::sync::{Arc, LazyLock};

use aho_corasick::AhoCorasick;
use carina_schemas::{Error, Result};
use regex::{Regex, RegexBuilder};
use serde_json::Value;

const MARK: &str = "[redacted]";
/// Shorter values in a secret file, such as `1`, `true` or `3000`, are settings and occur everywhere.
const SHORTEST_GUESSED_VALUE: usize = 6;
const SECRET_WORDS: [&str; 6] = ["TOKEN", "SECRET", "PASSWORD", "PASSWD", "API_KEY", "ACCESS_KEY"];

static CREDENTIAL: LazyLock<Regex> = LazyLock::new(|| {
    let shapes = [
        r"\b(?:gh[pousr]_|github_pat_|glpat-|npm_|pypi-|hf_|xox[abeprs]-|[sr]k_(?:live|test)_)[\w-]{16}[\w-]*",
        r"\bsk-[\w-]{20}[\w-]*",
        r"\b(?:AKIA|ASIA)[0-9A-Z]{16}\b",
        r"\bAIza[\w-]{30}[\w-]*",
        r"\beyJ[\w-]+\.eyJ[\w-]+\.[\w-]+",
        r"-----BEGIN [A-Z ]*PRIVATE KEY-----[\s\w+/=]*",
        r"://[\w.%+-]+:[!-#%-.0-?A-~]+@",
        r"\b[Bb]earer [\w.~+/=-]{16}[\w.~+/=-]*",
        r#"(?i:passw(?:or)?d|secret|token|api[_-]?key|access[_-]?key)["']?(?: ?[=:] ?| is )["']?(?:[\w.+/!@#-]{4,}[0-9]|[\w.+/!@#-]*[0-9][\w.+/!@#-]{4})[\w.+/=!@#-]*"#,
    ];
    RegexBuilder::new(&shapes.join("|")).unicode(false).build().expect("the shapes are valid")
});

pub fn looks_like_credential(text: &str) -> bool {
    // No shape is shorter, and most of a payload's strings are.
    text.len() >= 7 && CREDENTIAL.is_match(text)
}

fn names_secret(name: &str) -> bool {
    let name = name.to_ascii_uppercase();
    SECRET_WORDS.iter().any(|word| name.contains(word))
}

/// For a header, a query's parameter or a file, where a wrong guess costs less than for a variable.
pub fn may_name_credential(name: &str) -> bool {
    let words = ["auth", "cookie", "cred", "key"];
    names_secret(name) || words.iter().any(|word| name.to_ascii_lowercase().contains(word))
}

/// The values of those variables whose names say that they are secret.
pub fn secret_values(environment: &BTreeMap<String, String>) -> Vec<String> {
    let chosen = environment
        .iter()
        .filter(|(name, value)| value.len() >= SHORTEST_GUESSED_VALUE && names_secret(name));
    chosen.map(|(_, value)| value.clone()).collect()
}

/// What a command might print of a secret file: each value of a settings file, each line of a key.
pub fn values_in_file(text: &str) -> Vec<String> {
    let mut values = Vec::new();
    for line in text.trim_start_matches('\u{feff}').lines().map(str::trim) {
        if line.starts_with("-----") || (line.starts_with('#') && !line.contains('=')) {
            continue;
        }
        let assigned =
            line.split_once(['=', ':']).filter(|(_, value)| !value.trim_matches('=').is_empty());
        let (name, value) = assigned.unwrap_or(("", line));
        let shortest = if names_secret(name) { 3 } else { SHORTEST_GUESSED_VALUE };
        let uncommented = value.split(" #").next().unwrap_or(value);
        let url_password = value
            .split_once('@')
            .and_then(|(front, _)| front.rsplit_once(':'))
            .map(|(_, word)| word);
        let netrc_password = line.split_whitespace().skip_while(|word| *word != "password").nth(1);
        let forms = [value, uncommented].into_iter().chain(url_password).chain(netrc_password);
        let bare = forms.map(|form| form.trim().trim_end_matches(',').trim_matches(['"', '\'']));
        // A shell or a dotenv library takes the backslashes out.
        let read =
            bare.flat_map(|form| [form.to_owned(), form.replace("\\n", "\n").replace('\\', "")]);
        values.extend(read.filter(|form| form.len() >= shortest));
    }
    values.sort();
    values.dedup();
    values
}

/// The runs of at least `shortest` of the characters that keys are written in.
pub fn long_words(text: &str, shortest: usize) -> impl Iterator<Item = String> {
    let words = text.split(|c: char| !c.is_ascii_alphanumeric() && !"+/._-".contains(c));
    words
        .filter(move |word| word.len() >= shortest && word.contains(|c: char| c.is_ascii_digit()))
        .map(str::to_owned)
}

/// Removes `known` values and credentials from every string of an event's payload.
pub fn scrub(payload: &mut Value, known: &[&[String]]) {
    match payload {
        Value::String(text) => {
            for value in known.iter().copied().flatten() {
                if text.contains(value) {
                    *text = text.replace(value, MARK);
                }
            }
            if looks_like_credential(text) {
                *text = CREDENTIAL.replace_all(text, MARK).into_owned();
            }
        }
        Value::Array(items) => items.iter_mut().for_each(|item| scrub(item, known)),
        Value::Object(members) => members.values_mut().for_each(|member| scrub(member, known)),
        _ => {}
    }
}

/// Redacts one stream, wherever its chunks happen to end.
#[derive(Clone, Default)]
pub struct Redactor {
    secrets: Option<Arc<(AhoCorasick, Vec<String>)>>,
    /// The stream's last bytes, if they could be the start of a value.
    held: Vec<u8>,
    /// How many of those lie in a value that has been marked already.
    covered: usize,
}

impl Redactor {
    pub fn new(values: &[String]) -> Result<Self> {
        // A terminal turns each `\n` into `\r\n`, so a value of several lines is matched line by line.
        let lines =
            values.iter().flat_map(|value| value.lines()).filter(|line| !line.trim().is_empty());
        let lines: Vec<String> = lines.map(str::to_owned).collect();
        if lines.is_empty() {
            return Ok(Self::default());
        }
        let finder = AhoCorasick::new(&lines)
            .map_err(|cause| Error::new("too_large", format!("the secrets: {cause}")))?;
        Ok(Self { secrets: Some(Arc::new((finder, lines))), ..Self::default() })
    }

    /// The part of the stream that is now safe to show.
    pub fn push<'a>(&mut self, chunk: &'a [u8]) -> Cow<'a, [u8]> {
        let Some(secrets) = self.secrets.clone() else { return chunk.into() };
        self.held.extend_from_slice(chunk);
        let undecided =
            secrets.1.iter().map(|value| overlap(&self.held, value.as_bytes())).max().unwrap_or(0);
        self.release(&secrets.0, self.held.len() - undecided).into()
    }

    /// The rest, at the stream's end.
    pub fn finish(&mut self) -> Vec<u8> {
        self.secrets
            .clone()
            .map_or_else(Vec::new, |secrets| self.release(&secrets.0, self.held.len()))
    }

    /// A whole text at once.
    pub fn apply(&self, text: &str) -> String {
        let mut stream = Self { secrets: self.secrets.clone(), ..Self::default() };
        let shown = [stream.push(text.as_bytes()).into_owned(), stream.finish()].concat();
        String::from_utf8_lossy(&shown).into_owned()
    }

    /// Every string of a document, the names of its members included.
    pub fn apply_to_json(&self, document: &mut Value) {
        match document {
            _ if self.secrets.is_none() => {}
            Value::String(text) => *text = self.apply(text),
            Value::Array(items) => items.iter_mut().for_each(|item| self.apply_to_json(item)),
            Value::Object(members) => {
                for (name, mut member) in std::mem::take(members) {
                    self.apply_to_json(&mut member);
                    members.insert(self.apply(&name), member);
                }
            }
            _ => {}
        }
    }

    /// Values that overlap become one mark, so that no part of either shows.
    fn release(&mut self, finder: &AhoCorasick, end: usize) -> Vec<u8> {
        let found = finder.find_overlapping_iter(&self.held).filter(|found| found.start() < end);
        let mut spans: Vec<_> = found.map(|found| (found.start(), found.end())).collect();
        spans.sort_unstable();
        let (mut shown, mut at) = (Vec::with_capacity(end), self.covered);
        for (start, stop) in spans {
            if start >= at {
                shown.extend_from_slice(&self.held[at..start]);
                shown.extend_from_slice(MARK.as_bytes());
            }
            at = at.max(stop);
        }
        shown.extend_from_slice(&self.held[at.min(end)..end]);
        self.covered = at.saturating_sub(end);
        self.held.drain(..end);
        shown
    }
}

/// The length of the longest proper start of `value` with which `text` ends.
fn overlap(text: &[u8], value: &[u8]) -> usize {
    let tail = &text[text.len().saturating_sub(value.len() - 1)..];
    let start =
        memchr::memchr_iter(value[0], tail).find(|&start| value.starts_with(&tail[start..]));
    start.map_or(0, |start| tail.len() - start)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn chunk_boundaries_change_nothing() {
        let mut random = fastrand::Rng::with_seed(7);
        let word = |random: &mut fastrand::Rng, length| {
            (0..length).map(|_| random.char('x'..='z')).collect::<String>()
        };
        for _ in 0..2000 {
            let values: Vec<_> = [2, 4, 7].map(|length| word(&mut random, length)).into();
            let text = word(&mut random, 20) + &values[2] + &word(&mut random, 20);
            let mut stream = Redactor::new(&values).unwrap();
            let whole = stream.apply(&text);
            assert!(values.iter().all(|value| !whole.contains(value)), "{whole} {values:?}");

            let mut shown = Vec::new();
            for chunk in text.as_bytes().chunks(random.usize(1..9)) {
                shown.extend_from_slice(&stream.push(chunk));
            }
            shown.extend(stream.finish());
            assert_eq!(String::from_utf8(shown).unwrap(), whole, "{text} {values:?}");
        }
    }

    #[test]
    fn a_settings_file_gives_its_values() {
        let text = "\u{feff}# keys\r\nexport A=\"first value\"\r\nPORT=3000\r\nDB=pg://me:hunter22@db/x # main\r\nPASSWORD=abc\r\n";
        let expected = [
            "abc",
            "first value",
            "hunter22",
            "pg://me:hunter22@db/x",
            "pg://me:hunter22@db/x # main",
        ];
        assert_eq!(values_in_file(text), expected);
    }
}
