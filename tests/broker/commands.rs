//! `run`, `exec` and `policy explain`: how a decision becomes a sandbox.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpListener;
use std::process::Stdio;
use std::thread;

use carina_tests::broker::await_exit;
use carina_tests::{Broker, Mcp, Run, assert_conforms, binary, eventually};
use serde_json::{Value, json};

const TREE: &str = "//- a.txt\none\n//- src/b.txt\ntwo\n//- script.sh\n\"$@\"\n";

pub fn run(command: &str) -> Value {
    json!({"command": command})
}

/// The workspace's own code, which is ranked 1 whatever it goes on to do.
pub fn own_code(broker: &Broker, script: &str) -> Value {
    broker.write("own.sh", script);
    run("sh own.sh")
}

/// The id of the one process whose command line holds `marker`, once there is one.
pub fn process(marker: &str) -> i32 {
    eventually("the command to start", || {
        let mut processes = std::fs::read_dir("/proc").unwrap().flatten();
        let found = processes.find(|entry| {
            std::fs::read(entry.path().join("cmdline"))
                .is_ok_and(|line| line == format!("sleep\0{marker}\0").as_bytes())
        });
        found?.file_name().to_str()?.parse().ok()
    })
}

/// A number of seconds that no other test sleeps for.
pub fn marker() -> String {
    format!("300.{}", fastrand::u32(..))
}

#[test]
fn a_command_that_ran_is_completed_whatever_its_exit_code() {
    let broker = Broker::new(TREE);
    let output = broker.output("run", json!({"command": "cat - b.txt; echo $WORD >&2; exit 3", "cwd": "src", "stdin": "in\n", "env": {"WORD": "out"}}));
    assert_conforms("tools/run.output", std::slice::from_ref(&output));
    assert_eq!(
        [&output["stdout"], &output["stderr"], &output["exit_code"], &output["risk"]],
        [&json!("in\ntwo\n"), &json!("out\n"), &json!(3), &json!(0)]
    );
    assert_eq!(output["sandbox"]["missing"], json!([]));
    assert_eq!(broker.text("run", json!({"command": ["echo", "$(id) *"]})), "$(id) *\n[exit 0]\n");
    broker.refused("run", json!({"command": "ls", "cwd": ".."}), "denied", "outside_workspace");
}

#[test]
fn each_profile_runs_asks_and_denies_what_the_contract_says() {
    let broker = Broker::new(TREE);
    let commands = ["ls", "cargo test", "npm install", "touch a", "git push", "rm -rf ."];
    let table = [
        ("read-only", "addddd"),
        ("safe-edit", "aarrrd"),
        ("full-workspace", "aaaard"),
        ("ci-runner", "aaaadd"),
    ];
    for (profile, decisions) in table {
        for (risk, (command, decision)) in commands.iter().zip(decisions.chars()).enumerate() {
            let explained = broker
                .prepare(&["--profile", profile, "policy", "explain", "--"])
                .args(command.split(' '))
                .run()
                .exits(0)
                .last();
            assert!(
                explained["risk"] == risk
                    && explained["decision"].as_str().unwrap().starts_with(decision),
                "{profile}: {explained}"
            );
        }
    }
    assert_eq!(broker.pid(), None);
}

#[test]
fn a_profiles_command_rules_decide_and_are_named() {
    let broker = Broker::new(TREE).under_custom(
        "[commands]\nallow = ['touch out*']\nask = ['cargo bench']\ndeny = ['git push']",
    );
    let cases = [
        ("touch output", "allowed", "commands.allow"),
        ("touch output; touch other", "requires_approval", "commands.run_up_to"),
        ("cargo --locked bench", "requires_approval", "commands.ask"),
        ("env /usr/bin/git -C . push origin", "denied", "commands.deny"),
    ];
    for (command, decision, rule) in cases {
        let explained = broker.cli(&["policy", "explain", "--", command]).last();
        assert_eq!(
            (&explained["decision"], &explained["rule"]),
            (&json!(decision), &json!(rule)),
            "{explained}"
        );
    }
}

#[test]
fn the_kernel_holds_a_command_to_its_rank() {
    let broker = Broker::new(TREE);
    broker.write(broker.home.join("private"), "x");
    // The file's name is taken for an operand, so the rank is 0, and sort is still told to write.
    broker.write("-oa.txt", "");
    let ranked_low = broker.output("run", run("sort -r script.sh *.txt"));
    assert!(
        ranked_low["risk"] == 0 && ranked_low["exit_code"] != 0 && broker.read("a.txt") == "one\n",
        "{ranked_low}"
    );

    assert_eq!(broker.output("run", own_code(&broker, "echo x > built"))["exit_code"], 0);
    for forbidden in [
        "cat ~/private",
        "echo x > ~/private",
        "echo x > .git/HEAD",
        "git commit --allow-empty -m x",
    ] {
        assert_ne!(
            broker.output("run", own_code(&broker, forbidden))["exit_code"],
            0,
            "{forbidden}"
        );
    }
    assert_eq!(broker.approved("run", run("git add built && git commit -m Built"))["exit_code"], 0);
    assert_eq!(broker.git(&["log", "-1", "--format=%s by %an"]).text(), "Built by Test\n");
}

#[test]
fn a_command_cannot_act_as_the_operator() {
    let broker = Broker::new(TREE);
    let id = broker.held("run", run("touch a"));
    broker.command("cp").arg(binary("carina-broker")).arg("copy").run().exits(0);
    let attempt = format!("CARINA_STATE_DIR={} ./copy approve {id}", broker.state.display());
    assert_ne!(broker.output("run", own_code(&broker, &attempt))["exit_code"], 0);
    assert_eq!(broker.await_pending()["decision_id"], id);

    broker.configure("config.toml", "");
    let socket = broker.state_dir().join("daemon.sock");
    for opening in [
        format!("forward:{}", socket.display()),
        format!("read:{}", broker.state.display()),
        "write:~".into(),
    ] {
        broker.refused(
            "run",
            json!({"command": "true", "access": [opening]}),
            "denied",
            "unsafe_grant",
        );
    }
}

#[test]
fn a_shell_used_as_an_editor_is_told_of_patch() {
    let held = Broker::new(TREE).call("run", run("sed -i s/one/1/ a.txt"));
    assert!(held["error"]["hint"].as_str().unwrap().contains("use `edit` or `patch`"), "{held}");
}

#[test]
fn a_profiles_path_globs_hold_for_commands() {
    let broker = Broker::new(TREE).under_custom("write = ['src/**']\nhide = ['/notes']");
    broker.write("notes/private.txt", "private");
    let output = broker.output(
        "run",
        own_code(&broker, "echo x > src/new; echo x > a.txt; cat notes/private.txt"),
    );
    assert_eq!(
        (broker.read("src/new"), broker.read("a.txt"), &output["stdout"]),
        ("x\n".into(), "one\n".into(), &json!(""))
    );
    // A command could get a tracked file from git, so hiding one is a gap that has to be accepted.
    broker.configure("profiles/custom.toml", "hide = ['src']");
    broker.held("run", run("ls"));
    assert!(broker.await_pending()["reasons"][0].as_str().unwrap().contains("read_globs"));
}

#[test]
fn a_gap_in_the_sandbox_is_asked_about_once_and_always_listed() {
    let broker = Broker::new(TREE);
    assert_eq!(broker.cli(&["doctor"]).exits(0).last()["sandbox"]["missing"], json!([]));
    broker.configure("config.toml", "sandbox.backend = 'landlock'");
    let gaps = broker.cli(&["doctor"]).exits(1).last()["sandbox"]["unaccepted"].take();
    let command = own_code(&broker, "touch ran");
    assert!(
        broker
            .cli(&["--profile=ci-runner", "exec", "--", "sh", "own.sh"])
            .exits(125)
            .stderr
            .contains("sandbox.accept")
    );
    broker.cli(&["approve", &broker.held("run", command.clone()), "--for=always"]).exits(0);
    assert!(!broker.root.join("ran").exists());
    let output = broker.output("run", command);
    assert!(
        broker.root.join("ran").exists()
            && output["sandbox"]["missing"].as_array().unwrap().contains(&gaps[0]),
        "{output}"
    );

    broker.configure("config.toml", format!("[sandbox]\nbackend = 'landlock'\naccept = {gaps}"));
    broker.cli(&["doctor"]).exits(0);
    assert!(
        broker
            .cli(&["--profile=ci-runner", "exec", "--", "sh", "own.sh"])
            .exits(0)
            .stderr
            .contains("the sandbox lacks")
    );
}

#[test]
fn the_network_opens_for_one_named_host_and_each_decision_is_logged() {
    let broker = Broker::new(TREE);
    let server = TcpListener::bind("127.0.0.1:0").unwrap();
    let host = server.local_addr().unwrap().to_string();
    thread::spawn(move || {
        for mut client in server.incoming().flatten() {
            BufReader::new(&client)
                .lines()
                .map_while(Result::ok)
                .take_while(|line| !line.is_empty())
                .for_each(drop);
            let _ = client.write_all(b"HTTP/1.0 200 OK\r\n\r\nserved");
        }
    });
    broker.write("get.py", "import os, sys, urllib.request as u\nos.environ['no_proxy'] = ''\nprint(u.urlopen('http://' + sys.argv[1], timeout=20).read().decode())");
    let get = |access: &[&str]| json!({"command": ["python3", "get.py", host], "access": access});
    assert_ne!(broker.output("run", get(&[]))["exit_code"], 0);
    let blocked = broker.approved("run", get(&["host:localhost:1"]));
    assert!(
        blocked["denials"][0]["hint"]
            .as_str()
            .unwrap()
            .contains(&format!("access: [\"host:{host}\"]")),
        "{blocked}"
    );
    assert_eq!(broker.approved("run", get(&[&format!("host:{host}")]))["stdout"], "served\n");
    assert_ne!(broker.output("run", get(&[]))["exit_code"], 0);
    assert_eq!(
        broker
            .cli(&[
                "--profile=ci-runner",
                "exec",
                "--allow-host",
                &host,
                "--",
                "python3",
                "get.py",
                &host
            ])
            .exits(0)
            .text(),
        "served\n"
    );

    let decisions = broker.cli(&["audit", "show", "--type=NetworkDecision"]).records();
    let allowed: Vec<_> =
        decisions.iter().filter(|event| event["payload"]["allowed"] == true).collect();
    assert!(
        allowed.len() == 1
            && decisions.len() > 1
            && allowed[0]["permission_decision_id"].is_string(),
        "{decisions:?}"
    );
}

#[test]
fn a_secret_reaches_only_the_command_granted_it_and_never_the_result_or_the_log() {
    let mut broker = Broker::new(TREE);
    broker.variables.push(("DEPLOY_KEY", "open sesame".into()));
    broker.write(".env", "DATABASE=file-secret\n");
    let mut show = own_code(
        &broker,
        "printf %s \"${DEPLOY_KEY% *}\"; sleep 0.1; echo \" ${DEPLOY_KEY#* }|${#DEPLOY_KEY}\"; cat .env >&2",
    );
    let hidden = broker.output("run", show.clone());
    assert!(hidden["stdout"] == " |0\n" && !hidden.to_string().contains("file-secret"), "{hidden}");

    let plain = show.clone();
    show["access"] = json!(["secret:DEPLOY_KEY", "secret:.env"]);
    broker.cli(&["approve", &broker.held("run", show.clone()), "--for=always"]).exits(0);
    let shown = broker.output("run", show);
    assert_eq!(
        (&shown["stdout"], &shown["stderr"]),
        (&json!("[redacted]|11\n"), &json!("DATABASE=[redacted]\n"))
    );
    let later = broker.output("run", plain);
    assert_eq!(
        (&later["stdout"], &later["stderr"]),
        (&json!(" |0\n"), &json!("DATABASE=[redacted]\n"))
    );
    broker.refused("read", json!({"path": ".env"}), "denied", "secret_file");

    assert_eq!(
        broker.cli(&["exec", "--secret=DEPLOY_KEY", "--", "echo", "open sesame"]).exits(0).text(),
        "[redacted]\n"
    );
    let log = broker.cli(&["audit", "show"]).text();
    assert!(!log.contains("sesame") && !log.contains("file-secret"), "{log}");
}

#[test]
fn the_profile_sets_the_default_and_the_longest_time_out() {
    let broker =
        Broker::new(TREE).under_custom("[limits]\ntimeout_ms = 200\nmax_timeout_ms = 50000");
    assert_eq!(broker.output("run", run("sleep 300"))["timed_out"], true);
    assert_eq!(
        broker.output("run", json!({"command": "sleep 0.3", "timeout_ms": 50_000}))["timed_out"],
        false
    );
    broker.refused(
        "run",
        json!({"command": "true", "timeout_ms": 50_001}),
        "failed",
        "invalid_arguments",
    );
    assert!(broker.cli(&["exec", "--", "sleep", "300"]).exits(124).stderr.contains("timed out"));
}

#[test]
fn exec_is_the_command_as_a_shell_knows_it() {
    let mut broker = Broker::new(TREE).under("ci-runner");
    broker.variables.push(("PASSED", "yes".into()));
    let script = "cat; printf '\\377%s' \"$PASSED$SET\"; basename \"$PWD\" >&2; exit 7";
    let outcome = broker
        .prepare(&["exec", "--env=PASSED", "--env=SET=!", "--", "sh", "-c", script])
        .current_dir(broker.root.join("src"))
        .run_with("in\n")
        .exits(7);
    assert_eq!((&outcome.stdout[..], &*outcome.stderr), (&b"in\n\xffyes!"[..], "src\n"));
    assert_eq!(broker.cli(&["exec", "--", "sh", "-c", "echo $PASSED"]).text(), "\n");
    assert_eq!(
        broker.cli(&["exec", "--", "seq", "300000"]).exits(0).text().lines().count(),
        300_000
    );
    broker.cli(&["exec", "--", "no-such-program"]).exits(127);
    broker.cli(&["exec", "--", "./a.txt"]).exits(126);
    assert!(broker.cli(&["exec", "--", "git", "push"]).exits(125).stdout.is_empty());

    let outside = broker.outside.path().join("out");
    std::fs::create_dir(&outside).unwrap();
    broker
        .prepare(&["exec", "--allow-write"])
        .arg(&outside)
        .args(["--", "sh", "script.sh", "touch"])
        .arg(outside.join("f"))
        .run()
        .exits(0);
    assert!(outside.join("f").exists());
}

#[test]
fn a_command_ends_with_its_client_and_with_the_daemon() {
    let broker = Broker::new(TREE);
    let start = |seconds: &str| {
        let mut client = broker
            .prepare(&["exec", "--", "sh", "-c", &format!("printf live; sleep {seconds}")])
            .stdin(Stdio::null())
            .stdout(Stdio::piped())
            .stderr(Stdio::null())
            .spawn()
            .unwrap();
        client.stdout.as_mut().unwrap().read_exact(&mut [0; 4]).unwrap();
        (client, process(seconds))
    };
    let (mut client, command) = start(&marker());
    client.kill().and_then(|()| client.wait()).unwrap();
    await_exit(command);

    let (mut client, command) = start(&marker());
    broker.kill_daemon();
    await_exit(command);
    assert_eq!(client.wait().unwrap().code(), Some(125));

    let (mut client, seconds) = (Mcp::start(&broker, &[]), marker());
    client.send("tools/call", json!({"name": "run", "arguments": {"command": ["sleep", seconds]}}));
    let command = process(&seconds);
    drop(client);
    await_exit(command);
    assert_eq!(
        broker.cli(&["audit", "show", "--all", "--type=ToolCallCancelled"]).records().len(),
        2
    );
}

#[test]
fn a_command_cannot_make_a_secret_file_an_ordinary_one() {
    let broker = Broker::new(TREE).under("full-workspace");
    broker.write(".env", "hunter2");
    broker.write(".aws/config", "hunter2");
    broker.output("run", run("mv .aws 'my [keys]'; git update-index --add --cacheinfo 100644,$(git hash-object -w a.txt),.env"));
    assert_eq!(broker.git(&["ls-files", ".env"]).text(), ".env\n");
    for path in [".env", "my [keys]/config"] {
        broker.refused("read", json!({"path": path}), "denied", "secret_file");
    }
    assert_eq!(broker.output("search", json!({"pattern": "hunter2"}))["matches"], json!([]));
    assert_eq!(broker.output("run", run("cat .env my*/config"))["stdout"], "");
    broker.cli(&["reveal", ".env"]).exits(0);
    assert_eq!(broker.output("read", json!({"path": ".env"}))["text"], "hunter2");
}

#[test]
fn every_command_of_a_script_is_logged_and_no_here_document() {
    let broker = Broker::new(TREE);
    broker
        .output("run", run("grep a <<< abc\ncat <<-EOF\n\tprivate\n\n\tcontent\n\tEOF\nwc a.txt"));
    let requested = broker.cli(&["audit", "show", "--type=ToolCallRequested"]).last();
    assert_eq!(
        requested["payload"]["arguments"]["command"],
        "grep a <<< abc\ncat <<-EOF\n…\n\tEOF\nwc a.txt"
    );
}

#[test]
fn exec_keeps_the_order_of_merged_streams_and_its_grants_count_for_the_rank() {
    let broker = Broker::new(TREE).under("ci-runner");
    let mut merged = broker.command("sh");
    merged
        .args(["-c", "\"$0\" exec -- sh -c 'echo 1; echo 2 >&2; echo 3' 2>&1"])
        .arg(binary("carina-broker"));
    assert_eq!(merged.run().exits(0).text(), "1\n2\n3\n");
    broker.write(broker.home.join("artefacts/old"), "");
    let artefacts = broker.home.join("artefacts");
    broker
        .prepare(&["exec", "--allow-write"])
        .arg(&artefacts)
        .args(["--", "cp", "a.txt"])
        .arg(&artefacts)
        .run()
        .exits(0);
    assert!(broker.cli(&["exec", "--accept=nothing", "--", "true"]).exits(125).stdout.is_empty());
}

#[test]
fn a_client_that_stops_reading_does_not_keep_the_daemon_from_stopping() {
    let broker = Broker::new(TREE);
    let mut client = broker
        .prepare(&["exec", "--", "yes"])
        .stdin(Stdio::null())
        .stdout(Stdio::piped())
        .stderr(Stdio::null())
        .spawn()
        .unwrap();
    client.stdout.as_mut().unwrap().read_exact(&mut [0; 1 << 20]).unwrap();
    let pid = broker.pid().unwrap();
    broker.cli(&["stop"]).exits(0);
    await_exit(pid);
    client.kill().and_then(|()| client.wait()).unwrap();
}

#[test]
fn the_library_path_is_for_the_command_and_not_for_its_supervisor() {
    let broker = Broker::new("");
    let (folder, wait) = (broker.root.join("lib"), marker());
    let arguments = own_code(&broker, &format!("echo $LD_LIBRARY_PATH > seen; sleep {wait}"));
    let mut call = broker.prepare(&["call", "run", &arguments.to_string()]);
    let mut call = call.env("LD_LIBRARY_PATH", &folder).stdout(Stdio::null()).spawn().unwrap();
    process(&wait);
    assert_eq!(broker.read("seen").trim(), folder.to_str().unwrap());

    let threads = std::fs::read_dir(format!("/proc/{}/task", broker.pid().unwrap())).unwrap();
    let children = threads.flatten().map(|thread| thread.path().join("children"));
    let children: String = children.flat_map(std::fs::read_to_string).collect();
    // A child that has ended shows no environment.
    let environments = children.split_whitespace().map(|child| format!("/proc/{child}/environ"));
    let variables: String = environments.flat_map(std::fs::read_to_string).collect();
    assert!(!variables.is_empty());
    assert!(!variables.split('\0').any(|pair| pair.starts_with("LD_LIBRARY_PATH=")));
    call.kill().and_then(|()| call.wait()).unwrap();
}
