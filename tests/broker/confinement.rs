//! What no tool may reach: paths outside the workspace, and secret files.

use std::fs;
use std::os::unix::fs::{PermissionsExt, symlink};

use carina_tests::{Broker, Run, binary};
use serde_json::{Value, json};

use crate::reading::column;

fn calls_on(path: &str) -> [(&'static str, Value); 6] {
    [
        ("read", json!({"path": path})),
        ("list", json!({"path": path})),
        ("search", json!({"pattern": "hunter2", "path": path})),
        ("edit", json!({"path": path, "old": "hunter2", "new": "x"})),
        ("patch", json!({"path": path, "content": "x", "dry_run": true})),
        ("patch", json!({"files": [{"path": path, "copy_to": "copy.txt"}]})),
    ]
}

#[test]
fn no_spelling_leads_outside_the_workspace() {
    let broker = Broker::new("//- a.txt\na\n");
    let outside = broker.home.join("private.txt");
    fs::write(&outside, "hunter2").unwrap();
    symlink(&outside, broker.root.join("absolute")).unwrap();
    symlink("../home", broker.root.join("relative")).unwrap();
    for path in [
        "../home/private.txt",
        outside.to_str().unwrap(),
        "absolute",
        "relative/private.txt",
        "missing/../../home/private.txt",
    ] {
        for (tool, arguments) in calls_on(path) {
            broker.refused(tool, arguments, "denied", "outside_workspace");
        }
    }
    broker.refused(
        "patch",
        json!({"files": [{"path": "a.txt", "move_to": "relative/a.txt"}]}),
        "denied",
        "outside_workspace",
    );
    broker.refused(
        "patch",
        json!({"files": [{"path": "a.txt", "new_content": "", "snapshot": outside}]}),
        "denied",
        "snapshot_refused",
    );
    assert_eq!(broker.output("search", json!({"pattern": "hunter2"}))["matches"], json!([]));
    assert_eq!(fs::read_to_string(outside).unwrap(), "hunter2");
}

#[test]
fn absolute_paths_and_links_that_stay_inside_work() {
    let broker = Broker::new("//- src/a.txt\na\n");
    symlink(broker.root.join("src"), broker.root.join("absolute")).unwrap();
    symlink(&broker.root, broker.home.join("alias")).unwrap();
    for path in [
        broker.root.join("src/a.txt"),
        "absolute/a.txt".into(),
        broker.home.join("alias/src/a.txt"),
        "./src/../src/a.txt".into(),
    ] {
        assert_eq!(broker.output("read", json!({"path": path}))["text"], "a\n");
    }
}

#[test]
fn untracked_secret_files_are_hidden_from_every_tool() {
    let broker = Broker::new("//- .env.example\nKEY=hunter2\n//- fixtures/test.key\nhunter2\n");
    broker.write(".env", "KEY=hunter2\n");
    broker.write("deploy/id_ed25519", "hunter2\n");
    symlink(".env", broker.root.join("innocent")).unwrap();
    for path in [".env", "deploy/id_ed25519", "innocent"] {
        for (tool, arguments) in calls_on(path) {
            broker.refused(tool, arguments, "denied", "secret_file");
        }
    }
    let visible = [".env.example", "fixtures/test.key"];
    assert_eq!(
        column(&broker.output("list", json!({"no_ignore": true}))["files"], "path"),
        visible
    );
    assert_eq!(
        column(
            &broker.output("search", json!({"pattern": "hunter2", "glob": "*", "no_ignore": true}))
                ["matches"],
            "file"
        ),
        visible
    );
    assert_eq!(broker.output("read", json!({"path": "fixtures/test.key"}))["text"], "hunter2\n");
}

#[test]
fn the_kernel_confines_a_tool_binary() {
    let broker = Broker::new("//- a.txt\na\n");
    let installed = broker.outside.path().join("bin");
    fs::create_dir(&installed).unwrap();
    broker.command("cp").arg(binary("carina-broker")).arg(&installed).run().exits(0);
    // A carina-scan gone wrong, which reports what it was able to do.
    let source = r#"#include <fcntl.h>
        #include <stdio.h>
        int main(void) {
            printf("{\"type\":\"error\",\"code\":\"probe\",\"error\":\"%d %d %d\"}\n", open("a.txt", O_RDONLY) >= 0,
                open("a.txt", O_WRONLY) >= 0, open("../home/.gitconfig.private", O_RDONLY) >= 0);
        }"#;
    broker
        .command("cc")
        .args(["-x", "c", "-", "-o"])
        .arg(installed.join("carina-scan"))
        .run_with(source)
        .exits(0);
    broker.write(broker.home.join(".gitconfig.private"), "");
    assert_eq!(broker.command(installed.join("carina-scan")).run().last()["error"], "1 1 1");

    let call = |args: &[&str]| {
        broker.command(installed.join("carina-broker")).arg("call").args(args).run().exits(1).last()
    };
    assert_eq!(call(&["list"])["error"]["message"], "1 0 0");
    assert_eq!(call(&["search", "pattern=a"])["error"]["code"], "tool_missing");
}

#[test]
fn tool_binaries_inside_the_workspace_are_not_run() {
    let broker = Broker::new("");
    broker
        .command("cp")
        .args([binary("carina-broker"), binary("carina-scan"), broker.root.clone()])
        .run()
        .exits(0);
    let result = broker
        .command(broker.root.join("carina-broker"))
        .args(["call", "list"])
        .run()
        .exits(1)
        .last();
    assert_eq!(result["error"]["code"], "unsafe_install");
}

#[test]
fn a_workspace_that_holds_home_or_the_state_is_refused() {
    let broker = Broker::new("");
    for workspace in [&broker.home, &broker.state, broker.outside.path()] {
        let refusal =
            broker.prepare(&["call", "list", "--workspace"]).arg(workspace).run().exits(2).last();
        assert_eq!(refusal["code"], "unsafe_workspace");
    }
    assert_eq!(
        broker.prepare(&["call", "list"]).env("CARINA_STATE_DIR", "state").run().exits(2).last()["code"],
        "unsafe_workspace"
    );
}

#[test]
fn state_is_private_and_nothing_is_written_into_the_repository() {
    let broker = Broker::new("//- a.txt\na\n");
    broker.output("edit", json!({"path": "a.txt", "old": "a", "new": "b"}));
    broker.output("undo", json!({}));
    assert_eq!(broker.git(&["status", "--porcelain", "--ignored"]).text(), "");
    assert_eq!(broker.state_dir().metadata().unwrap().permissions().mode() & 0o077, 0);
}
