//! Drawing the console. Everything that came from a session goes through `printable`.

use carina_schemas::call::{Pending, PendingKind};
use carina_schemas::text::{one_line, printable};
use ratatui::Frame;
use ratatui::layout::{Constraint, Layout, Rect};
use ratatui::style::{Color, Style, Stylize};
use ratatui::text::{Line, Span};
use ratatui::widgets::{Block, Paragraph, Row, Table, TableState, Wrap};

use super::console::{Console, Pane, Prompt};
use crate::cli::print;
use crate::timeline::{CallView, State};

const WAITING_ROWS: usize = 5;

pub fn draw(frame: &mut Frame, console: &mut Console, workspace: &str) {
    let waiting_height = if console.waiting.is_empty() {
        0
    } else {
        console.waiting.len().min(WAITING_ROWS) as u16 + 2
    };
    let detail_share = if console.pane == Pane::Waiting { 3 } else { 1 };
    let [calls, waiting, detail, footer] = Layout::vertical([
        Constraint::Fill(2),
        Constraint::Length(waiting_height),
        Constraint::Fill(detail_share),
        Constraint::Length(1),
    ])
    .areas(frame.area());

    let rows = console.timeline.calls.iter().map(call_row);
    let widths = [8, 16, 12, 9].map(Constraint::Length).into_iter().chain([Constraint::Fill(1)]);
    let title = format!("Calls in {}", one_line(workspace));
    list(
        frame,
        calls,
        Table::new(rows, widths),
        &title,
        console.call_position(),
        console.pane == Pane::Calls,
    );

    let rows = console.waiting.iter().map(pending_row);
    let widths = [13, 16, 12].map(Constraint::Length).into_iter().chain([Constraint::Fill(1)]);
    let title = format!("Waiting for you ({})", console.waiting.len());
    list(
        frame,
        waiting,
        Table::new(rows, widths),
        &title,
        console.pending_position(),
        console.pane == Pane::Waiting,
    );

    let lines = console.pending().map(pending_lines).or_else(|| console.call().map(call_lines));
    let text = Paragraph::new(lines.unwrap_or_else(|| vec!["No calls yet.".into()]))
        .wrap(Wrap { trim: false });
    let hidden = text
        .line_count(detail.width.saturating_sub(2))
        .saturating_sub(usize::from(detail.height.saturating_sub(2)));
    console.scroll = console.scroll.min(hidden.try_into().unwrap_or(u16::MAX));
    let mut block = Block::bordered().border_style(Color::DarkGray);
    if hidden > console.scroll.into() {
        block = block.title_bottom(
            format!(" {} more lines: PgDn ", hidden - usize::from(console.scroll)).yellow().bold(),
        );
    }
    frame.render_widget(text.scroll((console.scroll, 0)).block(block), detail);
    frame.render_widget(footer_line(console), footer);
}

fn list(
    frame: &mut Frame,
    area: Rect,
    table: Table,
    title: &str,
    selected: Option<usize>,
    focused: bool,
) {
    let block = Block::bordered().title(format!(" {title} ")).border_style(if focused {
        Color::Cyan
    } else {
        Color::DarkGray
    });
    let highlight = if focused { Style::new().reversed() } else { Style::new() };
    frame.render_stateful_widget(
        table.block(block).row_highlight_style(highlight),
        area,
        &mut TableState::new().with_selected(selected),
    );
}

fn call_row(call: &CallView) -> Row<'_> {
    let colour = match call.state {
        State::Completed if call.exit_code.is_none_or(|code| code == 0) => Color::Green,
        State::Completed | State::Failed | State::Denied => Color::Red,
        State::Held | State::Cancelled => Color::Yellow,
        State::Running => Color::Cyan,
    };
    Row::new([
        call.time().dim(),
        one_line(&call.session_id).dim(),
        one_line(&call.tool).bold(),
        call.result().fg(colour),
        one_line(&call.subject).into(),
    ])
}

fn pending_row(pending: &Pending) -> Row<'_> {
    let about = if pending.kind == PendingKind::Question {
        &pending.detail
    } else {
        &pending.reasons.join("; ")
    };
    Row::new([
        pending.decision_id.as_str().yellow(),
        pending.session_id.as_str().dim(),
        pending.tool.as_str().bold(),
        one_line(about).into(),
    ])
}

/// The same lines that `audit show` prints.
fn call_lines(call: &CallView) -> Vec<Line<'static>> {
    let changes = call
        .changes
        .iter()
        .map(|(action, path)| one_line(&format!("{action} {path}")).cyan().into());
    call.events.iter().map(|event| print::event(event).into()).chain(changes).collect()
}

fn pending_lines(pending: &Pending) -> Vec<Line<'static>> {
    let mut lines: Vec<Line> = Vec::new();
    if pending.kind == PendingKind::Approval {
        lines.extend(
            pending
                .reasons
                .iter()
                .map(|reason| format!("Asks to {}", one_line(reason)).yellow().into()),
        );
        lines.extend(
            pending
                .remembers
                .iter()
                .map(|rule| format!("If remembered, may {}", one_line(rule)).dim().into()),
        );
    }
    let is_diff =
        pending.detail.starts_with(['+', '-']) || pending.detail.starts_with("diff --git ");
    for line in printable(&pending.detail).replace('\t', "    ").lines() {
        let style = match line.as_bytes() {
            _ if !is_diff => Style::new().bold(),
            [b'd', ..] | [b'+', b'+', b'+', b' ', ..] | [b'-', b'-', b'-', b' ', ..] => {
                Style::new().bold()
            }
            [b'+', ..] => Style::new().green(),
            [b'-', ..] => Style::new().red(),
            [b'@', ..] => Style::new().cyan(),
            _ => Style::new(),
        };
        lines.push(vec!["│ ".dark_gray(), Span::styled(line.to_owned(), style)].into());
    }
    for (number, option) in (1..).zip(&pending.options) {
        let description = option.description.as_deref().unwrap_or_default();
        lines.push(
            vec![
                format!("{number} ").cyan(),
                one_line(&option.label).into(),
                format!("  {}", one_line(description)).dim(),
            ]
            .into(),
        );
    }
    lines
}

fn footer_line(console: &Console) -> Line<'static> {
    if let Some((prompt, typed)) = &console.prompt {
        let label = match prompt {
            Prompt::Reason(_) => "Deny; a reason for the agent (Enter, Esc): ".to_owned(),
            Prompt::Answer(_) => "Answer (Enter, Esc): ".to_owned(),
            Prompt::Undo(patch_id) => format!("Undo {}? y/n ", one_line(patch_id)),
        };
        return vec![label.yellow(), one_line(typed).into(), " ".reversed()].into();
    }
    let mut keys = match console.pending() {
        Some(Pending { kind: PendingKind::Approval, remembers, .. }) if remembers.is_empty() => {
            vec![("y", "once"), ("n", "deny")]
        }
        Some(Pending { kind: PendingKind::Approval, .. }) => {
            vec![("y", "once"), ("s", "session"), ("a", "always"), ("n", "deny")]
        }
        Some(Pending { options, .. }) if options.is_empty() => {
            vec![("Enter", "answer"), ("n", "decline")]
        }
        Some(_) => vec![("1-9", "choose"), ("Enter", "type"), ("n", "decline")],
        None => Vec::from_iter(
            console.call().and_then(|call| call.patch_id.as_ref()).map(|_| ("u", "undo")),
        ),
    };
    keys.extend(
        (!console.waiting.is_empty())
            .then_some(("Tab", "switch"))
            .into_iter()
            .chain([("↑↓", "select"), ("q", "quit")]),
    );
    let keys = keys.into_iter().flat_map(|(key, meaning)| {
        [format!(" {key}").cyan().bold(), format!(" {meaning} ").into()]
    });
    keys.chain([format!(" {}", one_line(&console.message)).yellow()]).collect()
}
