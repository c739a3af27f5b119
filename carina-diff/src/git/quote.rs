//! File names in C-style quotes.

const ESCAPES: [(u8, u8); 9] = [
    (0x07, b'a'),
    (0x08, b'b'),
    (b'\t', b't'),
    (b'\n', b'n'),
    (0x0b, b'v'),
    (0x0c, b'f'),
    (b'\r', b'r'),
    (b'"', b'"'),
    (b'\\', b'\\'),
];

/// `prefix` and `name`, in quotes unless every byte is plain ASCII. Git leaves a name with spaces
/// bare, but GNU patch cannot always read that.
pub fn quote(prefix: &str, name: &[u8]) -> String {
    let mut text = prefix.to_owned();
    for &byte in name {
        match ESCAPES.iter().find(|(raw, _)| *raw == byte) {
            Some(&(_, letter)) => text.extend(['\\', letter.into()]),
            None if (b' '..=b'~').contains(&byte) => text.push(byte.into()),
            None => text.push_str(&format!("\\{byte:03o}")),
        }
    }
    let plain = text.len() == prefix.len() + name.len() && !name.contains(&b' ');
    if plain { text } else { format!("\"{text}\"") }
}

/// The quoted name that `text` starts with, and what follows it.
pub fn unquote(text: &[u8]) -> Option<(Vec<u8>, &[u8])> {
    let mut rest = text.strip_prefix(b"\"")?;
    let mut name = Vec::new();
    loop {
        let byte;
        (byte, rest) = match rest {
            [b'"', rest @ ..] => return Some((name, rest)),
            [b'\\', a @ b'0'..=b'3', b @ b'0'..=b'7', c @ b'0'..=b'7', rest @ ..] => {
                ((a - b'0') << 6 | (b - b'0') << 3 | (c - b'0'), rest)
            }
            [b'\\', given, rest @ ..] => {
                (ESCAPES.iter().find(|(_, letter)| letter == given)?.0, rest)
            }
            [byte, rest @ ..] => (*byte, rest),
            [] => return None,
        };
        name.push(byte);
    }
}
