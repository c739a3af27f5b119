//! What each tool answers.

use carina_tests::assert_conforms;
use serde_json::json;

use crate::{definitions, indexed, references, rows};

const APP: &str = "//- core/db.py
def connect():
    pass

def unused():
    pass

class Pool:
    def drain(self):
        connect()
//- core/users.py
from core.db import connect as dial
def load():
    return dial()
//- web/views.py
from core.users import load
def page(anything):
    anything.drain()
    return load()
//- tests/test_views.py
from web.views import page
def test_page():
    page(None)
//- other/net.py
import socket
def fetch():
    socket.connect()
";

#[test]
fn outputs_conform_to_their_schemas() {
    let broker = indexed(APP);
    for tool in ["code.symbols", "code.def", "code.refs", "code.impact"] {
        assert_conforms(
            &format!("tools/{tool}.output"),
            &[broker.output(tool, json!({"name": "connect"}))],
        );
    }
    assert_conforms("tools/code.map.output", &[broker.output("code.map", json!({}))]);
    assert_conforms(
        "tools/code.search.output",
        &[broker.output("code.search", json!({"query": "pool"}))],
    );
}

#[test]
fn a_name_is_matched_exactly_unless_it_has_a_wildcard() {
    let broker = indexed(APP);
    let names =
        |arguments| rows(&broker.output("code.symbols", arguments)["symbols"], &["name", "kind"]);
    assert_eq!(names(json!({"name": "conn"})), [""; 0]);
    assert_eq!(names(json!({"name": "*page"})), ["page:function", "test_page:function"]);
    assert_eq!(
        names(json!({"path": "core/db.py"})),
        ["connect:function", "unused:function", "Pool:class", "drain:method"]
    );
    assert_eq!(definitions(&broker, json!({"name": "Pool.drain"})), ["core/db.py:8:resolved"]);
    assert_eq!(definitions(&broker, json!({"name": "Lake.drain"})), [""; 0]);
    assert_eq!(
        broker.output("code.symbols", json!({"path": "core", "limit": 2}))["truncated"],
        true
    );
}

#[test]
fn references_follow_aliases_and_mark_guesses() {
    let broker = indexed(APP);
    assert_eq!(
        references(&broker, "connect"),
        ["core/db.py:9:resolved", "core/users.py:1:resolved", "core/users.py:3:resolved"]
    );
    assert_eq!(references(&broker, "drain"), ["web/views.py:3:name"]);
    assert_eq!(
        definitions(&broker, json!({"path": "web/views.py", "line": 3, "column": 15})),
        ["core/db.py:8:name"]
    );
}

#[test]
fn a_required_name_is_one_reference() {
    let broker =
        indexed("//- a.js\nexports.f = () => 1;\n//- b.js\nvar f = require('./a').f;\nf();\n");
    assert_eq!(references(&broker, "f"), ["b.js:1:resolved", "b.js:2:resolved"]);
}

#[test]
fn impact_gives_depths_links_and_tests_and_keeps_guesses_apart() {
    let broker = indexed(APP);
    let impact = broker.output("code.impact", json!({"name": "connect"}));
    assert_eq!(
        rows(&impact["dependents"], &["name", "depth"]),
        ["drain:1", "load:1", "page:2", "test_page:3"]
    );
    assert_eq!(impact["dependents"][3]["via"], json!(["connect", "load", "page"]));
    assert_eq!(impact["tests"], json!(["tests/test_views.py"]));
    let impact = broker.output("code.impact", json!({"name": "drain"}));
    assert_eq!(
        (&impact["dependents"], rows(&impact["guesses"], &["name"])),
        (&json!([]), vec!["page".into()])
    );
    assert_eq!(
        broker.output("code.impact", json!({"name": "connect", "limit": 1}))["truncated"],
        true
    );
}

#[test]
fn impact_of_a_patch_starts_from_what_it_changed_or_removed() {
    let broker = indexed(APP);
    let impact = |old: &str, new: &str| {
        let patch = broker.output("edit", json!({"path": "core/users.py", "old": old, "new": new}));
        broker.output("code.impact", json!({"patch_id": patch["patch_id"]}))
    };
    let changed = impact("return dial()", "return [dial()]");
    assert_eq!(changed["subjects"], json!(["load"]));
    assert_eq!(rows(&changed["dependents"], &["name"]), ["page", "test_page"]);
    let renamed = impact("def load", "def load_all");
    assert!(rows(&renamed["guesses"], &["name"]).contains(&"page".into()), "{renamed}");
}

#[test]
fn the_map_covers_every_folder_first_and_keeps_to_its_budget() {
    let broker = indexed(APP);
    let map = |arguments| broker.output("code.map", arguments)["text"].as_str().unwrap().to_owned();
    let whole = map(json!({}));
    assert!(
        whole.starts_with("Index coverage: complete; graph: 5 indexed files, 8 symbols, "),
        "{whole}"
    );
    assert!(whole.contains("core/db.py\n  function connect:1 #1 in:3 out:0\n"), "{whole}");
    let files: Vec<_> = whole.lines().filter(|line| line.ends_with(".py")).collect();
    assert_eq!(files.last(), Some(&"core/users.py"), "{whole}");
    assert!(!map(json!({"focus": "web"})).contains("core/"));
    for tokens in [1, 30, 70, 80, 100, 130] {
        let output = broker.output("code.map", json!({"tokens": tokens}));
        assert!(
            output["tokens"].as_u64().unwrap() <= tokens
                && output["text"].as_str().unwrap().len() as u64 <= 3 * tokens
        );
    }
}

#[test]
fn a_file_that_is_too_large_is_named() {
    let broker = indexed(APP);
    broker.write("huge.c", "int x;\n".repeat(700_000));
    assert_eq!(crate::wait(&broker)["skipped"], json!(["huge.c"]));
    assert!(broker.text("code.def", json!({"name": "x"})).contains("such as huge.c"));
}

#[test]
fn bad_arguments_are_explained() {
    let broker = indexed(APP);
    for (tool, arguments, code) in [
        ("code.def", json!({}), "invalid_arguments"),
        ("code.def", json!({"path": "core/db.py", "line": 0, "column": 1}), "invalid_arguments"),
        ("code.def", json!({"path": "core/db.py", "line": 99, "column": 1}), "no_name_there"),
        ("code.symbols", json!({"path": "missing.py"}), "not_indexed"),
        ("code.search", json!({"query": " "}), "invalid_arguments"),
        ("code.impact", json!({"patch_id": "p1"}), "unknown_patch"),
        ("code.map", json!({"focus": "nowhere"}), "not_indexed"),
    ] {
        broker.refused(tool, arguments, "failed", code);
    }
    broker.refused("code.symbols", json!({"path": "../home"}), "denied", "outside_workspace");
}
