//! `--control`: carries out commands one after another, and answers each.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use carina_run::report;
use carina_schemas::pty::{Command, Record, Reply, Screen};
use carina_schemas::{Error, Result};
use nix::sys::signal::Signal;
use regex::{Regex, RegexBuilder};

use crate::device::Size;
use crate::emulator::Emulator;
use crate::keys;
use crate::session::{MAX_BACKLOG, Terminal};

const MAX_COMMAND: usize = 1 << 20;
const DEFAULT_WAIT_MS: u64 = 10_000;

#[derive(Default)]
pub struct Control {
    line: Vec<u8>,
    queue: VecDeque<Result<Command>>,
    input_ended: bool,
    answered: u64,
    waiting: Option<Wait>,
}

struct Wait {
    pattern: Option<Regex>,
    quiet: Option<Duration>,
    began: Instant,
    deadline: Instant,
    wakes_at: Instant,
}

/// What a command's reply holds besides its number.
type Answer = (Option<Screen>, Option<Error>);

impl Control {
    /// More is read only then, which bounds the memory.
    pub fn is_idle(&self) -> bool {
        self.waiting.is_none() && self.queue.is_empty()
    }

    pub fn wakes_at(&self) -> Option<Instant> {
        self.waiting.as_ref().map(|wait| wait.wakes_at)
    }

    /// `input` is empty at the end of stdin.
    pub fn receive(&mut self, input: &[u8]) {
        for piece in input.split_inclusive(|&byte| byte == b'\n') {
            if self.line.len() <= MAX_COMMAND {
                self.line.extend(piece);
            }
            if piece.ends_with(b"\n") {
                self.end_line();
            }
        }
        if input.is_empty() {
            self.end_line();
            self.input_ended = true;
        }
    }

    fn end_line(&mut self) {
        let line = std::mem::take(&mut self.line);
        let text = line.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&line).trim_ascii();
        let invalid = |why: String| Error::new("invalid_command", why);
        if line.len() > MAX_COMMAND {
            self.queue
                .push_back(Err(invalid(format!("a command has at most {MAX_COMMAND} bytes"))));
        } else if !text.is_empty() {
            self.queue.push_back(
                serde_json::from_slice(text).map_err(|cause| invalid(cause.to_string())),
            );
        }
    }

    /// Does all that can be done now. Once the program has `exited`, that is everything.
    pub fn advance(&mut self, terminal: &mut Terminal, exited: bool) -> Result<()> {
        loop {
            let (screen, failure) = if let Some(wait) = &mut self.waiting {
                let Some(answer) = wait.check(terminal, exited) else { return Ok(()) };
                self.waiting = None;
                answer
            } else if let Some(command) = self.queue.pop_front() {
                match command.and_then(|command| self.begin(command, terminal, exited)) {
                    Ok(_) if self.waiting.is_some() => continue,
                    Ok(screen) => (screen, None),
                    Err(error) => (None, Some(error)),
                }
            } else {
                if std::mem::take(&mut self.input_ended) {
                    terminal.tree.hang_up();
                }
                return Ok(());
            };
            self.answered += 1;
            report::record(&Record::Reply(Reply { command: self.answered, screen, failure }))?;
        }
    }

    fn begin(
        &mut self,
        command: Command,
        terminal: &mut Terminal,
        exited: bool,
    ) -> Result<Option<Screen>> {
        match command {
            Command::Send { .. } | Command::Signal { .. } if exited => return Err(has_exited()),
            Command::Send { mut text, keys } => {
                for key in keys {
                    text += &keys::encode(&key, emulator(terminal).application_cursor())?;
                }
                if terminal.device.backlog() + text.len() > MAX_BACKLOG {
                    return Err(Error::new(
                        "input_full",
                        "the program is not reading what it was sent",
                    ));
                }
                terminal.device.type_in(text.as_bytes());
                terminal.device.write_backlog()?;
                terminal.last_activity = Instant::now();
            }
            Command::Resize { cols, rows } => terminal.resize(Size::new(cols, rows)?)?,
            Command::Signal { signal } => {
                terminal.device.signal_foreground(parse_signal(&signal)?)?
            }
            Command::Wait { pattern, quiet_ms, timeout_ms } => {
                let compile =
                    |pattern: String| RegexBuilder::new(&pattern).multi_line(true).build();
                let pattern = pattern.map(compile).transpose();
                let began = Instant::now();
                self.waiting = Some(Wait {
                    pattern: pattern
                        .map_err(|cause| Error::new("invalid_pattern", cause.to_string()))?,
                    quiet: quiet_ms.map(Duration::from_millis),
                    began,
                    deadline: began + Duration::from_millis(timeout_ms.unwrap_or(DEFAULT_WAIT_MS)),
                    wakes_at: began,
                });
            }
            Command::Screen { scrollback } => {
                return Ok(Some(emulator(terminal).screen(scrollback)));
            }
            Command::Close {} => terminal.tree.hang_up(),
        }
        Ok(None)
    }
}

impl Wait {
    /// None while it must go on.
    fn check(&mut self, terminal: &mut Terminal, exited: bool) -> Option<Answer> {
        let now = Instant::now();
        let quiet_at = self.quiet.map(|quiet| terminal.last_activity.max(self.began) + quiet);
        let emulator = emulator(terminal);
        let is_quiet = exited || quiet_at.map_or(self.pattern.is_some(), |at| at <= now);
        let mut shows = |pattern: &Regex| {
            pattern.is_match(&emulator.unwrapped_text())
                || pattern.is_match(&emulator.screen(0).text)
        };
        let failure = if is_quiet && self.pattern.as_ref().is_none_or(&mut shows) {
            None
        } else if exited {
            Some(has_exited())
        } else if self.deadline <= now {
            Some(Error::new("wait_timed_out", "what was waited for did not happen in time"))
        } else {
            self.wakes_at =
                quiet_at.filter(|at| *at > now).map_or(self.deadline, |at| at.min(self.deadline));
            return None;
        };
        Some((Some(emulator.screen(0)), failure))
    }
}

fn emulator<'a>(terminal: &'a mut Terminal) -> &'a mut Emulator {
    terminal.emulator.as_mut().expect("only a transparent terminal has none")
}

fn has_exited() -> Error {
    Error::new("exited", "the program has exited")
}

fn parse_signal(name: &str) -> Result<Signal> {
    let upper = name.to_ascii_uppercase();
    format!("SIG{}", upper.strip_prefix("SIG").unwrap_or(&upper)).parse().map_err(|_| {
        Error::new("unknown_signal", format!("{name:?} is not a signal"))
            .with_hint("give a name such as INT or TERM")
    })
}
