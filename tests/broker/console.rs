//! What the operator sees on a real terminal: `watch`, and `exec` asking.

use std::io::{BufRead, BufReader, Lines, Write};
use std::process::{Child, ChildStdout, Stdio};

use carina_tests::broker::finish;
use carina_tests::{Broker, binary, eventually};
use serde_json::{Value, json};

/// carina-broker in carina-pty.
struct Terminal {
    pty: Child,
    records: Lines<BufReader<ChildStdout>>,
    /// All that was written to the terminal.
    written: String,
}

impl Terminal {
    fn start(broker: &Broker, args: &[&str]) -> Self {
        let mut pty = broker.tool("carina-pty");
        pty.args([
            "--json",
            "--control",
            "--cols=160",
            "--rows=40",
            "--env=CARINA_STATE_DIR",
            "--",
        ])
        .arg(binary("carina-broker"))
        .args(args);
        let mut pty = pty.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        Self {
            records: BufReader::new(pty.stdout.take().unwrap()).lines(),
            pty,
            written: String::new(),
        }
    }

    /// The reply, or the result if the program has ended.
    fn tell(&mut self, command: Value) -> Value {
        let _ = writeln!(self.pty.stdin.as_ref().unwrap(), "{command}");
        loop {
            let record: Value =
                serde_json::from_str(&self.records.next().unwrap().unwrap()).unwrap();
            match record["chunk"].as_str() {
                Some(chunk) => self.written += chunk,
                None => return record,
            }
        }
    }

    #[track_caller]
    fn await_screen(&mut self, pattern: &str) -> String {
        let reply = self.tell(json!({"type": "wait", "pattern": pattern, "timeout_ms": 30_000}));
        let screen = reply["screen"]["text"].as_str().unwrap().to_owned();
        assert!(reply["failure"].is_null(), "no {pattern} in:\n{screen}");
        screen
    }

    fn type_text(&mut self, text: &str) {
        self.tell(json!({"type": "send", "text": text}));
    }

    /// A question ignores keys for a moment after it appears.
    fn press_until(&mut self, key: &str, pattern: &str) {
        eventually(pattern, || {
            self.type_text(key);
            self.tell(json!({"type": "wait", "pattern": pattern, "timeout_ms": 2000}))["failure"]
                .is_null()
                .then_some(())
        });
    }

    fn exit_code(mut self) -> Value {
        eventually("the exit", || self.tell(json!({"type": "wait"})).get("exit_code").cloned())
    }
}

impl Drop for Terminal {
    fn drop(&mut self) {
        let _ = self.pty.wait();
    }
}

#[test]
fn watch_approves_a_coloured_diff_shows_the_calls_lifecycle_and_undoes() {
    let broker = Broker::new("//- .vscode/tasks.json\nold\n//- a.txt\none\n");
    let mut watch = Terminal::start(&broker, &["watch"]);
    watch.await_screen("No calls yet");
    let waiting = broker.start(
        "edit",
        json!({"path": ".vscode/tasks.json", "old": "old", "new": "new \u{1b}]0;title\u{7}"}),
    );
    let screen = watch.await_screen(r"\+new");
    assert!(
        screen.contains("Asks to change .vscode/tasks.json")
            && screen.contains("-old")
            && screen.contains(r"\u{1b}]0;title"),
        "{screen}"
    );
    assert!(!watch.written.contains("\u{1b}]0;title"));
    let colour_of = |text: &str| {
        watch.written[..watch.written.find(text).unwrap()]
            .rsplit('\u{1b}')
            .next()
            .unwrap()
            .to_owned()
    };
    assert_ne!(colour_of("+new"), colour_of("-old"));

    watch.press_until("y", "approved");
    let result = finish(waiting);
    let screen = watch.await_screen("Completed +edit");
    let shown = broker
        .cli(&["audit", "show", "--format=text", "--call", result["call_id"].as_str().unwrap()])
        .text();
    assert_eq!(shown.lines().count(), 4);
    assert!(
        shown.lines().all(|line| screen.contains(&line[..line.len().min(80)])),
        "{shown}\n{screen}"
    );

    broker.output("edit", json!({"path": "a.txt", "old": "one", "new": "two"}));
    watch.await_screen("modify a.txt");
    watch.type_text("uy");
    watch.await_screen("Undid");
    assert_eq!(broker.read("a.txt"), "one\n");
    watch.type_text("q");
    assert_eq!(watch.exit_code(), 0);
}

#[test]
fn watch_answers_questions_and_denies_with_a_reason() {
    let broker = Broker::new("");
    let mut watch = Terminal::start(&broker, &["watch"]);
    let options =
        json!([{"label": "Tabs", "value": "tabs"}, {"label": "Spaces", "value": "spaces"}]);
    let waiting = broker.start("ask_user", json!({"prompt": "Indent how?", "options": options}));
    watch.await_screen("2 Spaces");
    watch.press_until("2", "answered");
    assert_eq!(finish(waiting)["output"]["value"], "spaces");

    let waiting = broker.start("run", json!({"command": "git push"}));
    watch.await_screen("Asks to run `git push`");
    watch.press_until("n", "a reason for the agent");
    watch.type_text("not yet\r");
    assert_eq!(finish(waiting)["error"]["message"], "the operator said no: not yet");
}

#[test]
fn exec_asks_on_the_terminal() {
    let broker = Broker::new("");
    for (answer, exit_code) in [("\r", 125), ("y\r", 0)] {
        let mut exec = Terminal::start(&broker, &["exec", "--", "touch", "made"]);
        assert!(exec.await_screen("Run it").contains("| touch made"));
        exec.type_text(answer);
        assert_eq!(
            (exec.exit_code(), broker.root.join("made").exists()),
            (json!(exit_code), exit_code == 0)
        );
    }
}
