//! Two files.

use carina_tests::{Run, Scratch, assert_conforms};
use serde_json::{Value, json};

use crate::diff;

fn pair(old: impl AsRef<[u8]>, new: impl AsRef<[u8]>) -> Scratch {
    let scratch = Scratch::new("");
    scratch.write("a", old);
    scratch.write("b", new);
    scratch
}

#[test]
fn records_give_each_line_its_number_and_exact_bytes() {
    let scratch = pair("same\nold\r\n", b"same\ncaf\xe9\nlast");
    let records = diff(&scratch, &["a", "b"]).exits(1).records();
    assert_conforms("diff", &records);
    let summary = json!({"files": 1, "changed_lines": 3, "added": 2, "removed": 1, "skipped": 0});
    assert_eq!(
        Value::from(records),
        json!([
            {"type": "file", "path": "b", "old_path": "a", "status": "modified", "old_mode": "100644",
             "new_mode": "100644", "binary": false, "added": 2, "removed": 1},
            {"type": "hunk", "old_start": 1, "old_lines": 2, "new_start": 1, "new_lines": 3, "heading": ""},
            {"type": "context", "old_line": 1, "new_line": 1, "text": "same"},
            {"type": "change", "op": "-", "line": 2, "text": "old", "ending": "crlf"},
            {"type": "change", "op": "+", "line": 2, "text": "caf\u{fffd}", "text_base64": "Y2Fm6Q=="},
            {"type": "change", "op": "+", "line": 3, "text": "last", "ending": "none"},
            {"type": "summary", "summary": summary},
        ])
    );
}

#[test]
fn the_exit_status_tells_same_from_different_from_error() {
    let scratch = pair("x\n", "x\n");
    assert_eq!(diff(&scratch, &["a", "b"]).exits(0).last()["summary"]["changed_lines"], 0);
    assert_eq!(diff(&scratch, &["a", "b", "--format=text"]).exits(0).text(), "");
    assert_eq!(diff(&scratch, &["a", "missing"]).exits(2).last()["code"], "not_found");
    assert_eq!(diff(&scratch, &["-", "-"]).exits(2).last()["code"], "usage");
    std::fs::File::create(scratch.root.join("b")).unwrap().set_len((1 << 30) + 1).unwrap();
    assert_eq!(diff(&scratch, &["a", "b"]).exits(2).last()["code"], "too_large");
}

#[test]
fn hunks_are_those_of_git() {
    let function =
        |n: usize| format!("int f{n}(void)\n{{\n\tint a = {n};\n\n\treturn a + {n};\n}}\n\n");
    let old: String = (0..60).map(function).collect();
    let edits = [
        format!("top\n{old}"),
        old.replace("a + 30;", "0;").replace("a + 31;", "1;").replace("a + 50;", "2;"),
        old.replace(&function(20), &(function(20) + &function(99))),
        old.trim_end().to_owned(),
        String::new(),
    ];
    for (new, context) in
        edits.iter().flat_map(|new| ["-U0", "-U3", "-U50"].map(|context| (new, context)))
    {
        let scratch = pair(&old, new);
        let ours = diff(&scratch, &["a", "b", "--format=text", context]).exits(1).text();
        let git =
            scratch.command("git").args(["diff", "--no-index", context, "a", "b"]).run().text();
        assert_eq!(ours[ours.find("@@").unwrap()..], git[git.find("@@").unwrap()..]);
    }
}

#[test]
fn a_patch_names_the_file_that_it_changes() {
    let scratch = pair("x\n", "y\n");
    let patch = "diff --git a/a b/a\n--- a/a\n+++ b/a\n@@ -1 +1 @@\n-x\n+y\n";
    let absolute = scratch.root.join("a");
    for (args, input) in [(["./a", "b"], ""), ([absolute.to_str().unwrap(), "-"], "y\n")] {
        let outcome = scratch.tool("carina-diff").args(args).arg("--format=text").run_with(input);
        assert_eq!(outcome.exits(1).text(), patch);
    }
    let added = diff(&scratch, &["/dev/null", "b", "--format=text"]).exits(1).text();
    assert!(
        added.starts_with("diff --git a/b b/b\nnew file mode 100644\n--- /dev/null\n"),
        "{added}"
    );
}

#[test]
fn white_space_can_be_ignored_by_degrees() {
    let scratch = pair("a\nb\nc d\ne f\ng\n", "a\r\nb \nc   d\nef\nG\n");
    let flags = ["-U3", "--ignore-cr-at-eol", "-Z", "-b", "-w"];
    let added =
        flags.map(|flag| diff(&scratch, &["a", "b", flag]).last()["summary"]["added"].clone());
    assert_eq!(added, [5, 4, 3, 2, 1]);
    diff(&pair("a b\n", " ab"), &["a", "b", "-w"]).exits(0);
}

#[test]
fn word_ranges_cover_what_changed() {
    let scratch = pair("let größe = old(1);\n", "let größe = newer(1, 2);\n");
    let changes = diff(&scratch, &["a", "b", "--words"]).exits(1).of_type("change");
    assert_eq!(changes[0]["ranges"], json!([[14, 17]]));
    assert_eq!(changes[1]["ranges"], json!([[14, 19], [21, 24]]));
}

#[test]
fn a_patch_is_about_as_small_as_that_of_git() {
    let mut rng = fastrand::Rng::with_seed(1);
    let noise: Vec<u8> = (0..50_000).map(|_| rng.u8(..)).collect();
    let other: Vec<u8> = (0..5000).map(|_| rng.u8(..)).collect();
    let scratch = pair(&noise, [&noise[25_000..], &other, &noise[..20_000]].concat());
    let ours = diff(&scratch, &["a", "b", "--format=text"]).exits(1).stdout.len();
    let git = scratch.command("git").args(["diff", "--no-index", "--binary", "a", "b"]).run();
    assert!(ours * 100 <= git.stdout.len() * 105, "{ours} against {}", git.stdout.len());
    let marker = diff(&scratch, &["a", "b", "--format=text", "--no-binary"]).text();
    assert!(marker.ends_with("Binary files a/a and b/a differ\n"), "{marker}");
}
