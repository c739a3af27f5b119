//! The records of pty, and the commands that `--control` reads.

use std::borrow::Cow;

use schemars::{JsonSchema, schema_for};
use serde::{Deserialize, Serialize};

use crate::run::{NetworkDecision, Outcome, ProtectedChange, SandboxReport};
use crate::{Error, Result, text};

/// One line of output. The last is `result` or `error`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(tag = "type", rename_all = "snake_case")]
#[schemars(rename = "PtyRecord")]
pub enum Record {
    Output(Chunk),
    /// Answers one command. Commands are answered in order.
    Reply(Reply),
    Network(NetworkDecision),
    Protected(ProtectedChange),
    /// Comes before an error with the code `sandbox_gap`.
    Sandbox(SandboxReport),
    Result(Ending),
    Error(Error),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Stream {
    Pty,
}

/// What the program wrote, escape sequences and line endings included.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Chunk {
    pub stream: Stream,
    pub chunk: String,
    /// The exact bytes, if they are not UTF-8.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub chunk_base64: Option<String>,
}

impl Chunk {
    pub fn bytes(&self) -> Result<Cow<'_, [u8]>> {
        text::from_wire(&self.chunk, self.chunk_base64.as_deref())
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Ending {
    #[serde(flatten)]
    pub outcome: Outcome,
    pub cols: u16,
    pub rows: u16,
    /// The last screen, with `--control`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub screen: Option<Screen>,
}

/// One line of input under `--control`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(tag = "type", rename_all = "snake_case", deny_unknown_fields)]
#[schemars(rename = "PtyCommand")]
pub enum Command {
    /// Types `text`, then presses `keys`.
    Send {
        #[serde(default)]
        text: String,
        /// Such as `Enter`, `Escape`, `Up`, `F5`, `Ctrl+C` or `Alt+x`.
        #[serde(default)]
        keys: Vec<String>,
    },
    Resize {
        cols: u16,
        rows: u16,
    },
    /// Signals the terminal's foreground processes.
    Signal {
        /// Such as `INT` or `SIGTERM`.
        signal: String,
    },
    /// Waits until every given condition holds; with none, until the program exits.
    Wait {
        /// A regular expression to find on the screen. `^` and `$` match at each line.
        #[serde(default)]
        pattern: Option<String>,
        /// No output for this long.
        #[serde(default)]
        quiet_ms: Option<u64>,
        /// 10,000 by default.
        #[serde(default)]
        timeout_ms: Option<u64>,
    },
    /// Reads the screen.
    Screen {
        /// How many of the lines that scrolled off to include.
        #[serde(default)]
        scrollback: usize,
    },
    /// Hangs up, and ends the whole tree.
    Close {},
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Reply {
    /// Counts the commands, from 1.
    pub command: u64,
    /// For `wait` and `screen`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub screen: Option<Screen>,
    /// Why the command failed. The terminal goes on.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub failure: Option<Error>,
}

/// What a person would see.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Screen {
    /// The rows, joined by newlines, without trailing blanks.
    pub text: String,
    /// From 1.
    pub cursor_row: u16,
    /// From 1.
    pub cursor_col: u16,
    pub cols: u16,
    pub rows: u16,
    /// Whether a full-screen program has taken over.
    pub alternate: bool,
    /// The lines above the screen, oldest first.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub scrollback: Vec<String>,
}

pub(crate) fn documents() -> Vec<(&'static str, schemars::Schema)> {
    vec![("pty", schema_for!(Record)), ("pty-control", schema_for!(Command))]
}
