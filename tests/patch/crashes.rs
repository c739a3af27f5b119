//! Kills the tool, or fails its call, at every write, sync and rename in turn (see intercept.c).

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use carina_tests::{Outcome, Run, Scratch, binary, project_root};
use serde_json::{Value, json};

use crate::support::*;

const KILLED: i32 = 128 + 9;

static INTERCEPT: LazyLock<PathBuf> = LazyLock::new(|| {
    // Test processes may run side by side, so each builds its own and renames it into place.
    let path = Path::new(env!("CARGO_TARGET_TMPDIR")).join("intercept");
    let own = path.with_extension(std::process::id().to_string());
    let source = project_root().join("tests/patch/intercept.c");
    std::process::Command::new("cc").args(["-pthread", "-o"]).args([&own, &source]).run().exits(0);
    fs::rename(own, &path).unwrap();
    path
});

/// Also returns the calls that were made, with `W` for the workspace, `J` for the journal and `T`
/// for any temporary name.
fn intercepted(
    scratch: &Scratch,
    action: &str,
    at: usize,
    command: &str,
    input: &str,
) -> (Outcome, Vec<String>) {
    let log = scratch.home.join("calls");
    let mut intercept = scratch.command(&*INTERCEPT);
    intercept.arg(&log).args([action, &at.to_string()]).arg(binary(TOOL)).arg(command);
    let outcome = intercept.run_with(input);
    let log = fs::read_to_string(log).unwrap().replace(scratch.root.to_str().unwrap(), "W");
    let log = log.replace(journal(scratch).to_str().unwrap(), "J");
    let short = |call: &str| {
        call.split_once(".carina-").map_or(call.into(), |(start, _)| format!("{start}T"))
    };
    (outcome, log.lines().map(short).collect())
}

struct Scenario {
    files: String,
    plan: String,
    old: Tree,
    new: Tree,
    calls: Vec<String>,
}

impl Scenario {
    fn new(files: String, entries: Value) -> Self {
        let (old, new, calls) = Default::default();
        let mut scenario = Self { files, plan: plan(entries), old, new, calls };
        let scratch = scenario.start();
        scenario.old = scratch.tree();
        let (outcome, calls) = intercepted(&scratch, "fail", 0, "apply", &scenario.plan);
        outcome.exits(0);
        Self { new: scratch.tree(), calls, ..scenario }
    }

    fn one_file() -> Self {
        Self::new("//- a\nold\n".into(), json!([{"path": "a", "new_content": "new\n"}]))
    }

    fn every_kind() -> Self {
        Self::new(
            "//- a\nold\n//- d/b\nold\n//- gone/c\nold\n//- file\nold\n".into(),
            json!([
                {"path": "a", "new_content": "new\n"},
                {"path": "d/b", "new_content": "new\n"},
                {"path": "gone/c", "delete": true},
                {"path": "file", "move_to": "file/deep/moved"},
                {"path": "link", "symlink": true, "new_content": "a"},
            ]),
        )
    }

    fn bulk() -> Self {
        let entry = |n: u8| json!({"path": format!("d/{n}"), "new_content": "new\n"});
        Self::new(
            (0..64).map(|n| format!("//- d/{n}\nold\n")).collect(),
            (0..64).map(entry).collect(),
        )
    }

    /// The old tree, with a journal that is already in use.
    fn start(&self) -> Scratch {
        let scratch = Scratch::new(&self.files);
        scratch.applies(plan(json!([])));
        scratch
    }

    /// The number of the first call that starts with `text`.
    fn first(&self, text: &str) -> usize {
        self.calls.iter().position(|call| call.starts_with(text)).unwrap() + 1
    }

    /// Every call, but only a sample of those that a bulk transaction makes for each file.
    fn points(&self) -> impl Iterator<Item = usize> {
        let is_rare = |call: &String| {
            ["sync", "overwrite", "mkdir"].iter().any(|kind| call.starts_with(kind))
        };
        (1..=self.calls.len()).filter(move |at| {
            self.calls.len() < 100 || at % 31 == 0 || is_rare(&self.calls[at - 1])
        })
    }

    /// Asserts that the next use leaves all files old or all new, and that the journal agrees.
    #[track_caller]
    fn settles(&self, scratch: &Scratch, when: &str) -> bool {
        let listed = scratch.call(&["list"], "").exits(0);
        let is_new = listed.of_type("transaction").len() == 2;
        assert_eq!(&scratch.tree(), if is_new { &self.new } else { &self.old }, "{when}");
        assert!(
            listed
                .of_type("recovery")
                .iter()
                .all(|told| told["completed"] == is_new && told["edited_since"] == json!([])),
            "{when}"
        );
        if is_new {
            scratch.call(&["rollback"], &self.plan).exits(0);
            assert_eq!(scratch.tree(), self.old, "{when}");
        }
        is_new
    }
}

fn scenarios() -> [Scenario; 3] {
    [Scenario::one_file(), Scenario::every_kind(), Scenario::bulk()]
}

#[test]
fn a_kill_at_any_point_ends_all_old_or_all_new() {
    for scenario in scenarios() {
        let endings = scenario.points().map(|at| {
            let scratch = scenario.start();
            intercepted(&scratch, "kill", at, "apply", &scenario.plan).0.exits(KILLED);
            scenario.settles(&scratch, &format!("killed at {at} of {:?}", scenario.calls))
        });
        let endings: Vec<bool> = endings.collect();
        assert!(endings.is_sorted() && endings.contains(&false) && endings.contains(&true));
    }
}

#[test]
fn a_failed_call_or_a_full_disk_changes_nothing_or_succeeds() {
    for scenario in scenarios() {
        for (action, code) in [("fail", "io_error"), ("full", "disk_full")] {
            for at in scenario.points() {
                let (scratch, when) =
                    (scenario.start(), format!("{action} at {at} of {:?}", scenario.calls));
                let (outcome, _) = intercepted(&scratch, action, at, "apply", &scenario.plan);
                let applied = outcome.code == 0;
                if !applied {
                    assert_eq!(outcome.exits(2).last()["code"], code, "{when}");
                    assert_eq!(scratch.tree(), scenario.old, "{when}");
                }
                assert_eq!(scenario.settles(&scratch, &when), applied, "{when}");
            }
        }
    }
}

#[test]
fn a_disk_that_stays_broken_is_dealt_with_by_the_next_use() {
    let scenario = Scenario::every_kind();
    for at in scenario.points() {
        let scratch = scenario.start();
        let (outcome, _) = intercepted(&scratch, "broken", at, "apply", &scenario.plan);
        let is_new = scenario.settles(&scratch, &format!("broken from {at}"));
        assert!(is_new == (outcome.code == 0) || outcome.last()["code"] == "interrupted", "{at}");
    }
}

#[test]
fn recovery_survives_being_killed_or_failing_itself() {
    let scenario = Scenario::every_kind();
    for crash in [scenario.first("symlink"), scenario.first("mkdir")] {
        for action in ["kill", "fail"] {
            for at in 1.. {
                let scratch = scenario.start();
                intercepted(&scratch, "kill", crash, "apply", &scenario.plan).0.exits(KILLED);
                let (_, calls) = intercepted(&scratch, action, at, "recover", "");
                scenario.settles(&scratch, &format!("{action} at {at} of {calls:?}"));
                if calls.len() < at {
                    break;
                }
            }
        }
    }
}

#[test]
fn a_file_edited_since_the_crash_is_left_alone_and_reported() {
    let scenario = Scenario::every_kind();
    let marked_done = scenario.calls.iter().rposition(|call| call == "overwrite J/2").unwrap() + 1;
    for at in scenario.first("create W")..=marked_done {
        let scratch = scenario.start();
        intercepted(&scratch, "kill", at, "apply", &scenario.plan).0.exits(KILLED);
        scratch.write("d/b", "mine\n");
        let told = &scratch.call(&["recover"], "").exits(0).of_type("recovery")[0];
        assert_eq!(told["edited_since"], json!(["d/b"]), "{at}");
        let mut expected =
            if told["completed"] == true { &scenario.new } else { &scenario.old }.clone();
        let found = scratch.tree();
        expected.insert("d/b".into(), found[Path::new("d/b")].clone());
        assert_eq!((scratch.read("d/b").as_str(), found), ("mine\n", expected), "{at}");
    }
}

#[test]
fn another_writer_loses_nothing_whenever_it_writes() {
    let scenario = Scenario::new(
        "//- a\nold\n//- b\nold\n".into(),
        json!([
            {"path": "a", "edits": [{"old": "old", "new": "new"}]},
            {"path": "b", "edits": [{"old": "old", "new": "new"}]},
        ]),
    );
    for writer in ["echo theirs >> b", "(cat b; echo theirs) > saved && mv saved b"] {
        for at in scenario.points() {
            let scratch = scenario.start();
            intercepted(&scratch, writer, at, "apply", &scenario.plan).0.exits(0);
            assert_eq!(
                scratch.read("a") + &scratch.read("b"),
                "new\nnew\ntheirs\n",
                "{writer} at {at}"
            );
            assert_eq!(scratch.tree().len(), 2);
        }
    }
}

#[test]
fn a_file_system_without_rename_flags_works_too() {
    let scenario = Scenario::every_kind();
    let scratch = scenario.start();
    intercepted(&scratch, "plain", 0, "apply", &scenario.plan).0.exits(0);
    assert!(scenario.settles(&scratch, "without flags"));
}

#[test]
fn each_thing_is_durable_before_the_next_relies_on_it() {
    let stage = "create W/T, write W/T, chmod W/T, sync W/T";
    let record = "create J/2, write J/2, write J/2, sync J/2, sync J";
    assert_eq!(
        Scenario::one_file().calls.join(", "),
        format!(
            "{record}, {stage}, overwrite J/2, rename W/a, sync W, overwrite J/2, unlink W/T, overwrite J/head"
        )
    );
    let two = Scenario::new(
        "//- a\n//- d/b\n//- d/c\n".into(),
        json!([{"path": "a", "new_content": "new"}, {"path": "d/b", "delete": true}]),
    );
    let (folders, mark) = ("sync W, sync W/d", "overwrite J/2, sync J/2");
    assert_eq!(
        two.calls.join(", "),
        format!(
            "{record}, {stage}, {folders}, {mark}, \
             rename W/d/T, rename W/a, {folders}, {mark}, unlink W/T, unlink W/d/T, overwrite J/head"
        ),
    );
    let bulk = Scenario::bulk().calls;
    let last = |text: &str| bulk.iter().rposition(|call| call.starts_with(text)).unwrap();
    let first = |text: &str| bulk.iter().position(|call| call.starts_with(text)).unwrap();
    assert!(first("sync J/2") < first("create W"));
    let swaps = first("rename");
    assert_eq!(bulk[swaps - 3..swaps], ["syncfs W/d", "overwrite J/2", "sync J/2"]);
    assert!(bulk[last("write J/2")..swaps - 3].iter().any(|call| call == "sync J/2"));
    assert_eq!(bulk[last("rename") + 1], "syncfs W/d");
}

#[test]
fn the_broker_settles_an_interrupted_transaction_before_any_call() {
    let scenario = Scenario::every_kind();
    let broker = carina_tests::Broker::from(scenario.start());
    let second_rename = scenario.first("rename") + 1;
    intercepted(&broker, "kill", second_rename, "apply", &scenario.plan).0.exits(KILLED);
    assert!(![&scenario.old, &scenario.new].contains(&&broker.tree()));
    broker.output("list", json!({}));
    assert!([&scenario.old, &scenario.new].contains(&&broker.tree()));
    assert_eq!(broker.cli(&["audit", "show", "--type=PatchRecovered"]).records().len(), 1);
}
