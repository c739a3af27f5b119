//! Verifying and rolling back, with and without later edits.

use std::fs;

use carina_tests::Scratch;
use serde_json::json;

use crate::support::*;

const FILE: &str = "1\n2\n3\n4\n5\n6\n7\n";

#[test]
fn verify_names_what_changed_since() {
    let scratch = with_file(FILE);
    let patch = diff("@@\n-1\n+one\n");
    let patch_id = scratch.applies(&patch);
    assert_eq!(scratch.call(&["verify"], &patch).exits(0).last()["status"], "verified");
    chmod(&scratch.root.join("f"), 0o700);
    assert_has(&scratch.fails(&["verify", &patch_id], "", 1, "modified"), &["f is no longer"]);
    scratch.fails(&["verify", "p9-unknown"], "", 2, "unknown_patch");
}

#[test]
fn folders_come_and_go_as_they_were() {
    let scratch = Scratch::new("//- private/deep/last\nx\n//- file\nf\n//- folder/inner\ni\n");
    fs::create_dir(scratch.root.join("was empty")).unwrap();
    chmod(&scratch.root.join("private"), 0o710);
    let before = scratch.tree();
    let patch_id = scratch.applies(plan(json!([
        {"path": "private/deep/last", "delete": true},
        {"path": "was empty/new/f", "new_content": ""},
        {"path": "file", "move_to": "file/inside"},
        {"path": "folder/inner", "move_to": "folder"},
    ])));
    assert!(!scratch.root.join("private").exists());
    assert_eq!(scratch.read("file/inside") + &scratch.read("folder"), "f\ni\n");
    scratch.call(&["rollback", &patch_id], "").exits(0);
    assert_eq!(scratch.tree(), before);
}

#[test]
fn a_created_folder_stays_if_somebody_has_used_it() {
    let scratch = Scratch::new("");
    let patch_id = scratch.applies(plan(json!([{"path": "new/ours", "new_content": ""}])));
    scratch.write("new/theirs", "kept");
    scratch.call(&["rollback", &patch_id], "").exits(0);
    assert_eq!(scratch.read("new/theirs"), "kept");
    assert_eq!(scratch.tree().len(), 2);
}

#[test]
fn later_edits_elsewhere_are_merged() {
    let scratch = with_file(FILE);
    let patch_id = scratch.applies(edit("f", "1", "one"));
    scratch.write("f", scratch.read("f").replace('7', "seven"));
    chmod(&scratch.root.join("f"), 0o700);
    let edited = scratch.tree();
    let dry = scratch.call(&["rollback", "--dry-run", &patch_id], "").exits(0);
    assert_has(dry.records()[0]["diff"].as_str().unwrap(), &["-one\n+1\n"]);
    assert_eq!(scratch.tree(), edited);
    assert_eq!(
        scratch.call(&["rollback", &patch_id], "").exits(0).records()[0]["matched"],
        "merged"
    );
    let merged = Node::File(0o700, FILE.replace('7', "seven").into());
    assert_eq!(scratch.tree().into_values().collect::<Vec<_>>(), [merged]);
}

#[test]
fn later_work_that_would_be_lost_stops_the_whole_rollback() {
    for path in ["edited", "created", "deleted"] {
        let scratch = Scratch::new("//- edited\na\n//- deleted\nd\n");
        let patch_id = scratch.applies(plan(json!([
            {"path": "edited", "new_content": "b\n"},
            {"path": "created", "new_content": "c\n"},
            {"path": "deleted", "delete": true},
        ])));
        scratch.write(path, "later work\n");
        assert_has(&scratch.fails(&["rollback", &patch_id], "", 1, "rollback_conflict"), &[path]);
    }
}

#[test]
fn a_rollback_follows_no_link() {
    let scratch = Scratch::new("//- d/f\na\n");
    let patch_id = scratch.applies(edit("d/f", "a", "b"));
    fs::rename(scratch.root.join("d"), scratch.root.join("elsewhere")).unwrap();
    std::os::unix::fs::symlink("elsewhere", scratch.root.join("d")).unwrap();
    scratch.fails(&["rollback", &patch_id], "", 1, "rollback_conflict");
}

#[test]
fn a_rollback_can_be_rolled_back_but_not_repeated() {
    let scratch = with_file("a");
    let patch_id = scratch.applies(edit("f", "a", "b"));
    let undone = scratch.call(&["rollback", &patch_id], "").exits(0).last();
    assert_eq!([&undone["status"], &undone["reverts"]], ["rolled_back", &patch_id]);
    scratch.fails(&["rollback", &patch_id], "", 1, "already_rolled_back");
    scratch.call(&["rollback", undone["patch_id"].as_str().unwrap()], "").exits(0);
    assert_eq!(scratch.read("f"), "b");
    scratch.call(&["rollback", &patch_id], "").exits(0);
    assert_eq!(scratch.read("f"), "a");
    scratch.fails(&["rollback"], "", 2, "usage");
}

#[test]
fn the_plan_itself_names_its_transaction() {
    let scratch = with_file(FILE);
    let first = json!({"files": [{"path": "f", "edits": [{"old": "1", "new": "one"}]}]});
    scratch.applies(first.to_string());
    scratch.applies(edit("f", "7", "seven"));
    scratch.call(&["rollback"], format!("{first:#}")).exits(0);
    assert_eq!(scratch.read("f"), FILE.replace('7', "seven"));
    scratch.fails(&["rollback"], edit("f", "never", "applied"), 2, "unknown_patch");
}

#[test]
fn snapshots_roll_back_what_the_journal_never_saw() {
    let scratch = Scratch::new("//- f\nnew\n//- created\nc\n");
    let snapshot = scratch.home.join("snapshot");
    fs::write(&snapshot, "old\n").unwrap();
    let plan = plan(json!([
        {"path": "f", "new_content": "new\n", "snapshot": snapshot, "existed": true},
        {"path": "created", "new_content": "c\n", "snapshot": "", "existed": false},
    ]));
    scratch.write("f", "later work\n");
    scratch.fails(&["rollback"], &plan, 1, "rollback_conflict");
    scratch.write("f", "new\n");
    assert_eq!(scratch.call(&["rollback"], &plan).exits(0).last()["status"], "rolled_back");
    assert_eq!((scratch.read("f").as_str(), scratch.tree().len()), ("old\n", 1));
}
