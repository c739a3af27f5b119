//! Two folders.

use std::fs::{self, Permissions};
use std::os::unix::fs::{PermissionsExt, symlink};

use carina_tests::{Scratch, assert_conforms};
use serde_json::{Value, json};

use crate::diff;

fn statuses(scratch: &Scratch, options: &[&str]) -> Value {
    let files = diff(scratch, &[&["a", "b"], options].concat()).of_type("file");
    files.iter().map(|file| json!([file["status"], file["path"]])).collect()
}

#[test]
fn every_kind_of_change_is_reported_in_the_order_of_paths() {
    let scratch = Scratch::new(
        "//- a/same\ns\n//- b/same\ns\n//- a/gone\ng\n//- b/d/new\nn\n//- a/mode\nm\n//- b/mode\nm\n\
         //- a/bin\n\0a//- b/bin\n\0b//- a/from\none\ntwo\nthree\n//- b/to\none\ntwo\nthree\n4\n\
         //- a/.git/HEAD\nx\n//- a/link\nsame",
    );
    fs::set_permissions(scratch.root.join("b/mode"), Permissions::from_mode(0o755)).unwrap();
    symlink("same", scratch.root.join("b/link")).unwrap();
    nix::unistd::mkfifo(&scratch.root.join("b/pipe"), nix::sys::stat::Mode::S_IRWXU).unwrap();
    assert_eq!(
        statuses(&scratch, &[]),
        json!([
            ["modified", "bin"],
            ["added", "d/new"],
            ["deleted", "gone"],
            ["deleted", "link"],
            ["added", "link"],
            ["modified", "mode"],
            ["renamed", "to"],
        ])
    );
    let all = diff(&scratch, &["a", "b"]).exits(1);
    assert_conforms("diff", &all.records());
    assert_eq!(all.last()["summary"]["skipped"], 1);
    let apart = statuses(&scratch, &["--no-renames", "--glob={from,to}"]);
    assert_eq!(apart, json!([["deleted", "from"], ["added", "to"]]));
}

#[test]
fn identical_files_are_paired_by_name_first() {
    let scratch = Scratch::new("//- a/old/x\ns\n//- a/old/y\ns\n//- b/m/y\ns\n//- b/n/x\ns\n");
    let files = diff(&scratch, &["a", "b"]).of_type("file");
    assert_eq!([&files[0]["old_path"], &files[1]["old_path"]], ["old/y", "old/x"]);
}

#[test]
fn stat_counts_lines() {
    let scratch = Scratch::new("//- a/f\n1\n2\n//- b/f\n1\nb\nc\n//- b/image\n\0");
    assert_eq!(
        diff(&scratch, &["a", "b", "--stat", "--format=text"]).exits(1).text(),
        " f     | 3 ++-\n image | Bin 0 -> 1 bytes\n 2 files changed, 2 insertions(+), 1 deletion(-)\n"
    );
    assert_eq!(diff(&scratch, &["a", "b", "--stat"]).records().len(), 3);
}

#[test]
fn ignore_rules_count_only_when_asked() {
    let scratch = Scratch::new("//- a/.gitignore\n*.o\n//- b/.gitignore\n*.o\n//- b/x.o\n");
    assert_eq!(statuses(&scratch, &[]), json!([["added", "x.o"]]));
    assert_eq!(statuses(&scratch, &["--gitignore"]), json!([]));
}

#[test]
fn hidden_files_show_in_no_way() {
    let scratch = Scratch::repository("//- a/.env\ntracked\n//- a/f\n1\n//- b/f\n2\n");
    scratch.write("b/.env", "KEY=secret\n");
    symlink("b/.env", scratch.root.join("alias")).unwrap();
    assert_eq!(statuses(&scratch, &["--hide-secrets"]), json!([["modified", "f"]]));
    for sides in [["a/f", "b/.env"], ["alias", "a/f"], ["a/.env", "b"]] {
        let refused = diff(&scratch, &[sides[0], sides[1], "--hide-secrets"]).exits(2);
        assert_eq!(refused.last()["code"], "hidden");
    }
}

#[test]
fn many_files_come_out_whole_and_in_order() {
    let scratch = Scratch::new("//- a/000\n");
    let names: Vec<_> = (0..700).map(|n| format!("{n:03}")).collect();
    names.iter().for_each(|name| scratch.write(format!("b/{name}"), name));
    let changes = diff(&scratch, &["a", "b"]).exits(1).of_type("change");
    assert_eq!(
        changes.iter().map(|change| change["text"].as_str().unwrap()).collect::<Vec<_>>(),
        names
    );
}
