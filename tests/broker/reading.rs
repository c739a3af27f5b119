//! `read`, `list` and `search`.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;

use carina_tests::{Broker, Run, assert_conforms};
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

const TREE: &str = "//- README.md\nA needle.\n//- src/a.rs\none\ntwo needle\nthree\n//- src/deep/b.rs\nNEEDLE\n//- .gitignore\nbuild/\n";

pub fn column<'a>(records: &'a Value, field: &str) -> Vec<&'a str> {
    records.as_array().unwrap().iter().map(|record| record[field].as_str().unwrap()).collect()
}

#[test]
fn read_gives_the_lines_asked_for_and_the_hash_of_all() {
    let broker = Broker::new(TREE);
    let result = broker.call("read", json!({"path": "src/a.rs", "offset": 2, "limit": 1}));
    assert_conforms("call", std::slice::from_ref(&result));
    assert_conforms("tools/read.output", &[result["output"].clone()]);
    let sha256 = hex::encode(Sha256::digest("one\ntwo needle\nthree\n"));
    let next = json!({"offset": 3, "column": 1});
    assert_eq!(
        result["output"],
        json!({"text": "two needle\n", "sha256": sha256, "total_lines": 3, "truncated": true, "next": next})
    );
    assert_eq!(
        broker.lifecycle(&result["call_id"]),
        ["ToolCallRequested", "ToolCallStarted", "ToolCallCompleted"]
    );
    broker.refused("read", json!({"path": "src/a.rs", "offset": 4}), "failed", "invalid_arguments");
}

#[test]
fn following_next_gives_back_any_file_exactly() {
    let broker = Broker::new("");
    let mut random = fastrand::Rng::with_seed(2);
    for round in 0..6 {
        let mut line = || {
            let length = [0, 3, 80, 80, 45_000][random.usize(..5)];
            (0..length).map(|_| ['a', 'é', '語', '🦀'][random.usize(..4)]).collect::<String>()
        };
        let content = (0..12).map(|_| line()).collect::<Vec<_>>().join(["\n", "\r\n"][round % 2])
            + ["\n", "", "x"][round % 3];
        broker.write("f", &content);
        let (mut arguments, mut text) =
            (json!({"path": "f", "limit": ([1, 5, 100][round % 3])}), String::new());
        loop {
            let page = broker.output("read", arguments.clone());
            assert_eq!(page["total_lines"], content.lines().count());
            text += page["text"].as_str().unwrap();
            let Some(next) = page["next"].as_object() else { break };
            arguments.as_object_mut().unwrap().extend(next.clone());
        }
        assert!(text == content, "round {round}");
    }
}

#[test]
fn a_model_gets_a_bounded_text_and_is_told_how_to_go_on() {
    let broker = Broker::new("");
    broker.write("long.txt", format!("needle {}\n", "x".repeat(250)).repeat(3000));
    for number in 0..700 {
        broker.write(format!("{}/{number}", "folder".repeat(10)), "");
    }
    let calls = [
        ("read", json!({"path": "long.txt"}), "offset=109"),
        ("search", json!({"pattern": "needle"}), "raise limit"),
        ("list", json!({}), "raise limit"),
    ];
    for (tool, arguments, advice) in calls {
        let text = broker.text(tool, arguments);
        assert!((20_000..30_000).contains(&text.len()), "{tool}: {}", text.len());
        assert!(text.lines().last().unwrap().contains(advice), "{tool}: {:?}", text.lines().last());
    }
    assert_eq!(
        broker.text("read", json!({"path": "long.txt", "limit": 4000})).lines().count(),
        3000
    );
    assert_eq!(
        broker.output("search", json!({"pattern": "needle", "limit": 5000}))["matches"]
            .as_array()
            .unwrap()
            .len(),
        3000
    );
}

#[test]
fn read_takes_files_as_people_save_them() {
    let broker = Broker::new("");
    broker.write(
        "wide.txt",
        "\u{feff}né\r\n".encode_utf16().flat_map(u16::to_le_bytes).collect::<Vec<_>>(),
    );
    broker.write("latin.txt", b"n\xe9\n");
    broker.write("empty.txt", "");
    broker.write("program", b"\x7fELF\0\0");
    assert_eq!(broker.output("read", json!({"path": "wide.txt"}))["text"], "né\r\n");
    let latin = broker.output("read", json!({"path": "latin.txt"}));
    assert_eq!((&latin["text"], &latin["text_base64"]), (&json!("n\u{fffd}\n"), &json!("bukK")));
    assert_eq!(broker.text("read", json!({"path": "empty.txt"})), "[empty file]\n");
    broker.refused("read", json!({"path": "program"}), "failed", "binary_file");
}

#[test]
fn what_is_not_a_file_is_refused_without_a_hang() {
    let broker = Broker::new(TREE);
    broker.command("mkfifo").arg("pipe").run().exits(0);
    broker.refused("read", json!({"path": "pipe"}), "failed", "not_a_file");
    broker.refused("read", json!({"path": "src"}), "failed", "is_a_directory");
    for (tool, arguments) in [
        ("read", json!({"path": "gone"})),
        ("list", json!({"path": "gone"})),
        ("search", json!({"pattern": "x", "path": "gone"})),
    ] {
        broker.refused(tool, arguments, "failed", "not_found");
    }
    assert_eq!(broker.output("search", json!({"pattern": "needle"}))["summary"]["skipped"], 1);
}

#[test]
fn every_listed_name_can_be_read() {
    let broker = Broker::new("");
    let names: [&[u8]; 5] = [
        b"quo\"te",
        b"new\nline",
        "narrow\u{202f}space".as_bytes(),
        b"bad\xff/name\xfe",
        b"--help",
    ];
    for name in names {
        broker.write(OsStr::from_bytes(name), "content");
    }
    let listing = broker.output("list", json!({}));
    assert_eq!(listing["files"].as_array().unwrap().len(), names.len());
    for path in column(&listing["files"], "path") {
        assert_eq!(broker.output("read", json!({"path": path}))["text"], "content");
        assert_eq!(
            column(
                &broker.output("search", json!({"pattern": "content", "path": path}))["matches"],
                "file"
            ),
            [path]
        );
    }
    assert!(broker.text("list", json!({})).contains("\"new\\nline\"\n"));
}

#[test]
fn list_narrows_by_path_glob_and_depth() {
    let broker = Broker::new(TREE);
    broker.write("build/out.rs", "");
    let paths = |arguments| column(&broker.output("list", arguments)["files"], "path").join(" ");
    assert_eq!(paths(json!({})), ".gitignore README.md src/a.rs src/deep/b.rs");
    assert_eq!(paths(json!({"path": "src/deep"})), "src/deep/b.rs");
    assert_eq!(
        paths(json!({"glob": ["*.rs", "!deep"], "no_ignore": true})),
        "build/out.rs src/a.rs"
    );
    assert_eq!(broker.text("list", json!({"path": "src", "depth": 1})), "src/deep/\nsrc/a.rs\n");
    let cut = broker.output("list", json!({"limit": 1}));
    assert_eq!(
        (column(&cut["files"], "path"), &cut["truncated"]),
        (vec![".gitignore"], &json!(true))
    );
    assert_conforms("tools/list.output", &[cut]);
}

#[test]
fn the_callers_global_ignore_file_counts() {
    let broker = Broker::new(TREE);
    broker.write("notes.tmp", "needle");
    assert!(broker.text("list", json!({})).contains("notes.tmp"));
    broker.write(broker.home.join("ignored"), "*.tmp\n");
    broker.git(&["config", "--global", "core.excludesFile", "~/ignored"]);
    assert!(!broker.text("list", json!({})).contains("notes.tmp"));
}

#[test]
fn search_finds_literals_and_regexes() {
    let broker = Broker::new(TREE);
    broker.write("flags.txt", "--force a.b\n");
    let output = broker.output("search", json!({"pattern": "needle", "path": "src", "context": 1}));
    assert_eq!(
        output["matches"],
        json!([{"file": "src/a.rs", "line": 2, "text": "two needle", "ranges": [[4, 10]]}])
    );
    assert_conforms("tools/search.output", &[output]);
    assert_eq!(
        broker.text(
            "search",
            json!({"pattern": "needle", "glob": "*.rs", "ignore_case": true, "context": 1})
        ),
        "src/a.rs\n1-one\n2:two needle\n3-three\nsrc/deep/b.rs\n1:NEEDLE\n"
    );
    assert_eq!(broker.text("search", json!({"pattern": "--force"})), "flags.txt\n1:--force a.b\n");
    assert_eq!(
        broker.text("search", json!({"pattern": "one\ntwo"})),
        "src/a.rs\n1:one\ntwo needle\n"
    );
    assert_eq!(
        broker.text("search", json!({"pattern": "^t.*e$", "regex": true})),
        "src/a.rs\n2:two needle\n3:three\n"
    );
    assert!(broker.text("search", json!({"pattern": "^t.*e$"})).contains("regex=true"));
}

#[test]
fn a_match_in_a_long_line_comes_with_a_window_around_it() {
    let broker = Broker::new("");
    broker.write("bundle.js", format!("{0}needle{0}\n", "é".repeat(2500)));
    let text = broker.text("search", json!({"pattern": "needle"}));
    assert!(
        text.len() < 500
            && text.contains("1:…é")
            && text.contains("éneedleé")
            && text.ends_with("é…\n"),
        "{text}"
    );
}

#[test]
fn diff_compares_files_and_folders_and_shows_no_secret() {
    let broker = Broker::new("//- old/a.txt\none\n//- new/a.txt\ntwo\n");
    broker.write("new/.env", "hunter2\n");
    let output = broker.output("diff", json!({"a": "old", "b": "new"}));
    assert!(
        output["diff"].as_str().unwrap().ends_with("@@ -1 +1 @@\n-one\n+two\n")
            && !output.to_string().contains("hunter2"),
        "{output}"
    );
    assert_conforms("tools/diff.output", &[output]);
    assert_eq!(
        broker.text("diff", json!({"a": "old/a.txt", "b": "old/a.txt"})),
        "[no differences]\n"
    );
    broker.refused("diff", json!({"a": "old/a.txt", "b": "new/.env"}), "denied", "secret_file");
    broker.refused(
        "diff",
        json!({"a": "old/a.txt", "b": "../home"}),
        "denied",
        "outside_workspace",
    );
    broker.refused("diff", json!({"a": "old/a.txt", "b": "gone"}), "failed", "not_found");
    broker.write("new/long.txt", "line\n".repeat(50_000));
    assert!((20_000..30_000).contains(&broker.text("diff", json!({"a": "old", "b": "new"})).len()));
}
