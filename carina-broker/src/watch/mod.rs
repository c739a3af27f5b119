//! `watch`: the operator's console. `console` holds its state and takes keys, and `view` draws it.

mod console;
mod view;

use std::io::{self, IsTerminal};
use std::sync::Arc;
use std::time::Duration;

use carina_schemas::{Context, Error, Result};
use ratatui::DefaultTerminal;
use ratatui::crossterm::event::{
    self, DisableBracketedPaste, EnableBracketedPaste, Event, KeyEventKind,
};
use ratatui::crossterm::execute;

use self::console::Console;
use crate::client::{Client, Target};
use crate::feed::Feed;

const REFRESH: Duration = Duration::from_millis(100);
/// How much of each session's past is shown.
const HISTORY_BYTES: u64 = 128 << 10;

/// Shows every session, or `only` one.
pub fn run(target: Arc<Target>, only: Option<&str>) -> Result<()> {
    if !io::stdout().is_terminal() {
        return Err(Error::new("no_terminal", "watch needs a terminal")
            .with_hint("in a pipe, use `audit show --all --follow`"));
    }
    let mut feed = Feed::new(&target.workspace, only);
    feed.history = Some(HISTORY_BYTES);
    let mut console = Console::new(Client::new(target.clone()), feed, only);
    let mut terminal = ratatui::try_init().context("the terminal")?;
    // Pasted text must not be taken for keys that approve.
    let outcome = execute!(io::stdout(), EnableBracketedPaste)
        .and_then(|()| serve(&mut console, &mut terminal, &target));
    let _ = execute!(io::stdout(), DisableBracketedPaste);
    ratatui::restore();
    outcome.context("the terminal")
}

fn serve(console: &mut Console, terminal: &mut DefaultTerminal, target: &Target) -> io::Result<()> {
    let workspace = target.workspace.root.path().to_string_lossy();
    while !console.closed {
        console.refresh();
        terminal.draw(|frame| view::draw(frame, console, &workspace))?;
        match event::poll(REFRESH)?.then(event::read).transpose()? {
            Some(Event::Key(key)) if key.kind == KeyEventKind::Press => console.press(key),
            Some(Event::Paste(text)) => console.paste(&text),
            _ => {}
        }
    }
    Ok(())
}
