//! The daemon starts itself, is replaced when it must be, and goes away.

use std::collections::BTreeSet;
use std::time::{Duration, SystemTime};
use std::{fs, thread};

use carina_tests::broker::{await_exit, finish};
use carina_tests::{Broker, Run, binary};
use serde_json::json;

#[test]
fn many_first_calls_start_one_daemon_and_one_log() {
    let broker = Broker::new("//- a.txt\na\n");
    assert_eq!(broker.pid(), None);
    let pids: BTreeSet<_> = thread::scope(|scope| {
        let call = || {
            broker.output("read", json!({"path": "a.txt"}));
            broker.pid()
        };
        let threads: Vec<_> = (0..16).map(|_| scope.spawn(call)).collect();
        threads.into_iter().map(|thread| thread.join().unwrap()).collect()
    });
    assert_eq!(pids.len(), 1);
    assert_eq!(broker.cli(&["audit", "verify"]).exits(0).last()["events"], 1 + 16 * 3);
}

#[test]
fn a_killed_daemon_is_replaced_and_its_open_call_gets_an_outcome() {
    let broker = Broker::new("//- a.txt\na\n");
    let waiting = broker.start("ask_user", json!({"prompt": "Go on?"}));
    broker.await_pending();
    carina_tests::eventually("the call to wait", || {
        broker
            .events()
            .iter()
            .any(|event| event["type"] == "ToolCallApprovalRequired")
            .then_some(())
    });
    broker.kill_daemon();
    assert!(
        String::from_utf8(waiting.wait_with_output().unwrap().stdout)
            .unwrap()
            .contains("daemon_lost")
    );

    broker.output("read", json!({"path": "a.txt"}));
    let events = broker.events();
    let interrupted =
        events.iter().find(|event| event["payload"]["error"]["code"] == "interrupted").unwrap();
    assert_eq!(
        broker.lifecycle(&interrupted["payload"]["call_id"]),
        ["ToolCallRequested", "ToolCallApprovalRequired", "ToolCallFailed"]
    );
    broker.cli(&["audit", "verify"]).exits(0);
}

#[test]
fn stop_cancels_calls_and_leaves_nothing() {
    let broker = Broker::new("");
    let waiting = broker.start("ask_user", json!({"prompt": "Go on?"}));
    broker.await_pending();
    let pid = broker.pid().unwrap();
    assert_eq!(broker.cli(&["stop"]).exits(0).last()["pid"], pid);
    assert_eq!(finish(waiting)["status"], "cancelled");
    await_exit(pid);
    assert_eq!(broker.pid(), None);
}

#[test]
fn it_holds_nothing_of_the_client_that_started_it() {
    let broker = Broker::new("");
    // `run` returns only when every writer of these pipes has gone, descriptor 7 among them.
    broker
        .command("sh")
        .args(["-c", "MARK=first \"$0\" call list 7>&1"])
        .arg(binary("carina-broker"))
        .run()
        .exits(0);
    let environment =
        fs::read_to_string(format!("/proc/{}/environ", broker.pid().unwrap())).unwrap();
    assert!(!environment.contains("MARK"), "{environment}");
}

#[test]
fn it_exits_when_idle_and_when_its_workspace_is_deleted() {
    let broker = Broker::new("");
    broker.output("list", json!({}));
    let pid = broker.pid().unwrap();
    broker.configure("config.toml", "[daemon]\nidle_seconds = 0\n");
    broker.output("list", json!({}));
    await_exit(pid);

    broker.configure("config.toml", "");
    broker.output("list", json!({}));
    let pid = broker.pid().unwrap();
    fs::remove_dir_all(&broker.root).unwrap();
    await_exit(pid);
}

#[test]
fn a_workspace_made_anew_at_the_same_path_is_the_one_served() {
    let broker = Broker::new("//- a.txt\nold\n");
    broker.output("read", json!({"path": "a.txt"}));
    fs::rename(&broker.root, broker.outside.path().join("moved")).unwrap();
    broker.write("a.txt", "new\n");
    assert_eq!(broker.output("read", json!({"path": "a.txt"}))["text"], "new\n");
}

#[test]
fn it_yields_to_a_newer_build_and_not_to_an_older_one() {
    let broker = Broker::new("//- a.txt\na\n");
    let older = broker.outside.path().join("carina-broker");
    broker.command("cp").arg(binary("carina-broker")).arg(&older).run().exits(0);
    fs::File::open(&older)
        .unwrap()
        .set_modified(SystemTime::UNIX_EPOCH + Duration::from_secs(1))
        .unwrap();
    let through_older = || {
        broker.command(&older).args(["call", "read", "path=a.txt"]).run().exits(0);
        broker.command(&older).arg("status").run().last()["pid"].as_i64().map(|pid| pid as i32)
    };
    let first = through_older();
    broker.output("read", json!({"path": "a.txt"}));
    assert_ne!(broker.pid(), first);
    assert_eq!(through_older(), broker.pid());
    assert_eq!(broker.cli(&["audit", "verify"]).exits(0).last()["events"], 1 + 3 * 3);
}

#[test]
fn a_long_state_path_and_a_sub_folder_are_no_obstacle() {
    let mut broker = Broker::new("//- src/a.txt\na\n");
    broker.variables.push((
        "CARINA_STATE_DIR",
        broker.state.join("état long ".repeat(20)).to_str().unwrap().to_owned(),
    ));
    let result = broker
        .prepare(&["call", "read", "path=src/a.txt"])
        .current_dir(broker.root.join("src"))
        .run()
        .exits(0)
        .last();
    assert_eq!(result["output"]["text"], "a\n");
    broker.cli(&["stop"]).exits(0);
}

#[test]
fn a_session_keeps_its_profile() {
    let broker = Broker::new("");
    let id = broker.cli(&["--profile=read-only", "session", "new"]).exits(0).last()["session_id"]
        .as_str()
        .unwrap()
        .to_owned();
    broker.cli(&["--session", &id, "call", "patch", "path=a", "content=x"]).exits(3);
    assert_eq!(
        broker.cli(&["--session", &id, "--profile=full-workspace", "call", "list"]).exits(2).last()
            ["code"],
        "profile_mismatch"
    );
    assert_eq!(broker.cli(&["session"]).exits(0).last()["profile"], "read-only");
    let next =
        carina_tests::Run::run(broker.prepare(&["session", "new"]).env("CARINA_SESSION", &id));
    assert_ne!(next.exits(0).last()["session_id"], id);
}
