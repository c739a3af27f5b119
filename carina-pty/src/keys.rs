//! The bytes that xterm sends for a named key.

use carina_schemas::{Error, Result};

const SHIFT: u8 = 1;
const ALT: u8 = 2;
const CTRL: u8 = 4;

const HINT: &str = "give one character, Enter, Tab, Escape, Space, Backspace, Delete, Insert, Up, Down, Left, \
                    Right, Home, End, PageUp, PageDown or F1 to F12, after any of Ctrl+, Alt+ and Shift+";

pub fn encode(key: &str, application_cursor: bool) -> Result<String> {
    let mut modifiers = 0;
    let mut name = key;
    while let Some((modifier, rest)) =
        name.split_once(['+', '-']).filter(|(start, rest)| !start.is_empty() && !rest.is_empty())
    {
        modifiers |= match modifier.to_ascii_lowercase().as_str() {
            "ctrl" | "control" | "c" => CTRL,
            "alt" | "meta" | "m" => ALT,
            "shift" | "s" => SHIFT,
            _ => break,
        };
        name = rest;
    }
    special(&name.to_ascii_lowercase(), modifiers, application_cursor)
        .or_else(|| character(name, modifiers))
        .ok_or_else(|| Error::new("unknown_key", format!("{key:?} is not a key")).with_hint(HINT))
}

/// The keys that send a sequence.
fn special(name: &str, modifiers: u8, application_cursor: bool) -> Option<String> {
    let (number, last) = match name {
        "tab" if modifiers == SHIFT => return Some("\x1b[Z".into()),
        "up" => (1, 'A'),
        "down" => (1, 'B'),
        "right" => (1, 'C'),
        "left" => (1, 'D'),
        "end" => (1, 'F'),
        "home" => (1, 'H'),
        "insert" => (2, '~'),
        "delete" => (3, '~'),
        "pageup" => (5, '~'),
        "pagedown" => (6, '~'),
        _ => match name.strip_prefix('f')?.parse::<usize>().ok()? {
            key @ 1..=4 => (1, ['P', 'Q', 'R', 'S'][key - 1]),
            key @ 5..=12 => ([15, 17, 18, 19, 20, 21, 23, 24][key - 5], '~'),
            _ => return None,
        },
    };
    Some(match (modifiers, number) {
        (0, 1) if application_cursor || last >= 'P' => format!("\x1bO{last}"),
        (0, 1) => format!("\x1b[{last}"),
        (0, _) => format!("\x1b[{number}~"),
        _ => format!("\x1b[{number};{}{last}", modifiers + 1),
    })
}

fn character(name: &str, modifiers: u8) -> Option<String> {
    let plain = match name.to_ascii_lowercase().as_str() {
        "enter" | "return" => '\r',
        "tab" => '\t',
        "escape" | "esc" => '\x1b',
        "space" => ' ',
        "backspace" => '\x7f',
        _ => name.parse().ok()?,
    };
    let typed = match plain.to_ascii_uppercase() {
        upper @ (' ' | '@'..='_') if modifiers & CTRL != 0 => char::from(upper as u8 & 0x1f),
        _ if modifiers & CTRL != 0 => return None,
        upper if modifiers & SHIFT != 0 => upper,
        _ => plain,
    };
    Some(if modifiers & ALT == 0 { typed.into() } else { format!("\x1b{typed}") })
}
