//! Long output, background jobs and terminals.

use carina_tests::broker::await_exit;
use carina_tests::{Broker, Mcp, assert_conforms, eventually};
use serde_json::{Value, json};

use crate::commands::{marker, own_code, process, run};

fn background(mut command: Value) -> Value {
    command["background"] = true.into();
    command
}

#[test]
fn long_output_gives_its_ends_and_the_rest_in_pages() {
    let broker = Broker::new("");
    let text = broker.text("run", run("seq 200000"));
    assert!(
        text.len() < 30_000 && text.starts_with("1\n2\n") && text.ends_with("\n200000\n[exit 0]\n"),
        "{text}"
    );
    assert!(text.contains("bytes omitted: job action=read id=j"));

    let output = broker.output("run", run("seq 200000 >&2"));
    assert_eq!(output["truncated"], true);
    let (mut whole, mut offset) = (String::new(), json!(0));
    while !offset.is_null() {
        let mut page = broker.output(
            "job",
            json!({"action": "read", "id": output["job_id"], "stream": "stderr", "offset": offset}),
        );
        whole += page["stderr"].as_str().unwrap();
        offset = page["next_offset"].take();
    }
    assert!(whole == (1..=200_000).map(|number| format!("{number}\n")).collect::<String>());
}

#[test]
fn endless_output_keeps_its_head_and_its_tail() {
    let broker = Broker::new("");
    let output = broker.output("run", run("echo first; yes é | head -c 30000000; echo last"));
    let stdout = output["stdout"].as_str().unwrap();
    assert!(
        stdout.starts_with("first\n")
            && stdout.ends_with("é\nlast\n")
            && !stdout.contains('\u{fffd}')
    );
    let middle = broker
        .output("job", json!({"action": "read", "id": output["job_id"], "offset": 10_000_000}));
    assert!(middle["stdout"].as_str().unwrap().contains("bytes were not kept"));
}

#[test]
fn a_job_is_listed_fed_read_and_stopped() {
    let broker = Broker::new("");
    let id = broker.output("run", background(run("cat")))["job_id"].take();
    let fed = broker
        .output("job", json!({"action": "feed", "id": id, "text": "echoed\n", "wait_ms": 30_000}));
    assert_eq!((&fed["stdout"], &fed["running"]), (&json!("echoed\n"), &json!(true)));
    assert_conforms("tools/job.output", &[fed]);
    let ended = broker.output("job", json!({"action": "feed", "id": id, "wait_ms": 30_000}));
    assert_eq!((&ended["stdout"], &ended["exit_code"]), (&json!(""), &json!(0)));

    let seconds = marker();
    let sleeper =
        broker.output("run", background(run(&format!("sleep {seconds}"))))["job_id"].take();
    let command = process(&seconds);
    broker
        .cli(&[
            "--session=other",
            "call",
            "job",
            "action=stop",
            &format!("id={}", sleeper.as_str().unwrap()),
        ])
        .exits(1);
    let listed = broker.output("job", json!({"action": "list"}))["jobs"].take();
    assert_eq!((&listed[0]["running"], &listed[1]["running"]), (&json!(false), &json!(true)));
    assert_eq!(broker.output("job", json!({"action": "stop", "id": sleeper}))["running"], false);
    await_exit(command);
    assert_eq!(broker.cli(&["audit", "show", "--type=JobEnded"]).records().len(), 2);
}

#[test]
fn a_sessions_commands_share_a_loopback_and_a_temporary_folder_and_end_with_it() {
    let broker = Broker::new("//- page.txt\nserved\n");
    let fetch = own_code(
        &broker,
        "python3 -c \"import urllib.request as u; print(u.urlopen('http://127.0.0.1:8123/page.txt').read().decode(), end='')\" && cat /tmp/note",
    );
    let (mut client, seconds) = (Mcp::start(&broker, &[]), marker());
    let server = format!(
        "echo kept > /tmp/note; sleep {seconds} & python3 -m http.server 8123 --bind 127.0.0.1"
    );
    assert!(client.text("run", background(run(&server))).contains("[running as job j"));
    eventually("the server", || {
        (client.text("run", fetch.clone()) == "served\nkept\n[exit 0]\n").then_some(())
    });
    assert_ne!(broker.output("run", fetch)["exit_code"], 0);
    assert_ne!(broker.output("run", run("cat /tmp/note"))["exit_code"], 0);
    let command = process(&seconds);
    drop(client);
    await_exit(command);
}

#[test]
fn a_terminal_drives_a_prompt_within_the_grant_that_started_it() {
    let broker = Broker::new("");
    broker.write(broker.home.join("private"), "x");
    let started = broker.approved("terminal", json!({"action": "start", "command": ["python3", "-q"], "wait_for": ">>>", "wait_ms": 30_000}));
    assert_conforms("tools/terminal.output", std::slice::from_ref(&started));
    let id = &started["id"];
    let enter = |text: &str, expected: &str| {
        let output = broker.output("terminal", json!({"action": "send", "id": id, "text": text, "keys": ["Enter"], "wait_for": expected, "wait_ms": 30_000}));
        assert_eq!(output["found"], true, "{output}");
    };
    enter("6 * 7", "^42$");
    enter("import os; open(os.path.expanduser('~/private'))", "^(FileNotFound|Permission)Error");
    broker.output("terminal", json!({"action": "resize", "id": id, "cols": 100, "rows": 30}));
    enter("os.get_terminal_size()", "columns=100, lines=30");
    let missed = broker.output(
        "terminal",
        json!({"action": "read", "id": id, "wait_for": "never", "wait_ms": 10}),
    );
    assert!(
        missed["found"] == false && missed["screen"].as_str().unwrap().contains("\n42\n"),
        "{missed}"
    );
    assert_eq!(
        broker.call("terminal", json!({"action": "send", "id": id, "keys": ["NoSuchKey"]}))["status"],
        "failed"
    );

    assert_eq!(broker.output("terminal", json!({"action": "close", "id": id}))["running"], false);
    broker.refused("terminal", json!({"action": "read", "id": id}), "failed", "unknown_terminal");
    assert!(!broker.cli(&["audit", "show"]).text().contains("6 * 7"));
}

#[test]
fn jobs_that_start_at_once_stay_within_their_limit() {
    let broker = Broker::new("");
    let calls: Vec<_> =
        (0..20).map(|_| broker.start("run", background(run("sleep 300")))).collect();
    let started = calls
        .into_iter()
        .map(carina_tests::broker::finish)
        .filter(|result| result["status"] == "completed");
    assert_eq!(started.count(), 16);
}

#[test]
fn a_terminal_whose_program_has_ended_gives_its_last_screen() {
    let broker = Broker::new("");
    let output = broker.output("terminal", json!({"action": "start", "command": "echo done; exit 2", "wait_for": "never", "wait_ms": 30_000}));
    assert_eq!(
        [&output["screen"], &output["exit_code"], &output["running"]],
        [&json!("done"), &json!(2), &json!(false)]
    );
}

#[test]
fn a_protected_file_that_was_approved_while_a_job_ran_stays_and_the_jobs_own_goes() {
    let broker = Broker::new("");
    let id = broker
        .output("run", background(own_code(&broker, "echo > .mcp.json; echo ready; cat")))["job_id"]
        .take();
    eventually("the job's file", || broker.root.join(".mcp.json").exists().then_some(()));
    broker.approved("patch", json!({"path": ".vscode/settings.json", "content": "{}"}));
    let ended = broker.output("job", json!({"action": "stop", "id": id}));
    assert_eq!(crate::reading::column(&ended["protected"], "path"), [".mcp.json"]);
    assert!(
        broker.read(".vscode/settings.json") == "{}" && !broker.root.join(".mcp.json").exists()
    );
    assert_eq!(
        broker.cli(&["audit", "show", "--type=ProtectedPathChanged"]).last()["payload"]["outcome"],
        "quarantined"
    );
}
