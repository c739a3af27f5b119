//! What a search prints.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;

use carina_schemas::grep::Record;
use carina_tests::{Scratch, assert_conforms};
use serde_json::json;

use crate::{grep, text};

#[test]
fn a_match_has_its_file_line_text_and_ranges() {
    let scratch = Scratch::new("//- src/a\nbefore\né f(x) \"f(x)\"\r\n");
    let summary = json!({"matches": 1, "files": 1, "searched": 1, "binary": 0, "skipped": 0,
        "ignored": 0, "errors": 0, "truncated": false});
    let expected = [
        json!({"type": "context", "file": "./src/a", "line": 1, "text": "before", "ranges": []}),
        json!({"type": "match", "file": "./src/a", "line": 2, "text": "é f(x) \"f(x)\"",
            "ranges": [[3, 7], [9, 13]]}),
        json!({"type": "summary", "summary": summary}),
    ];
    assert_eq!(grep(&scratch, &["f(x)", "-B1", "./src"]).exits(0).records(), expected);
}

#[test]
fn every_record_is_what_its_wire_type_would_print() {
    let scratch = Scratch::new("");
    let every_byte: Vec<u8> = (1..=127).chain(*b"x\n").chain(128..=255).chain(*b"x").collect();
    scratch.write(OsStr::from_bytes(b"\"\xff"), every_byte);
    scratch.write("binary", "\0x");
    for flag in ["-C1", "-l", "-c", "-M8", "-a"] {
        let outcome = grep(&scratch, &["x", ".", "binary", "missing", flag]).exits(2);
        assert_conforms("grep", &outcome.records());
        for line in outcome.text().lines() {
            let record: Record = serde_json::from_str(line).unwrap();
            assert_eq!(serde_json::to_string(&record).unwrap(), line);
        }
    }
}

#[test]
fn ranges_count_the_exact_bytes_of_text_that_is_not_utf8() {
    let scratch = Scratch::new("");
    scratch.write("a", b"caf\xe9 x\n");
    let found = &grep(&scratch, &["x"]).of_type("match")[0];
    assert_eq!(found["text"], "caf\u{fffd} x");
    assert_eq!(found["text_base64"], "Y2Fm6SB4");
    assert_eq!(found["ranges"], json!([[5, 6]]));
}

#[test]
fn matches_that_span_lines_are_one_record_if_they_share_a_line() {
    let scratch = Scratch::new("//- a\na\nb a\nb\na\nb\n");
    let found = grep(&scratch, &["-U", "a\nb"]).of_type("match");
    let found: Vec<_> =
        found.iter().map(|it| json!([it["line"], it["text"], it["ranges"]])).collect();
    assert_eq!(found, [json!([1, "a\nb a\nb", [[0, 3], [4, 7]]]), json!([4, "a\nb", [[0, 3]]])]);
    assert_eq!(text(&scratch, &["-Uc", "a\nb"]), "a:2\n");
}

#[test]
fn a_long_line_becomes_a_window_of_whole_characters() {
    let scratch = Scratch::new("");
    scratch.write("a", format!("{0}needle{0}needle\n{0}\nneedle\n", "日".repeat(1700)));
    let records = grep(&scratch, &["needle", "-M20", "-A1"]).records();
    assert_eq!(records[0]["text"], "日日needle日日");
    assert_eq!(records[0]["ranges"], json!([[6, 12]]));
    assert_eq!(records[0]["cut"], json!({"before": 5094, "after": 5100}));
    assert_eq!(records[1]["text"], "日".repeat(6));
    assert_eq!(records[2].get("cut"), None);
    assert_eq!(text(&scratch, &["needle", "-M4"]), "a:1:[...]need[...]\na:3:need[...]\n");
}

#[test]
fn patterns_may_look_like_flags_and_may_ask_for_carriage_returns() {
    let scratch = Scratch::new("//- a\n--force\n-i\r\n");
    assert_eq!(text(&scratch, &["--force"]), "a:1:--force\n");
    assert_eq!(
        text(&scratch, &["-A1", "--glob", "a", "--force", "."]),
        "./a:1:--force\n./a-2--i\n"
    );
    assert_eq!(text(&scratch, &["-ga", "-C0", "-force"]), "a:1:--force\n");
    assert_eq!(text(&scratch, &["-e", "-i", "-e", "force", "a"]), "a:1:--force\na:2:-i\n");
    assert_eq!(grep(&scratch, &["--", "-i"]).of_type("match")[0]["line"], 2);
    assert_eq!(text(&scratch, &["-E", r"\r$"]), "a:2:-i\n");
}

#[test]
fn finding_nothing_exits_1_with_a_hint_for_a_regex() {
    let scratch = Scratch::new("//- a\nfoo\n");
    let hint = |args| grep(&scratch, args).exits(1).last()["summary"]["hint"].clone();
    assert!(hint(&["foo|bar"]).as_str().unwrap().contains("-E"));
    assert!(hint(&["bar.baz()"]).is_null());
    assert!(hint(&["-E", "bar|baz"]).is_null());
    assert_eq!(grep(&scratch, &["-q", "bar"]).exits(1).text(), "");
    assert_eq!(grep(&scratch, &["-q", "foo"]).exits(0).text(), "");
}

#[test]
fn bad_input_has_a_code() {
    let scratch = Scratch::new("//- a\n");
    let cases: [(&[&str], _); 8] = [
        (&["-E", "a("], "invalid_regex"),
        (&["-E", "a)(b"], "invalid_regex"),
        (&["-E", r"\p{Nothing}"], "invalid_regex"),
        (&["a\nb"], "invalid_pattern"),
        (&["a", "missing"], "not_found"),
        (&["a", "--files-from=missing"], "not_found"),
        (&["a", "--nonsense"], "usage"),
        (&[], "usage"),
    ];
    for (args, code) in cases {
        let outcome = grep(&scratch, args).exits(2);
        assert_conforms("grep", &outcome.records());
        assert_eq!(outcome.last()["code"], code, "{args:?}");
        assert_eq!(outcome.stderr.lines().count(), 1, "{}", outcome.stderr);
    }
}
