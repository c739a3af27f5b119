//! Edits, restarts, crashes and damage.

use std::fs;

use carina_tests::{Broker, eventually};
use serde_json::{Value, json};

use crate::{definitions, indexed, references, wait};

const PAIR: &str = "//- a.py\ndef one(): pass\n//- b.py\nfrom a import one\none()\n";

#[test]
fn the_next_call_sees_an_edit_a_revert_and_a_branch_switch() {
    let broker = indexed(PAIR);
    let place = || definitions(&broker, json!({"name": "one"}));
    broker.output("edit", json!({"path": "a.py", "old": "def", "new": "\ndef"}));
    assert_eq!(place(), ["a.py:2:resolved"]);
    assert_eq!(references(&broker, "one"), ["b.py:1:resolved", "b.py:2:resolved"]);
    broker.output("undo", json!({}));
    assert_eq!(place(), ["a.py:1:resolved"]);
    // The same size, and as good as the same time.
    broker.write("a.py", "def two(): pass\n");
    assert_eq!(place(), [""; 0]);
    broker.git(&["checkout", "-qfb", "moved"]).exits(0);
    broker.git(&["mv", "a.py", "c.py"]).exits(0);
    broker.git(&["commit", "-qm", "Move"]).exits(0);
    assert_eq!(place(), ["c.py:1:resolved"]);
    broker.git(&["checkout", "-q", "-"]).exits(0);
    assert_eq!(place(), ["a.py:1:resolved"]);
    broker.write(".ignore", "a.py\n");
    assert_eq!(place(), [""; 0]);
}

#[test]
fn a_restart_reuses_the_index_and_redoes_what_differs() {
    let broker = indexed(PAIR);
    broker.cli(&["stop"]).exits(0);
    broker.write("b.py", "import a\n\na.one()\n");
    let status = broker.cli(&["index", "status"]).exits(0).last();
    assert_eq!((&status["indexed_files"], &status["pending_files"]), (&json!(1), &json!(1)));
    assert_eq!(references(&broker, "one"), ["b.py:3:resolved"]);
}

#[test]
fn a_damaged_index_is_rebuilt() {
    let broker = indexed(PAIR);
    let (expected, store) = (wait(&broker), broker.state_dir().join("code/store"));
    for ending in ["store", "term", "json"] {
        broker.cli(&["stop"]).exits(0);
        let files = fs::read_dir(store.join("v2")).unwrap().map(|entry| entry.unwrap().path());
        let chosen = files.filter(|path| path.extension().is_some_and(|it| it == ending));
        for path in chosen.chain([store.join("graph")]) {
            let mut bytes = fs::read(&path).unwrap();
            bytes.iter_mut().take(20).for_each(|byte| *byte = !*byte);
            fs::write(path, bytes).unwrap();
        }
        assert_eq!(wait(&broker), expected);
        assert_eq!(references(&broker, "one").len(), 2);
    }
}

#[test]
fn a_long_build_answers_at_once_and_resumes_after_a_crash() {
    const FILES: u64 = 7000;
    let broker = Broker::new(PAIR);
    (2..FILES)
        .for_each(|n| broker.write(format!("d{}/f{n}.sh", n % 7), format!("f{n}() {{ :; }}\n")));
    let map = broker.output("code.map", json!({}));
    assert_eq!(map["coverage"]["complete"], false);
    let text = map["text"].as_str().unwrap();
    assert!(
        text.starts_with("Index coverage: building, 0/7000 files")
            && text.contains("d0/ 999 files, 999 shell"),
        "{text}"
    );

    let done =
        || broker.cli(&["index", "status"]).exits(0).last()["indexed_files"].as_u64().unwrap();
    let before = eventually("the first batch", || Some(done()).filter(|&done| done > 0));
    broker.kill_daemon();
    assert!(done() >= before);
    let status = wait(&broker);
    assert_eq!((&status["indexed_files"], &status["symbols"]), (&json!(FILES), &json!(FILES - 1)));
}

fn everything(broker: &Broker) -> Vec<Value> {
    let mut answers = vec![wait(broker), broker.output("code.map", json!({}))];
    answers.push(broker.output("code.symbols", json!({"path": "."})));
    answers.push(broker.output("code.search", json!({"query": "f1 import f2"})));
    for name in ["f0", "f1", "f2", "f3"] {
        answers.extend(
            ["code.refs", "code.impact"].map(|tool| broker.output(tool, json!({"name": name}))),
        );
    }
    answers
}

#[test]
fn after_random_edits_the_index_equals_one_built_from_scratch() {
    for seed in 0..3 {
        let (broker, mut random) = (indexed(PAIR), fastrand::Rng::with_seed(seed));
        for _ in 0..30 {
            let [path, other] =
                [(); 2].map(|()| broker.root.join(format!("m{}.py", random.u8(..5))));
            let [module, name, own] = [5, 4, 4].map(|count| random.u8(..count));
            match random.u8(..8) {
                0 => drop(fs::remove_file(path)),
                1 => drop(fs::rename(path, other)),
                2 => drop(broker.cli(&["stop"])),
                _ => broker.write(
                    path,
                    format!("from m{module} import f{name}\ndef f{own}():\n    f{name}()\n"),
                ),
            }
            if random.bool() {
                broker.cli(&["index", if random.bool() { "status" } else { "wait" }]).exits(0);
            }
        }
        let (edited, store) = (everything(&broker), broker.state_dir().join("code"));
        broker.cli(&["stop"]).exits(0);
        fs::remove_dir_all(store).unwrap();
        assert_eq!(edited, everything(&broker), "seed {seed}");
    }
}
