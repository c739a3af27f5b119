//! The syntax of a configuration file, as git-config(1) describes it.

use std::iter::{self, Peekable};

pub struct Setting {
    /// In lower case, as `name` is.
    pub section: Vec<u8>,
    pub subsection: Vec<u8>,
    pub name: Vec<u8>,
    pub value: Vec<u8>,
}

/// The settings of a file, in order. Whatever is not a setting is passed over.
pub fn settings(text: &[u8]) -> Vec<Setting> {
    let ends_crlf = |at: usize| text[at..].starts_with(b"\r\n");
    let mut input = (0..text.len()).filter(|&at| !ends_crlf(at)).map(|at| text[at]).peekable();
    let (mut section, mut subsection) = (Vec::new(), Vec::new());
    let mut found = Vec::new();
    while let Some(&byte) = input.peek() {
        if byte.is_ascii_alphabetic() {
            let name = word(&mut input);
            let value = if input.next_if_eq(&b'=').is_some() {
                value_until(b'\n', &mut input)
            } else {
                b"true".to_vec()
            };
            let (section, subsection) = (section.clone(), subsection.clone());
            found.push(Setting { section, subsection, name, value });
            continue;
        }
        input.next();
        match byte {
            b'[' => (section, subsection) = (word(&mut input), value_until(b']', &mut input)),
            b'#' | b';' => skip_line(&mut input),
            _ => {}
        }
    }
    found
}

/// Reads a name and the blanks after it.
fn word(input: &mut Peekable<impl Iterator<Item = u8>>) -> Vec<u8> {
    let in_name = |byte: &u8| byte.is_ascii_alphanumeric() || b"-.".contains(byte);
    let name = iter::from_fn(|| input.next_if(in_name)).map(|b| b.to_ascii_lowercase()).collect();
    while input.next_if(|byte| b" \t".contains(byte)).is_some() {}
    name
}

/// Reads up to an unquoted `end`, resolving quotes and escapes and dropping outer blanks.
fn value_until(end: u8, input: &mut impl Iterator<Item = u8>) -> Vec<u8> {
    let mut value = Vec::new();
    let mut significant = 0;
    let mut quoted = false;
    while let Some(byte) = input.next() {
        match byte {
            b'\n' => break,
            b'"' => quoted = !quoted,
            b'\\' => match input.next() {
                Some(b'n') => value.push(b'\n'),
                Some(b't') => value.push(b'\t'),
                Some(b'b') => value.push(0x08),
                Some(b'\n') | None => {}
                Some(other) => value.push(other),
            },
            _ if quoted => value.push(byte),
            _ if byte == end => break,
            b'#' | b';' => {
                skip_line(input);
                break;
            }
            b' ' | b'\t' => {
                value.extend((!value.is_empty()).then_some(byte));
                continue;
            }
            _ => value.push(byte),
        }
        significant = value.len();
    }
    value.truncate(significant);
    value
}

fn skip_line(input: &mut impl Iterator<Item = u8>) {
    input.find(|&byte| byte == b'\n');
}
