//! The JSON plan, and what a file keeps when it is changed.

use std::ffi::OsStr;
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{MetadataExt, chown, symlink};

use carina_tests::{Run, Scratch, assert_conforms};
use serde_json::json;
use sha2::{Digest, Sha256};

use crate::support::*;

#[test]
fn records_describe_each_file_and_conform() {
    let scratch = Scratch::new("//- edited\na\n//- gone\ng\n//- moved\nm\n//- same\ns\n");
    let entries = json!([
        {"path": "edited", "edits": [{"old": "a", "new": "bb"}], "executable": true},
        {"path": "gone", "delete": true},
        {"path": "moved", "move_to": "there"},
        {"path": "new/file", "new_content": "n\n", "existed": false, "snapshot": ""},
        {"path": "same", "new_content": "s\n"},
        {"path": "there", "copy_to": "twin"},
    ]);
    assert_conforms("patch-plan", &[json!({ "files": entries })]);
    let before = scratch.tree();
    let dry = scratch.call(&["dry-run"], plan(entries.clone())).exits(0);
    assert_eq!(
        dry.last(),
        json!({"type": "result", "status": "dry_run_ok", "files": 6, "patch_id": null})
    );
    assert_eq!(scratch.tree(), before);
    assert_eq!(scratch.state.read_dir().unwrap().count(), 0);

    let applied = scratch.call(&["apply", "--diff"], plan(entries)).exits(0);
    let files = applied.of_type("file");
    assert_eq!(files, dry.of_type("file"));
    let actions: Vec<_> = files.iter().map(|file| file["action"].as_str().unwrap()).collect();
    assert_eq!(actions, ["modify", "delete", "create", "unchanged", "move", "copy"]);
    let sha256 = hex::encode(Sha256::digest("bb\n"));
    assert_eq!(files[0]["after"], json!({"sha256": sha256, "size": 3, "mode": "100755"}));
    assert_has(
        files[0]["diff"].as_str().unwrap(),
        &["new mode 100755\n", "@@ -1 +1 @@\n-a\n+bb\n"],
    );

    let patch_id = applied.last()["patch_id"].as_str().unwrap().to_owned();
    for command in ["verify", "show", "rollback", "rollback"] {
        assert_conforms("patch", &scratch.call(&[command, &patch_id], "").records());
    }
    assert_conforms("patch", &applied.records());
    assert_eq!(scratch.tree(), before);
}

#[test]
fn entries_that_ask_for_nothing_or_too_much_are_refused() {
    let scratch = with_file("a");
    for entry in [
        json!({"path": "f"}),
        json!({"path": "f", "edits": []}),
        json!({"path": "f", "content": "b"}),
        json!({"path": "f", "new_content": "b", "delete": true}),
        json!({"path": "f", "new_content": "b", "edits": [{"old": "a", "new": "b"}]}),
        json!({"path": "f", "edits": [{"old": "a", "new": "b", "replace_all": true}]}),
    ] {
        scratch.refuses(plan(json!([entry])), "invalid_plan");
    }
}

#[test]
fn one_failing_file_of_five_changes_nothing() {
    let scratch = Scratch::new("//- 1\na\n//- 2\na\n//- 3\na\n//- 4\nother\n//- 5\na\n");
    let entry = |n: u8| json!({"path": n.to_string(), "edits": [{"old": "a", "new": "b"}]});
    assert_has(&scratch.refuses(plan((1..=5).map(entry).collect()), "no_match"), &["4: edit 1"]);
}

#[test]
fn the_expected_hash_guards_content_not_times() {
    let scratch = with_file("a");
    let guarded = |content: &str| {
        plan(
            json!([{"path": "f", "new_content": "b", "expected_sha256": hex::encode(Sha256::digest(content))}]),
        )
    };
    scratch.refuses(guarded("stale"), "hash_mismatch");
    scratch.write("f", "a");
    scratch.applies(guarded("a"));
    fs::remove_file(scratch.root.join("f")).unwrap();
    scratch.refuses(guarded("b"), "hash_mismatch");
}

#[test]
fn mode_owner_and_extended_attributes_stay() {
    let scratch = with_file("a\n");
    let path = scratch.root.join("f");
    let python = |code: &str| scratch.command("python3").args(["-c", code]).run().exits(0).text();
    python("import os; os.setxattr('f', 'user.note', b'kept')");
    if nix::unistd::geteuid().is_root() {
        chown(&path, Some(1234), Some(5678)).unwrap();
    }
    chmod(&path, 0o2751);
    let attributes = || {
        let metadata = path.metadata().unwrap();
        (
            metadata.mode(),
            metadata.uid(),
            metadata.gid(),
            python("import os; print(os.getxattr('f', 'user.note'))"),
        )
    };
    let before = attributes();
    scratch.applies(edit("f", "a", "b"));
    assert_eq!(attributes(), before);
    let deletion = scratch.applies(plan(json!([{"path": "f", "delete": true}])));
    scratch.call(&["rollback", &deletion], "").exits(0);
    assert_eq!(attributes(), before);
}

#[test]
fn content_goes_through_a_link_but_deletion_does_not() {
    let scratch = Scratch::new("//- real/f\na\n");
    symlink("real/f", scratch.root.join("link")).unwrap();
    symlink(scratch.root.join("real"), scratch.root.join("absolute")).unwrap();
    scratch.applies(edit("link", "a", "b"));
    scratch.applies(edit("absolute/f", "b", "c"));
    assert!(scratch.root.join("link").is_symlink());
    for path in ["link", "absolute/f"] {
        scratch.fails(&["apply", "--no-follow"], edit(path, "c", "d"), 1, "link_refused");
    }
    scratch
        .call(&["apply", "--no-follow"], plan(json!([{"path": "link", "delete": true}])))
        .exits(0);
    assert!(!scratch.root.join("link").is_symlink());
    assert_eq!(scratch.read("real/f"), "c\n");
}

#[test]
fn a_hard_link_is_replaced_and_never_written_through() {
    let scratch = with_file("a\n");
    let store = scratch.outside.path().join("store");
    fs::hard_link(scratch.root.join("f"), &store).unwrap();
    let file = &scratch.call(&["apply"], edit("f", "a", "b")).exits(0).records()[0];
    assert_has(file["notes"][0].as_str().unwrap(), &["hard links"]);
    assert_eq!(scratch.read("f") + &scratch.read(store), "b\na\n");
}

#[test]
fn only_an_absolute_path_without_root_may_leave() {
    let scratch = Scratch::new("");
    let outside = scratch.home.join("f");
    fs::write(&outside, "a").unwrap();
    symlink(&scratch.home, scratch.root.join("door")).unwrap();
    let through_link = scratch.root.join("door/f");
    for path in ["../home/f", "door/f", through_link.to_str().unwrap()] {
        scratch.refuses(edit(path, "a", "b"), "outside_workspace");
    }
    let absolute = edit(outside.to_str().unwrap(), "a", "b");
    scratch.fails(&["apply", "--root", "."], &absolute, 1, "outside_workspace");
    let patch_id = scratch.applies(&absolute);
    assert_eq!(scratch.read(&outside), "b");
    scratch.fails(&["rollback", &patch_id, "--root", "."], "", 1, "outside_workspace");
    scratch.call(&["rollback", &patch_id], "").exits(0);
    assert_eq!(scratch.read(&outside), "a");
}

#[test]
fn what_is_not_a_file_is_refused() {
    let scratch = Scratch::new("//- folder/f\na\n");
    let write = |path: &str| plan(json!([{"path": path, "new_content": "x"}]));
    scratch.refuses(write("folder"), "is_a_directory");
    scratch.refuses(write("folder/f/inner"), "not_a_directory");
    scratch.refuses(plan(json!([{"path": "folder", "delete": true}])), "is_a_directory");
    for path in ["", ".", "new/", "a\0b"] {
        scratch.refuses(write(path), "invalid_path");
    }
    nix::unistd::mkfifo(&scratch.root.join("pipe"), nix::sys::stat::Mode::S_IRWXU).unwrap();
    assert_eq!(scratch.call(&["apply"], write("pipe")).exits(1).last()["code"], "not_a_file");
}

#[test]
fn names_and_contents_need_not_be_utf8() {
    let scratch = Scratch::new("");
    let entry = json!({"path": "", "path_base64": "Y2Fm6Q==", "new_content_base64": "/wA="});
    let file = &scratch.call(&["apply"], plan(json!([entry]))).exits(0).records()[0];
    assert_eq!(file["path_base64"], "Y2Fm6Q==");
    assert_eq!(fs::read(scratch.root.join(OsStr::from_bytes(b"caf\xe9"))).unwrap(), b"\xff\0");
}

#[test]
fn simultaneous_edits_of_one_file_all_land() {
    let lines = |word: &str| (0..8).map(|n| format!("{word} {n}\n")).collect::<String>();
    let scratch = &with_file(lines("old"));
    std::thread::scope(|scope| {
        for n in 0..8 {
            scope.spawn(move || {
                scratch.applies(edit("f", &format!("old {n}"), &format!("new {n}")))
            });
        }
    });
    assert_eq!(scratch.read("f"), lines("new"));
}

#[test]
fn a_codemod_works_from_a_shell_even_with_no_matches() {
    let scratch = Scratch::new("//- a.rs\nold_name();\r\n//- b/c.rs\nx(old_name)");
    let before = scratch.tree();
    for (pattern, files) in [("absent", 0), ("old_name", 2)] {
        let plan = scratch.tool("carina-grep").args([pattern, "--replace", "new"]).run().stdout;
        assert_eq!(scratch.call(&["dry-run"], &plan).exits(0).last()["files"], files);
        let patch_id = scratch.applies(&plan);
        assert_eq!(scratch.read("a.rs") == "new();\r\n", files > 0);
        assert_eq!(scratch.call(&["rollback", &patch_id], "").exits(0).last()["files"], files);
        assert_eq!(scratch.tree(), before);
    }
}
