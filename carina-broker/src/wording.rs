//! Putting text that others wrote into messages.

use carina_schemas::Error;

const MAX_NAME_BYTES: usize = 64;

pub fn abridged(mut text: String, most: usize) -> String {
    if text.len() > most {
        text.truncate(text.floor_char_boundary(most));
        text.push('…');
    }
    text
}

/// `code` is `unknown_` and the kind of thing. The hint lists the `known` names, or else is `if_none`.
pub fn unknown(
    code: &'static str,
    name: &str,
    known: impl IntoIterator<Item = impl AsRef<str>>,
    if_none: &str,
) -> Error {
    let kind = code.trim_start_matches("unknown_");
    let names = Vec::from_iter(known.into_iter().map(|name| name.as_ref().to_owned()));
    let message = format!("no {kind} is named {:?}", abridged(name.into(), MAX_NAME_BYTES));
    Error::new(code, message).with_hint(match names.is_empty() {
        true => if_none.to_owned(),
        false => format!("the {kind}s are {}", names.join(", ")),
    })
}
