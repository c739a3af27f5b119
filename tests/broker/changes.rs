//! `edit`, `patch` and `undo`.

use std::os::unix::fs::{PermissionsExt, symlink};
use std::thread;

use carina_tests::{Broker, Run, assert_conforms, binary};
use serde_json::json;

const TREE: &str = "//- a.txt\none\ntwo\n//- b.txt\nthree\n";

#[test]
fn undo_goes_back_one_change_at_a_time() {
    let broker = Broker::new(TREE);
    let edited = broker.output("edit", json!({"path": "a.txt", "old": "two", "new": "2"}));
    assert!(edited["diff"].as_str().unwrap().contains("-two\n+2\n"), "{edited}");
    assert_conforms("tools/edit.output", std::slice::from_ref(&edited));
    broker.output("patch", json!({"files": [{"path": "b.txt", "move_to": "new/c.txt"}]}));
    // Another session's change is not this one's latest.
    broker.cli(&["--session=other", "call", "patch", "path=theirs.txt", "content=x"]).exits(0);

    broker.output("undo", json!({}));
    assert_eq!((broker.read("a.txt"), broker.read("b.txt")), ("one\n2\n".into(), "three\n".into()));
    let undone = broker.output("undo", json!({}));
    assert_eq!(undone["reverts"], edited["patch_id"]);
    assert_eq!(broker.git(&["status", "--porcelain"]).text(), "?? theirs.txt\n");
    broker.refused("undo", json!({}), "failed", "nothing_to_undo");

    broker.output("undo", json!({"patch_id": undone["patch_id"]}));
    assert_eq!(broker.read("a.txt"), "one\n2\n");
}

#[test]
fn every_form_of_patch_applies_and_a_dry_run_does_not() {
    let forms = [
        json!({"patch": "--- a/a.txt\n+++ b/a.txt\n@@ -1,2 +1,2 @@\n one\n-two\n+2\n"}),
        json!({"patch": "*** Begin Patch\n*** Update File: a.txt\n@@\n-two\n+2\n*** End Patch\n"}),
        json!({"patch": "a.txt\n<<<<<<< SEARCH\ntwo\n=======\n2\n>>>>>>> REPLACE\n"}),
        json!({"files": [{"path": "a.txt", "edits": [{"old": "two", "new": "2"}]}]}),
    ];
    let broker = Broker::new(TREE);
    for form in forms {
        let mut preview = form.clone();
        preview["dry_run"] = true.into();
        let preview = broker.output("patch", preview);
        assert_eq!(
            (broker.read("a.txt").as_str(), &preview["patch_id"]),
            ("one\ntwo\n", &json!(null))
        );
        assert_eq!(broker.output("patch", form)["diff"], preview["diff"]);
        assert_eq!(broker.read("a.txt"), "one\n2\n");
        broker.output("undo", json!({}));
    }
    broker.refused("patch", json!({"path": "a.txt"}), "failed", "invalid_arguments");
}

#[test]
fn replacing_a_whole_file_takes_a_read_of_its_current_content() {
    let broker = Broker::new(TREE);
    let replace = |content: &str| json!({"path": "a.txt", "content": content});
    broker.refused("patch", replace("new\n"), "failed", "read_required");
    broker.cli(&["--session=other", "call", "read", "path=a.txt"]).exits(0);
    broker.refused("patch", replace("new\n"), "failed", "read_required");

    broker.output("read", json!({"path": "a.txt"}));
    broker.write("a.txt", "a person's work\n");
    let stale = broker.call("patch", replace("new\n"));
    assert!(stale["error"]["hint"].as_str().unwrap().contains("read it again"), "{stale}");
    // An edit of one part shows nothing of the rest.
    broker.output("edit", json!({"path": "a.txt", "old": "work", "new": "notes"}));
    assert_eq!(broker.call("patch", replace("new\n"))["status"], "failed");
    assert_eq!(broker.read("a.txt"), "a person's notes\n");

    broker.output("read", json!({"path": "a.txt"}));
    broker.write("a.txt", "a person's notes\n");
    broker.output("patch", replace("new\n"));
    broker.output("edit", json!({"path": "a.txt", "old": "new", "new": "newer"}));
    broker.output("patch", replace("newest\n"));
    assert_eq!(broker.read("a.txt"), "newest\n");
}

#[test]
fn edits_of_one_file_at_the_same_time_all_land() {
    let broker = Broker::new("");
    let lines =
        |word: &str| (0..12).map(|number| format!("{word} {number};\n")).collect::<String>();
    broker.write("shared.txt", lines("old"));
    thread::scope(|scope| {
        for number in 0..12 {
            let arguments = json!({"path": "shared.txt", "old": format!("old {number};"), "new": format!("new {number};")});
            scope.spawn(|| broker.output("edit", arguments));
        }
    });
    assert_eq!(broker.read("shared.txt"), lines("new"));
}

#[test]
fn a_protected_path_asks_however_it_is_reached() {
    let broker = Broker::new("//- a.txt\na\n//- settings/agent.json\n{}\n");
    symlink(".git/hooks", broker.root.join("hooks")).unwrap();
    symlink("settings", broker.root.join(".claude")).unwrap();
    for path in [
        ".git/hooks/pre-commit",
        "hooks/pre-commit",
        ".carina/profile.toml",
        ".github/workflows/ci.yml",
        "settings/new.json",
    ] {
        broker.held("patch", json!({"path": path, "content": "x"}));
        broker.held("patch", json!({"files": [{"path": "a.txt", "move_to": path}]}));
        broker.output("patch", json!({"path": path, "content": "x", "dry_run": true}));
        assert!(!broker.root.join(path).exists());
    }
    broker.held(
        "patch",
        json!({"files": [{"path": ".github", "symlink": true, "new_content": "elsewhere"}]}),
    );
    broker.approved("patch", json!({"path": ".git/hooks/pre-commit", "content": "x"}));
    broker.approved("undo", json!({}));
    assert!(!broker.root.join(".git/hooks/pre-commit").exists());
}

#[test]
fn the_folder_that_git_takes_its_hooks_from_is_protected() {
    let broker = Broker::new("//- tools/my hooks/pre-push\n").under("full-workspace");
    broker.git(&["config", "core.hooksPath", "tools/my hooks"]);
    broker.held("patch", json!({"path": "tools/my hooks/pre-commit", "content": "x"}));
    broker.write("build.sh", "echo x > 'tools/my hooks/pre-commit'; echo x > tools/other");
    broker.output("run", json!({"command": "sh build.sh"}));
    assert_eq!(broker.git(&["ls-files", "--others", "tools"]).text(), "tools/other\n");
}

#[test]
fn replace_renames_across_what_the_session_may_see_as_one_transaction() {
    let tree = "//- a.rs\nuse Id;\r\nIds\r\n//- src/b.rs\nId(1)\n//- hidden.rs\nId\n//- .vscode/c.json\nId\n";
    let broker = Broker::new(tree).under_custom("hide = ['hidden.rs']");
    broker.write(".env", "Id");
    let rename = json!({"pattern": "Id", "new": "Key", "word": true, "glob": "!*.json"});
    assert_eq!(broker.output("replace", rename.clone())["files"].as_array().unwrap().len(), 2);
    let contents = ["a.rs", "src/b.rs", "hidden.rs", ".env"].map(|path| broker.read(path));
    assert_eq!(contents, ["use Key;\r\nIds\r\n", "Key(1)\n", "Id\n", "Id"]);
    broker.refused("replace", rename, "failed", "no_match");
    broker.output("undo", json!({}));

    broker.output(
        "replace",
        json!({"pattern": r"Id\((\d)\)", "new": "${1}.id()", "regex": true, "path": "src"}),
    );
    assert_eq!(broker.read("src/b.rs"), "1.id()\n");
    let across = json!({"pattern": r"\)\n", "new": ");\n", "regex": true, "path": "src"});
    broker.output("replace", across);
    assert_eq!(broker.read("src/b.rs"), "1.id();\n");
    broker.refused("replace", json!({"pattern": "", "new": "x"}), "failed", "invalid_arguments");
    broker.held("replace", json!({"pattern": "Id", "new": "Key"}));
    broker.refused(
        "replace",
        json!({"pattern": "Id", "new": "Key", "path": ".env"}),
        "denied",
        "secret_file",
    );
    broker.refused(
        "replace",
        json!({"pattern": "(", "new": "", "regex": true}),
        "failed",
        "invalid_regex",
    );
}

#[test]
fn a_new_file_gets_the_umask_of_the_client_that_asked() {
    let broker = Broker::new("");
    for (mask, mode) in [("077", 0o600), ("002", 0o664), ("022", 0o644)] {
        let script = format!("umask {mask}; exec \"$0\" call patch path={mask} content=x");
        broker.command("sh").args(["-c", &script]).arg(binary("carina-broker")).run().exits(0);
        assert_eq!(broker.root.join(mask).metadata().unwrap().permissions().mode() & 0o777, mode);
    }
}
