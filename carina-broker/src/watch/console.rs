//! What the console shows, and what each key does.

use std::time::{Duration, Instant};

use carina_schemas::Result;
use carina_schemas::call::{Pending, PendingKind};
use ratatui::crossterm::event::{KeyCode, KeyEvent, KeyModifiers};
use serde_json::{Value, json};

use crate::approvals::{Scope, Settlement};
use crate::client::Client;
use crate::feed::Feed;
use crate::protocol::{CallRequest, Request};
use crate::timeline::{CallView, Timeline};

const CALLS_KEPT: usize = 1000;
/// A key that was meant for the last question must not answer one that has only just appeared.
const TIME_TO_NOTICE: Duration = Duration::from_millis(400);
const PAGE: u16 = 10;

#[derive(Clone, Copy, PartialEq)]
pub enum Pane {
    Waiting,
    Calls,
}

/// A line that the operator is asked for. It holds the id of what it is about.
pub enum Prompt {
    Reason(String),
    Answer(String),
    Undo(String),
}

pub struct Console<'a> {
    client: Client,
    feed: Feed<'a>,
    only: Option<&'a str>,
    pub timeline: Timeline,
    pub waiting: Vec<Pending>,
    pub pane: Pane,
    /// Selections are ids, since the lists change under them. No call means the latest.
    chosen_pending: Option<(String, Instant)>,
    chosen_call: Option<String>,
    pub scroll: u16,
    pub prompt: Option<(Prompt, String)>,
    pub message: String,
    pub closed: bool,
}

impl<'a> Console<'a> {
    pub fn new(client: Client, feed: Feed<'a>, only: Option<&'a str>) -> Self {
        Self {
            client,
            feed,
            only,
            timeline: Timeline::of_latest(CALLS_KEPT),
            waiting: Vec::new(),
            pane: Pane::Calls,
            chosen_pending: None,
            chosen_call: None,
            scroll: 0,
            prompt: None,
            message: String::new(),
            closed: false,
        }
    }

    pub fn refresh(&mut self) {
        let mut events = Vec::new();
        let read = self.feed.read_new(|event, _| {
            events.push(event);
            Ok(())
        });
        events.sort_by(|a, b| a.timestamp.cmp(&b.timestamp));
        events.into_iter().for_each(|event| self.timeline.add(event));
        match self.client.ask::<Vec<Pending>>(Request::Pending) {
            Ok(waiting) => self.show_waiting(waiting),
            Err(error) => self.message = error.to_string(),
        }
        read.inspect_err(|error| self.message = error.to_string()).ok();
    }

    fn show_waiting(&mut self, mut waiting: Vec<Pending>) {
        waiting
            .retain(|pending| self.only.is_none_or(|session_id| pending.session_id == session_id));
        if self.waiting.is_empty() != waiting.is_empty() {
            self.pane = if waiting.is_empty() { Pane::Calls } else { Pane::Waiting };
            self.scroll = 0;
        }
        self.waiting = waiting;
        if self.pending_position().is_none() && !self.waiting.is_empty() {
            self.choose_pending(0);
        }
    }

    pub fn pending_position(&self) -> Option<usize> {
        let (chosen, _) = self.chosen_pending.as_ref()?;
        self.waiting.iter().position(|pending| pending.decision_id == *chosen)
    }

    pub fn pending(&self) -> Option<&Pending> {
        self.waiting.get(self.pending_position()?).filter(|_| self.pane == Pane::Waiting)
    }

    pub fn call_position(&self) -> Option<usize> {
        let calls = &self.timeline.calls;
        calls
            .iter()
            .position(|call| Some(&call.call_id) == self.chosen_call.as_ref())
            .or(calls.len().checked_sub(1))
    }

    pub fn call(&self) -> Option<&CallView> {
        self.timeline.calls.get(self.call_position()?).filter(|_| self.pane == Pane::Calls)
    }

    pub fn paste(&mut self, pasted: &str) {
        self.prompt.iter_mut().for_each(|(_, typed)| typed.push_str(pasted));
    }

    pub fn press(&mut self, key: KeyEvent) {
        if key.modifiers.intersects(KeyModifiers::CONTROL | KeyModifiers::ALT) {
            self.closed = key.code == KeyCode::Char('c');
            return;
        }
        self.message.clear();
        let done = match self.prompt.take() {
            Some((prompt, typed)) => self.type_into(prompt, typed, key.code),
            None => self.command(key.code),
        };
        done.inspect_err(|error| self.message = error.to_string()).ok();
    }

    fn command(&mut self, key: KeyCode) -> Result<()> {
        match key {
            KeyCode::Char('q') => self.closed = true,
            KeyCode::Tab | KeyCode::BackTab if !self.waiting.is_empty() => {
                (self.pane, self.scroll) =
                    (if self.pane == Pane::Calls { Pane::Waiting } else { Pane::Calls }, 0);
            }
            KeyCode::Up | KeyCode::Char('k') => self.step(-1),
            KeyCode::Down | KeyCode::Char('j') => self.step(1),
            KeyCode::PageDown | KeyCode::Char(' ') => {
                self.scroll = self.scroll.saturating_add(PAGE)
            }
            KeyCode::PageUp => self.scroll = self.scroll.saturating_sub(PAGE),
            KeyCode::Char('u') => {
                self.prompt = self
                    .call()
                    .and_then(|call| Some((Prompt::Undo(call.patch_id.clone()?), String::new())))
            }
            _ if self
                .chosen_pending
                .as_ref()
                .is_some_and(|(_, since)| since.elapsed() >= TIME_TO_NOTICE) =>
            {
                return self.decide(key);
            }
            _ => {}
        }
        Ok(())
    }

    fn decide(&mut self, key: KeyCode) -> Result<()> {
        let Some(Pending { decision_id, kind, options, .. }) = self.pending().cloned() else {
            return Ok(());
        };
        let option = |digit: char| options.get(digit.to_digit(10)?.checked_sub(1)? as usize);
        let settlement = match (kind, key) {
            (PendingKind::Approval, KeyCode::Char('y')) => {
                Settlement::Approved { scope: Scope::Once }
            }
            (PendingKind::Approval, KeyCode::Char('s')) => {
                Settlement::Approved { scope: Scope::Session }
            }
            (PendingKind::Approval, KeyCode::Char('a')) => {
                Settlement::Approved { scope: Scope::Always }
            }
            (PendingKind::Question, KeyCode::Char(digit)) if let Some(option) = option(digit) => {
                Settlement::Answered { value: option.value.clone() }
            }
            (PendingKind::Question, KeyCode::Enter) | (_, KeyCode::Char('n')) => {
                let prompt = if key == KeyCode::Enter {
                    Prompt::Answer(decision_id)
                } else {
                    Prompt::Reason(decision_id)
                };
                self.prompt = Some((prompt, String::new()));
                return Ok(());
            }
            _ => return Ok(()),
        };
        self.settle(decision_id, settlement)
    }

    fn type_into(&mut self, prompt: Prompt, mut typed: String, key: KeyCode) -> Result<()> {
        match (prompt, key) {
            (Prompt::Undo(patch_id), KeyCode::Char('y')) => return self.undo(&patch_id),
            (Prompt::Undo(_), _) | (_, KeyCode::Esc) => {}
            (Prompt::Reason(id), KeyCode::Enter) => {
                return self.settle(
                    id,
                    Settlement::Denied { reason: Some(typed).filter(|reason| !reason.is_empty()) },
                );
            }
            (Prompt::Answer(id), KeyCode::Enter) => {
                return self.settle(id, Settlement::Answered { value: typed });
            }
            (prompt, key) => {
                typed.extend(key.as_char());
                if key == KeyCode::Backspace {
                    typed.pop();
                }
                self.prompt = Some((prompt, typed));
            }
        }
        Ok(())
    }

    fn step(&mut self, by: isize) {
        let moved = |position: Option<usize>, length: usize| {
            position.map(|at| at.saturating_add_signed(by).min(length - 1))
        };
        if self.pane == Pane::Waiting {
            moved(self.pending_position(), self.waiting.len())
                .into_iter()
                .for_each(|position| self.choose_pending(position));
        } else {
            let calls = &self.timeline.calls;
            self.chosen_call = moved(self.call_position(), calls.len())
                .filter(|at| at + 1 < calls.len())
                .map(|at| calls[at].call_id.clone());
            self.scroll = 0;
        }
    }

    fn choose_pending(&mut self, position: usize) {
        self.chosen_pending = Some((self.waiting[position].decision_id.clone(), Instant::now()));
        self.scroll = 0;
    }

    fn settle(&mut self, decision_id: String, settlement: Settlement) -> Result<()> {
        let outcome = json!(settlement)["outcome"].as_str().unwrap_or_default().to_owned();
        self.client.ask::<Value>(Request::Settle {
            decision_id: decision_id.clone(),
            settlement,
            via: "watch".into(),
        })?;
        self.message = format!("{decision_id} {outcome}");
        Ok(())
    }

    /// A call like any other, in the operator's own session.
    fn undo(&mut self, patch_id: &str) -> Result<()> {
        let request = CallRequest { tool: "undo".into(), text: true, ..CallRequest::default() };
        let finished = self.client.call(
            request,
            json!({"patch_id": patch_id}).to_string().as_bytes(),
            None,
            |_, _| Ok(()),
        )?;
        self.message = match (finished.pending, finished.result.error) {
            (Some(_), _) => "This undo needs your approval; then press u again.".to_owned(),
            (None, Some(error)) => error.message,
            (None, None) => finished.text.lines().next().unwrap_or_default().to_owned(),
        };
        Ok(())
    }
}
