//! The formats that models write, as they write them.

use carina_tests::Scratch;

use crate::support::*;

const FILE: &str = "one\n\ntwo\nthree\nfour\n";
const CHANGED: &str = "one\n\n2\n3\nfour\n";

#[test]
fn every_line_of_a_miscounted_or_unnumbered_hunk_applies() {
    let body = " one\n\n-two\n+2\n-three\n+3\n four\n";
    for header in [
        "@@ -1,3 +1,3 @@",
        "@@ -1,1 +1,1 @@",
        "@@ -1,9 +1,12 @@",
        "@@ -70,5 +70,5 @@",
        "@@",
        "@@ ... @@",
        "@@ -1,5 +1,5",
    ] {
        check(FILE, &diff(&format!("{header}\n{body}")), CHANGED, "exact");
    }
    check(FILE, &diff("@@\none\n\n-two\n-three\n+2\n+3\nfour\n"), CHANGED, "exact");
    check("a\nb\nc\n", &diff("@@ -1 +1 @@\n-a\n+A\nb\n-c\n"), "A\nb\n", "exact");
    check("a\n", &diff("@@ -1 +1 @@\n-a\n+b"), "b\n", "exact");
}

#[test]
fn an_overcounted_hunk_does_not_swallow_the_next_file() {
    let scratch = Scratch::new("//- f\na\n//- g\nb\n");
    scratch.applies(diff("@@ -1,2 +1,2 @@\n-a\n+A\n--- a/g\n+++ b/g\n@@ -1 +1 @@\n-b\n+B\n"));
    assert_eq!(scratch.read("f") + &scratch.read("g"), "A\nB\n");
}

#[test]
fn prose_and_fences_around_a_patch_are_ignored() {
    let hunk = "@@\n-two\n-three\n+2\n+3\n";
    for patch in [diff(hunk), envelope(hunk)] {
        check(FILE, &format!("Here it is:\n\n```diff\n{patch}```\n\n- done\n"), CHANGED, "exact");
        check(FILE, &format!("{patch}\nThis patch:\n- uses digits\n"), CHANGED, "exact");
    }
    check("a\n", &format!("```json\n{}\n```\n", edit("f", "a", "b")), "b\n", "exact");
    check("a\n", &diff("@@ -1 +1 @@\n-a\n+b\n   \n"), "b\n", "exact");
    let fenced = "**f**\n```text\n<<<<<<< SEARCH\ntwo\n=======\n2\n>>>>>>> REPLACE\n```\n\n\
                  ```\n<<<<<<< SEARCH\n2\nthree\n=======\n2\n3\n>>>>>>> REPLACE\n```\n";
    check(FILE, fenced, CHANGED, "exact");
}

#[test]
fn a_patch_saved_with_crlf_or_a_byte_order_mark_means_the_same() {
    let hunk = "@@ -3,2 +3,2 @@\n-two\n-three\n+2\n+3\n";
    let (old, new) = ("two\nthree\n", "2\n3\n");
    for patch in [diff(hunk), envelope(hunk), block(old, new), edit("f", old, new)] {
        check(FILE, &format!("\u{feff}{}", patch.replace('\n', "\r\n")), CHANGED, "exact");
    }
    let utf16: Vec<u8> = "\u{feff}--- a/f".encode_utf16().flat_map(u16::to_le_bytes).collect();
    assert_has(&with_file("").cannot_parse(utf16), &["UTF-16"]);
}

#[test]
fn nothing_is_dropped_silently() {
    let scratch = with_file(FILE);
    let cases = [
        (diff("@@ -3,2 +3,4 @@\n-two\n-three\n+2\n"), "middle of a hunk"),
        (diff("@@\n-two\n```\n+2\n"), "line 6 of the patch: a changed line stands outside"),
        (diff(""), "no hunk"),
        ("@@ -1 +1 @@\n-one\n+1\n".into(), "`---` and `+++`"),
        (envelope("@@\n-two\n").replace("*** End Patch\n", ""), "cut short"),
        (envelope("@@\n-two\n*** Rename File: g\n"), "line 5"),
        (block("two\n", "2\n").replace(">>>>>>> REPLACE\n", ""), "REPLACE"),
        (block("two\n", "2\n").replacen("f\n", "", 1), "no file name"),
        ("\n".into(), "empty"),
        (diff("@@\n-one\n").replace('\n', "\r"), "bare CR"),
        ("{\"files\": [".into(), "JSON"),
    ];
    for (patch, says) in cases {
        assert_has(&scratch.cannot_parse(patch), &[says]);
    }
}

#[test]
fn the_envelope_adds_moves_and_deletes() {
    let scratch = Scratch::new("//- old.py\nx = 1\n//- junk\nj\n");
    scratch.applies(
        "*** Begin Patch\n*** Add File: docs/new file.md\n+# Title\n\n+text\n*** Delete File: junk\n\
         *** Update File: old.py\n*** Move to: src/new.py\n@@\n-x = 1\n+x = 2\n*** End Patch",
    );
    assert_eq!(scratch.read("docs/new file.md"), "# Title\n\ntext\n");
    assert_eq!(scratch.read("src/new.py"), "x = 2\n");
    assert_eq!(scratch.tree().len(), 4);
}

#[test]
fn nothing_is_added_or_moved_onto_an_existing_file() {
    let scratch = Scratch::new("//- f\na\n//- g\nb\n");
    scratch.refuses("*** Begin Patch\n*** Add File: g\n+new\n*** End Patch\n", "already_exists");
    scratch.refuses(envelope("*** Move to: g\n"), "already_exists");
    scratch.refuses("--- /dev/null\n+++ b/g\n@@ -0,0 +1 @@\n+new\n", "already_exists");
    scratch.refuses(block("", "new\n"), "already_exists");
}

#[test]
fn a_divider_inside_a_block_is_refused_unless_longer_markers_settle_it() {
    let file = "Title\n=======\ntext\n";
    with_file(file).refuses(block("Title\n=======\n", "Name\n"), "ambiguous");
    let longer = "f\n<<<<<<<<< SEARCH\nTitle\n=======\n=========\nName\n====\n>>>>>>>>> REPLACE\n";
    check(file, longer, "Name\n====\ntext\n", "exact");
}

#[test]
fn a_block_means_whole_lines() {
    with_file("max = 1\n").refuses(block("x = 1\n", "x = 2\n"), "no_match");
}
