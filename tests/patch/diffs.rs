//! Diffs as git and GNU diff write them.

use std::fs;
use std::os::unix::fs::symlink;

use carina_tests::{Run, Scratch};

use crate::support::*;

#[test]
fn a_mail_series_with_every_kind_of_change_applies_and_rolls_back() {
    let text: String = (0..40).map(|n| format!("line {n}\n")).collect();
    let noise: Vec<u8> = (0..9000_u32).map(|n| (n * n / 7) as u8).collect();
    let source =
        Scratch::new("//- gone/last\nx\n//- run.sh\necho\n//- sql\n-- \n-- a\n//- empty\n");
    source.write("copied", &text);
    source.write("moved", text.replace("line", "row"));
    source.write("image", &noise);
    source.git(&["init", "-q"]);
    let commit = |message| {
        source.git(&["add", "-A"]);
        source.git(&["commit", "-q", "-m", message]);
    };
    commit("Start");
    let copy = Scratch::new("");
    write_tree(&copy.root, &source.tree());
    let start = copy.tree();

    fs::remove_dir_all(source.root.join("gone")).unwrap();
    fs::remove_file(source.root.join("empty")).unwrap();
    fs::rename(source.root.join("moved"), source.root.join("né \"w\"\tname")).unwrap();
    chmod(&source.root.join("run.sh"), 0o755);
    symlink("run.sh", source.root.join("link")).unwrap();
    source.write("with space/a copy", text.clone() + "more\n");
    source.write("copied", text.replace("line 3\n", "three\n"));
    source.write("image", [&noise[..], b"tail"].concat());
    source.write("sql", "++ b\n");
    commit("First\n\n- a bullet\n+ a plus\n@@ -1 +1 @@");
    source.write("with space/a copy", text + "more\nand more");
    source.write("new.bin", b"\0\x01");
    fs::remove_file(source.root.join("link")).unwrap();
    source.write("link/now a folder", "x\n");
    commit("Second");

    let options = ["-C", "--binary", "HEAD~2..HEAD"];
    for command in [
        &["format-patch", "--stdout"][..],
        &["log", "-p", "--reverse"],
        &["diff"],
        &["diff", "--no-prefix"],
    ] {
        let patch_id = copy.applies(source.git(&[command, &options].concat()).stdout);
        assert_eq!(as_git_sees(copy.tree()), as_git_sees(source.tree()), "{command:?}");
        copy.call(&["rollback", &patch_id], "").exits(0);
        assert_eq!(copy.tree(), start, "{command:?}");
    }
}

#[test]
fn prefixes_are_detected() {
    let names = [
        ("a/src/f", "b/src/f"),
        ("src/f", "src/f"),
        ("./src/f", "./src/f"),
        ("a/src/f", "a/src/f"),
        ("src/f.orig", "src/f"),
        ("/tmp/v1/src/f\t2024-01-01 10:00:00", "v2/src/f\t2024-01-02 10:00:00"),
    ];
    for (old, new) in names {
        let scratch = Scratch::new("//- src/f\na\n//- f\na\n");
        scratch.applies(format!("--- {old}\n+++ {new}\n@@ -1 +1 @@\n-a\n+b\n"));
        assert_eq!(scratch.read("src/f") + &scratch.read("f"), "b\na\n", "{old}");
    }
}

#[test]
fn a_missing_file_is_not_mistaken_for_its_namesake() {
    let scratch = with_file("a\n");
    let patch = "--- a/src/f\n+++ b/src/f\n@@ -1 +1 @@\n-a\n+b\n";
    assert_has(&scratch.refuses(patch, "not_found"), &["src/f", "-p"]);
    scratch.call(&["apply", "-p", "2"], patch).exits(0);
    assert_eq!(scratch.read("f"), "b\n");
}

#[test]
fn diffs_of_two_folders_create_and_delete() {
    let both =
        Scratch::new("//- v1/d/kept\na\n//- v1/gone\nx\n//- v2/d/kept\nb\n//- v2/new/f\ny\n");
    for command in [&["diff", "-ruN"][..], &["git", "diff", "--no-index"]] {
        let patch = both.command(command[0]).args(&command[1..]).args(["v1", "v2"]).run().exits(1);
        let copy = Scratch::new("//- d/kept\na\n//- gone\nx\n");
        copy.applies(patch.stdout);
        assert_eq!(copy.tree(), read_tree(&both.root.join("v2")), "{command:?}");
    }
}

#[test]
fn a_deletion_is_refused_if_the_file_holds_something_else() {
    let scratch = with_file("a\nlater work\n");
    scratch.refuses("--- a/f\n+++ /dev/null\n@@ -1 +0,0 @@\n-a\n", "no_match");
    let of_empty_file = "diff --git a/f b/f\ndeleted file mode 100644\nindex e69de29..0000000\n";
    scratch.refuses(of_empty_file, "hash_mismatch");
}

#[test]
fn a_binary_patch_needs_its_data_and_its_own_base() {
    let scratch = Scratch::repository("//- f\n\0old");
    scratch.write("f", "\0new");
    let [marker, full] =
        [&["diff"][..], &["diff", "--binary"]].map(|args| scratch.git(args).text());
    assert_has(&scratch.cannot_parse(marker), &["--binary"]);
    assert_has(&scratch.cannot_parse(full.replace("literal 4", "literal 5")), &["damaged"]);
    scratch.refuses(full, "hash_mismatch");
}

#[test]
fn a_diff_reaches_neither_git_nor_anything_outside() {
    let scratch = Scratch::repository("//- f\na\n");
    let create = |path: &str| format!("--- /dev/null\n+++ {path}\n@@ -0,0 +1 @@\n+x\n");
    let outside = scratch.outside.path().join("escaped");
    scratch.refuses(create("b/.git/hooks/pre-commit"), "invalid_path");
    scratch.refuses(create("b/../escaped"), "outside_workspace");
    scratch.refuses(create(outside.to_str().unwrap()), "outside_workspace");
    let link = "diff --git a/l b/l\nnew file mode 120000\n--- /dev/null\n+++ b/l\n@@ -0,0 +1 @@\n+..\n\\ No newline\n";
    scratch.refuses(link.to_owned() + &create("b/l/escaped"), "not_a_directory");
    assert!(!outside.exists());
}
