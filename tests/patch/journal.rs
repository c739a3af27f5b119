//! Listing the journal, its size cap, and damage to it.

use std::fs;

use carina_tests::Scratch;
use serde_json::{Value, json};

use crate::support::*;

#[test]
fn transactions_are_listed_newest_first_and_shown_with_their_diffs() {
    let scratch = with_file("a\n");
    let labelled = json!({"label": "me", "files": [{"path": "f", "new_content": "b\n"}]});
    let patch_id = scratch.applies(labelled.to_string());
    scratch.call(&["rollback", &patch_id, "--label", "you"], "").exits(0);
    let brief = |record: &Value| {
        json!([record["label"], record["paths"], record["reverts"], record["rolled_back"]])
    };
    let listed: Vec<_> =
        scratch.call(&["list"], "").exits(0).of_type("transaction").iter().map(brief).collect();
    assert_eq!(listed, [json!(["you", ["f"], patch_id, false]), json!(["me", ["f"], null, true])]);
    let shown = scratch.call(&["show", &patch_id, "--format", "text"], "").exits(0).text();
    assert_has(&shown, &["f  [me]  (rolled back)\nmodify f\n", "-a\n+b\n"]);
}

#[test]
fn the_oldest_transactions_go_when_the_journal_is_full() {
    let scratch = with_file("0".repeat(20_000));
    let apply = |n: usize, limit: &str| {
        let write =
            plan(json!([{"path": "f", "new_content": (n % 10).to_string().repeat(20_000)}]));
        let result = scratch.call(&["apply", "--journal-limit", limit], write).exits(0).last();
        result["patch_id"].as_str().unwrap().to_owned()
    };
    let patch_ids: Vec<_> = (1..=12).map(|n| apply(n, "200000")).collect();
    let sizes =
        journal(&scratch).read_dir().unwrap().map(|entry| entry.unwrap().metadata().unwrap().len());
    assert!((100_000..=200_000).contains(&sizes.sum::<u64>()));
    scratch.fails(&["rollback", &patch_ids[0]], "", 2, "unknown_patch");
    let too_large_alone = apply(13, "1");
    scratch.call(&["rollback", &too_large_alone], "").exits(0);
    assert_eq!(scratch.read("f"), "2".repeat(20_000));
}

#[test]
fn a_lost_or_stale_head_loses_no_transaction_and_redoes_none() {
    let scratch = with_file("a");
    scratch.applies(edit("f", "a", "b"));
    let head = journal(&scratch).join("head");
    let stale = fs::read(&head).unwrap();
    scratch.applies(edit("f", "b", "c"));
    scratch.applies(plan(json!([{"path": "f", "delete": true}])));
    scratch.write("f", "c");
    for content in [&stale[..], b""] {
        fs::write(&head, content).unwrap();
        assert_eq!(scratch.call(&["list"], "").exits(0).of_type("transaction").len(), 3);
        assert_eq!(scratch.read("f"), "c");
    }
}

#[test]
fn a_damaged_or_newer_record_is_never_restored_from() {
    let scratch = with_file("precious");
    let patch_id = scratch.applies(edit("f", "precious", "new"));
    let path = journal(&scratch).join("1");
    let record = fs::read_to_string(&path).unwrap();
    for (good, bad) in [("precious", "previous"), ("carina-journal 1", "carina-journal 2")] {
        fs::write(&path, record.replace(good, bad)).unwrap();
        scratch.fails(&["rollback", &patch_id], "", 2, "journal_damaged");
    }
}

#[test]
fn a_large_transaction_rolls_back_even_if_a_hard_link_was_written_since() {
    let scratch = Scratch::new("");
    (0..100).for_each(|n| scratch.write(format!("{}/{n}", n % 7), format!("old {n}\n")));
    let other_link = scratch.home.join("link");
    fs::hard_link(scratch.root.join("0/0"), &other_link).unwrap();
    let before = scratch.tree();
    let entry =
        |n: u8| json!({"path": format!("{}/{n}", n % 7), "edits": [{"old": "old", "new": "new"}]});
    let patch_id = scratch.applies(plan((0..100).map(entry).collect()));
    fs::write(other_link, "overwritten").unwrap();
    assert_eq!(scratch.read("1/99"), "new 99\n");
    scratch.call(&["rollback", &patch_id], "").exits(0);
    assert_eq!(scratch.tree(), before);
}
