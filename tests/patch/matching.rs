//! Old text is found in spite of what its writer could not see, and nowhere else.

use serde_json::json;

use crate::support::*;

/// The same change of whole lines in every format.
fn in_every_format(old: &str, new: &str) -> [String; 4] {
    let (old_lines, new_lines): (Vec<_>, Vec<_>) = (old.lines().collect(), new.lines().collect());
    let same = |(a, b): &(&&str, &&str)| a == b;
    let head = old_lines.iter().zip(&new_lines).take_while(same).count();
    let tails = old_lines[head..].iter().rev().zip(new_lines[head..].iter().rev());
    let tail = tails.take_while(same).count();
    let runs = [
        (' ', &old_lines[..head]),
        ('-', &old_lines[head..old_lines.len() - tail]),
        ('+', &new_lines[head..new_lines.len() - tail]),
        (' ', &old_lines[old_lines.len() - tail..]),
    ];
    let marked =
        runs.iter().flat_map(|(mark, run)| run.iter().map(move |line| format!("{mark}{line}\n")));
    let hunk = format!("@@\n{}", marked.collect::<String>());
    [edit("f", old, new), diff(&hunk), envelope(&hunk), block(old, new)]
}

#[track_caller]
fn check_all(before: &[u8], old: &str, new: &str, after: &[u8], matched: &str) {
    in_every_format(old, new).iter().for_each(|patch| check(before, patch, after, matched));
}

#[track_caller]
fn all_refuse(before: &str, old: &str, new: &str, code: &str, says: &[&str]) {
    for patch in in_every_format(old, new) {
        assert_has(&with_file(before).refuses(patch, code), says);
    }
}

#[test]
fn untouched_lines_keep_their_endings_and_new_ones_take_their_neighbours() {
    let (old, new) = ("a\nb\nc\n", "a\nB\nB2\nc\n");
    check_all(b"a\r\nb\r\nc\r\n", old, new, b"a\r\nB\r\nB2\r\nc\r\n", "line_endings");
    check_all(b"a\nb\r\nc\nd\r\n", old, new, b"a\nB\r\nB2\r\nc\nd\r\n", "line_endings");
    check_all(b"a\r\nb\nc\r\n", old, new, b"a\r\nB\nB2\nc\r\n", "line_endings");
    check_all(b"a\r\nc\r\n", "a\nc\n", "a\nb\nc\n", b"a\r\nb\r\nc\r\n", "line_endings");
    check(
        "x = 1;\r\ny\r\n",
        &edit("f", "1;", "1;\nz = 2;"),
        "x = 1;\r\nz = 2;\r\ny\r\n",
        "line_endings",
    );
    check("a\r\nb\r\n", &edit("f", "\nb", "\nc\nb"), "a\r\nc\r\nb\r\n", "line_endings");
    check("a\r\nb\r\n", &envelope("@@ a\n+new\n"), "a\r\nnew\r\nb\r\n", "line_endings");
    check("a\nb\n", &edit("f", "a\r\nb", "a\r\nc"), "a\nc\n", "line_endings");
}

#[test]
fn a_patch_that_spells_out_endings_can_change_them() {
    check("a\r\nb\r\n", &edit("f", "a\r\n", "a\n"), "a\nb\r\n", "exact");
    check("a\nb\n", &diff("@@ -1,2 +1,2 @@\n-a\n+a\r\n b\n"), "a\r\nb\n", "exact");
}

#[test]
fn a_byte_order_mark_stays() {
    check_all(b"\xef\xbb\xbfa\nb\n", "a\nb\n", "A\nb\n", b"\xef\xbb\xbfA\nb\n", "exact");
    check_all(b"\xef\xbb\xbfa\n", "a\n", "top\na\n", b"\xef\xbb\xbftop\na\n", "exact");
}

#[test]
fn bytes_that_are_not_utf8_stay() {
    check_all(b"caf\xe9\na\n\xff\0\n", "a\n", "b\n", b"caf\xe9\nb\n\xff\0\n", "exact");
}

#[test]
fn the_end_of_the_file_stays_as_it_was() {
    for patch in &in_every_format("b\n", "B\nC\n")[1..] {
        check("a\nb", patch, "a\nB\nC", "exact");
        check("a\r\nb", patch, "a\r\nB\r\nC", "line_endings");
    }
    check("a\nb", &edit("f", "b\n", "B\n"), "a\nB", "line_endings");
    check("a\nb", &envelope("@@\n b\n+c\n*** End of File\n"), "a\nb\nc", "exact");
    check_all(b"a\nb\n\n\n", "b\n", "B\n", b"a\nB\n\n\n", "exact");
    let marker = "\\ No newline at end of file\n";
    check("a", &diff(&format!("@@ -1 +1 @@\n-a\n{marker}+a\n")), "a\n", "exact");
    check("a\n", &diff(&format!("@@ -1 +1 @@\n-a\n+a\n{marker}")), "a", "exact");
    check("a\nb\n", &diff(&format!("@@ -1 +1 @@\n-a\n+A\n{marker}")), "A\nb\n", "exact");
}

#[test]
fn trailing_space_is_overlooked_and_kept() {
    check_all(b"a  \nb\t\nc\n", "a\nb\nc\n", "a\nB\nc\n", b"a  \nB\nc\n", "trailing_space");
}

#[test]
fn indentation_follows_the_file() {
    let (old, new) = ("if x:\n    y\n", "if x:\n    y\n\n    if z:\n        w\n");
    let deeper = b"  if x:\n      y\n\n      if z:\n          w\n";
    check_all(b"  if x:\n      y\n", old, new, deeper, "indentation");
    check_all(b"if x:\n\ty\n", old, new, b"if x:\n\ty\n\n\tif z:\n\t\tw\n", "indentation");
    check_all(b"a\n  b\n", "    a\n      b\n", "    a\n      c\n", b"a\n  c\n", "indentation");
    check_all(b"a\n    b\n", "a\n\tb\n", "a\n\t\tc\n", b"a\n        c\n", "indentation");
}

#[test]
fn indentation_that_no_one_shift_explains_is_refused() {
    let says = ["indented differently"];
    all_refuse("a\n  b\n    c\n", "a\nb\nc\n", "a\nB\nc\n", "no_match", &says);
    all_refuse("\ta\n\tb\n", "a\nb\n", "a\n    c\nb\n", "no_match", &says);
    all_refuse("a\nb\n", "  a\n  b\n", "  a\nc\n  b\n", "no_match", &says);
}

#[test]
fn an_exact_match_beats_a_shifted_one() {
    check_all(b"  a\n  b\na\nb\n", "a\nb\n", "a\nc\n", b"  a\n  b\na\nc\n", "exact");
}

#[test]
fn text_that_occurs_twice_is_refused_with_both_lines() {
    all_refuse("x\na\ny\nz\na\n", "a\n", "b\n", "ambiguous", &["f: ", "lines 2, 5"]);
    all_refuse("a\r\nx\na\n", "a\n", "b\n", "ambiguous", &["lines 1, 3"]);
    with_file("aaa").refuses(edit("f", "aa", "b"), "ambiguous");
    with_file("a").refuses(edit("f", "", "b"), "ambiguous");
}

#[test]
fn all_replaces_every_occurrence_and_edits_build_on_each_other() {
    let edits = json!([{"old": "a", "new": "b", "all": true}, {"old": "b b", "new": "c"}]);
    check("a a\na\n", &plan(json!([{"path": "f", "edits": edits}])), "c\nb\n", "exact");
}

#[test]
fn an_invented_middle_is_refused_with_the_nearest_real_text() {
    let file = "zero\nfn start() {\n    let real = 1;\n}\nlast\n";
    let says = ["line 3 is `    let real = 1;`, not `    invented();`", "2\tfn start() {\n"];
    all_refuse(file, "fn start() {\n    invented();\n}\n", "gone\n", "no_match", &says);
    all_refuse(file, "let reel = 1;\n", "x\n", "no_match", &["3\t    let real = 1;"]);
    let second_fails = diff("@@\n-zero\n+0\n@@\n-missing\n+x\n");
    assert_has(&with_file(file).refuses(second_fails, "no_match"), &["f: hunk 2: "]);
}

#[test]
fn an_encoding_is_named_as_the_cause() {
    let refusal = |file: &[u8]| with_file(file).refuses(edit("f", "café", "thé"), "no_match");
    assert_has(&refusal(b"return \"caf\xe9\"\n"), &["line 1", "not UTF-8"]);
    assert_has(&refusal("return \"cafe\u{301}\"\n".as_bytes()), &["line 1", "combining accents"]);
    let unpaired = with_file(b"\xff\xfea\0\0\xd8").refuses(edit("f", "a", "c"), "invalid_encoding");
    assert_has(&unpaired, &["UTF-16"]);
    let wide = with_file(b"\xff\xfe\0\0a\0\0\0").refuses(edit("f", "a", "xyz"), "invalid_encoding");
    assert_has(&wide, &["UTF-32"]);
}

#[test]
fn utf16_is_edited_as_text_and_stays_utf16() {
    for order in [u16::to_le_bytes, u16::to_be_bytes] {
        let saved = |text| Vec::from_iter(format!("\u{feff}{text}").encode_utf16().flat_map(order));
        let (before, after) = (saved("café\r\nx 🙂\r\n"), saved("thé\r\nx 🙂\r\n"));
        check_all(&before, "café\nx 🙂\n", "thé\nx 🙂\n", &after, "line_endings");
        // One letter is also one of the file's bytes.
        check(&before, &edit("f", "x", "yz"), saved("café\r\nyz 🙂\r\n"), "exact");
    }
    check(b"\xff\xfea\0b\0", &edit("f", "b\0", "c\0"), b"\xff\xfea\0c\0", "exact");
}

#[test]
fn line_numbers_settle_ambiguity_but_nearness_does_not() {
    let file = "a\nx\ny\nz\na\n";
    check(file, &diff("@@ -5 +5 @@\n-a\n+b\n"), "a\nx\ny\nz\nb\n", "exact");
    with_file(file).refuses(diff("@@ -4 +4 @@\n-a\n+b\n"), "ambiguous");
    let drifted = diff("@@ -1 +1 @@\n-top\n+TOP\n@@ -2 +2 @@\n-a\n+b\n");
    check("new\nnew\ntop\na\na\n", &drifted, "new\nnew\nTOP\nb\na\n", "exact");
}

#[test]
fn anchors_settle_ambiguity() {
    let file = "class A:\n  def f():\n    go\nclass B:\n  def f():\n    go\n  def g():\n    go\n";
    let patch = envelope("@@ class B\n@@ def f():\n-    go\n+    stop\n");
    check(file, &patch, file.replace("go\n  def g", "stop\n  def g"), "exact");
    let scratch = with_file(file);
    scratch.refuses(envelope("@@ def f():\n-    go\n+    stop\n"), "ambiguous");
    scratch.refuses(envelope("@@ class B:\n-    go\n+    stop\n"), "ambiguous");
    scratch.refuses(envelope("@@ class C:\n-class A:\n+x\n"), "no_match");
    scratch.refuses(envelope("@@ class B:\n-class A:\n+x\n"), "no_match");
    let stale_numbers = diff("@@ -40 +40 @@ def g():\n-    go\n+    stop\n");
    check(file, &stale_numbers, file.replace("g():\n    go", "g():\n    stop"), "exact");
}

#[test]
fn added_lines_alone_go_after_their_anchor_or_nowhere() {
    check("a\nb\nc\n", &envelope("@@ b\n+new\n"), "a\nb\nnew\nc\n", "exact");
    check("a\n", &envelope("@@\n+new\n*** End of File\n"), "a\nnew\n", "exact");
    check("a\nb\n", &diff("@@ -1,0 +2 @@\n+new\n"), "a\nnew\nb\n", "exact");
    with_file("a\n").refuses(envelope("@@\n+new\n"), "ambiguous");
    with_file("a\n").refuses(diff("@@ -9,0 +10 @@\n+new\n"), "no_match");
}

#[test]
fn hunks_may_come_in_any_order_but_not_overlap() {
    check("a\nb\nc\n", &diff("@@\n b\n-c\n+C\n@@\n-a\n+A\n b\n"), "A\nb\nC\n", "exact");
    with_file("a\nb\n").refuses(diff("@@\n-a\n-b\n@@\n-b\n+B\n"), "overlapping_hunks");
}

#[test]
fn a_diff_does_not_apply_twice() {
    let cases = [
        ("a\nb\n", "@@ -1,2 +1,3 @@\n a\n b\n+c\n"),
        ("a\nb\n", "@@ -1,2 +1,3 @@\n+top\n a\n b\n"),
        ("x\na\nx\na\n", "@@ -1,2 +1,2 @@\n x\n-a\n+b\n"),
    ];
    for (file, hunk) in cases {
        let scratch = with_file(file);
        scratch.applies(diff(hunk));
        scratch.refuses(diff(hunk), "already_applied");
    }
}
