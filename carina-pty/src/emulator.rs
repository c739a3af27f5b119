//! The screen as a person would see it, and the answers that a real terminal would give.

use std::num::NonZeroU16;

use carina_schemas::pty::Screen;
use vt100::{Callbacks, Parser};

use crate::device::Size;

const SCROLLBACK_LINES: usize = 5000;

pub struct Emulator(Parser<Answers>);

impl Emulator {
    pub fn new(size: Size) -> Self {
        Self(Parser::new_with_callbacks(
            side(size.rows),
            side(size.cols),
            SCROLLBACK_LINES,
            Answers::default(),
        ))
    }

    /// Returns what the terminal says in return.
    pub fn show(&mut self, output: &[u8]) -> Vec<u8> {
        self.0.process(output);
        std::mem::take(&mut self.0.callbacks_mut().0)
    }

    pub fn resize(&mut self, size: Size) {
        self.0.set_size(side(size.rows), side(size.cols));
    }

    /// Whether the arrow keys are to send their other codes.
    pub fn application_cursor(&self) -> bool {
        self.0.screen().application_cursor()
    }

    /// With the rows of a long line joined, and with the blanks that were printed at a line's end.
    pub fn unwrapped_text(&self) -> String {
        self.0.screen().contents()
    }

    pub fn screen(&mut self, scrollback: usize) -> Screen {
        let screen = self.0.screen_mut();
        let (rows, cols) = (screen.size().0.get(), screen.size().1.get());
        let lines = |screen: &vt100::Screen| {
            Vec::from_iter(screen.rows(0, cols).map(|row| row.trim_end().to_owned()))
        };
        let mut above = Vec::new();
        // The emulator shows its history one screenful at a time.
        let mut offset = scrollback.min(screen.scrollback_len());
        while offset > 0 {
            screen.set_scrollback(offset);
            let count = offset.min(rows.into());
            above.extend(lines(screen).into_iter().take(count));
            offset -= count;
        }
        screen.set_scrollback(0);
        let (cursor_row, cursor_col) = cursor(screen);
        let text = lines(screen).join("\n").trim_end().into();
        Screen {
            text,
            cursor_row,
            cursor_col,
            cols,
            rows,
            alternate: screen.alternate_screen(),
            scrollback: above,
        }
    }
}

fn side(length: u16) -> NonZeroU16 {
    NonZeroU16::new(length).unwrap_or(NonZeroU16::MIN)
}

/// From 1. After a full row the emulator's cursor is past the edge, where a terminal's stays on it.
fn cursor(screen: &vt100::Screen) -> (u16, u16) {
    let (row, col) = screen.cursor_position();
    (row + 1, (col + 1).min(screen.size().1.get()))
}

/// Programs wait for these, as xterm's "Control Sequences" describes them.
#[derive(Default)]
struct Answers(Vec<u8>);

impl Callbacks for Answers {
    fn unhandled_csi(
        &mut self,
        screen: &mut vt100::Screen,
        marker: Option<u8>,
        _: Option<u8>,
        parameters: &[&[u16]],
        action: char,
    ) {
        let first = parameters.first().and_then(|parts| parts.first()).copied().unwrap_or(0);
        let ((row, col), (rows, cols)) = (cursor(screen), screen.size());
        let answer = match (marker, first, action) {
            (None, 5, 'n') => "0n".into(),
            (None, 6, 'n') => format!("{row};{col}R"),
            (Some(b'?'), 6, 'n') => format!("?{row};{col}R"),
            (None, 0, 'c') => "?1;2c".into(),
            (Some(b'>'), 0, 'c') => ">0;0;0c".into(),
            (None, 18, 't') => format!("8;{rows};{cols}t"),
            _ => return,
        };
        self.0.extend(format!("\x1b[{answer}").bytes());
    }
}
