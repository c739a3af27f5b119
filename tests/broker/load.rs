//! Many clients at once, while the daemon is killed again and again.
//!
//! `CARINA_LOAD_CALLS=100000 cargo test --release --workspace --test broker load -- --nocapture` runs
//! them at size.

use std::collections::BTreeMap;
use std::fs;
use std::path::PathBuf;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::thread;
use std::time::Duration;

use carina_tests::{Broker, Mcp, eventually};
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use serde_json::{Value, json};

const CLIENTS: usize = 32;
const ROUNDS: usize = 4;

/// Counts its own line of the shared file up, among other calls. Returns the last count.
fn client(broker: &Broker, number: usize, calls: usize) -> usize {
    let (mut mcp, mut random, mut count) =
        (Mcp::start(broker, &[]), fastrand::Rng::with_seed(number as u64), 0);
    let line = |count: usize| format!("client {number} at {count};");
    let mut attempt = |tool: &str, arguments: Value| {
        let result = mcp.call(tool, arguments);
        let text = result["content"][0]["text"].as_str().unwrap().to_owned();
        assert!(result["isError"] == false || text.contains("daemon_lost"), "{tool}: {text}");
        (result["isError"] == false).then_some(text)
    };
    for _ in 0..calls {
        match random.u8(..20) {
            0 => drop(attempt("run", json!({"command": format!("date +%N > {number}.log")}))),
            1 => drop(attempt("code_def", json!({"name": "main"}))),
            2 => drop(attempt("search", json!({"pattern": "client"}))),
            3..5 => drop(attempt("list", json!({}))),
            5..10 => {
                let edit =
                    json!({"path": "shared.txt", "old": line(count), "new": line(count + 1)});
                if attempt("edit", edit).is_none() {
                    // It may or may not have been made. A later transaction comes after it either way.
                    while attempt("patch", json!({"files": []})).is_none() {}
                    if !broker.read("shared.txt").contains(&line(count + 1)) {
                        continue;
                    }
                }
                count += 1;
            }
            _ => attempt("read", json!({"path": "shared.txt"})).iter().for_each(|text| {
                assert!(text.contains(&line(count)), "{} is not in {text}", line(count))
            }),
        }
    }
    count
}

fn calls() -> usize {
    std::env::var("CARINA_LOAD_CALLS").map_or(1000, |calls| calls.parse().unwrap())
}

fn content(counts: &[usize]) -> String {
    let line = |(number, count)| format!("client {number} at {count};\n");
    counts.iter().enumerate().map(line).collect()
}

fn workspace() -> Broker {
    let tree = format!("//- app.py\ndef main(): pass\n//- shared.txt\n{}", content(&[0; CLIENTS]));
    Broker::new(&tree).under("full-workspace")
}

/// The processes that were started with this machine's state, or work in its workspace.
fn processes(broker: &Broker) -> usize {
    let state = broker.state.to_string_lossy();
    let is_ours = |process: &fs::DirEntry| {
        let environment = fs::read(process.path().join("environ")).unwrap_or_default();
        String::from_utf8_lossy(&environment).contains(&*state)
            || process.path().join("cwd").read_link().is_ok_and(|cwd| cwd == broker.root)
    };
    fs::read_dir("/proc").unwrap().flatten().filter(is_ours).count()
}

/// The daemon's own MiB, and its descriptors.
fn held(broker: &Broker) -> (usize, usize) {
    let process = PathBuf::from(format!("/proc/{}", broker.pid().unwrap()));
    let about = fs::read_to_string(process.join("status")).unwrap();
    let kibibytes = about.split_once("RssAnon:").unwrap().1.split_whitespace().next().unwrap();
    (kibibytes.parse::<usize>().unwrap() >> 10, process.join("fd").read_dir().unwrap().count())
}

#[test]
fn memory_and_descriptors_stay_flat() {
    let (broker, mut first) = (workspace(), None);
    for round in 1..=ROUNDS {
        broker.write("shared.txt", content(&[0; CLIENTS]));
        thread::scope(|scope| {
            for number in 0..CLIENTS {
                let broker = &broker;
                scope.spawn(move || client(broker, number, calls() / CLIENTS / ROUNDS));
            }
        });
        let busy = held(&broker);
        // The daemon gives free memory back after a quiet second.
        thread::sleep(Duration::from_secs(2));
        let first = *first.get_or_insert_with(|| held(&broker));
        let is_flat = |now: &(usize, usize)| now.0 <= first.0 + 12 && now.1 <= first.1 + 4;
        let rested = eventually("all to be given back", || Some(held(&broker)).filter(is_flat));
        println!("round {round}: MiB and descriptors {busy:?}, then {rested:?}");
    }
}

#[test]
fn no_edit_and_no_outcome_is_lost() {
    let (broker, calls) = (workspace(), calls());
    let kills = AtomicUsize::new(0);
    let counts: Vec<_> = thread::scope(|scope| {
        let broker = &broker;
        let clients: Vec<_> = (0..CLIENTS)
            .map(|number| scope.spawn(move || client(broker, number, calls / CLIENTS)))
            .collect();
        let mut random = fastrand::Rng::with_seed(1);
        while !clients.iter().all(|client| client.is_finished()) {
            if let Some(pid) = broker.pid() {
                kill(Pid::from_raw(pid), Signal::SIGKILL).unwrap();
                kills.fetch_add(1, Ordering::Relaxed);
            }
            thread::sleep(Duration::from_millis(random.u64(100..1500)));
        }
        clients.into_iter().map(|client| client.join().unwrap()).collect()
    });
    println!("the daemon was killed {kills:?} times");
    assert!(kills.into_inner() > 0);
    assert_eq!(broker.read("shared.txt"), content(&counts));
    assert_eq!(broker.git(&["status", "--porcelain", ":!*.log"]).text(), " M shared.txt\n");

    let mut endings = BTreeMap::new();
    for event in broker
        .events()
        .iter()
        .filter(|event| event["type"].as_str().unwrap().starts_with("ToolCall"))
    {
        let ends =
            !["ToolCallRequested", "ToolCallStarted"].contains(&event["type"].as_str().unwrap());
        *endings.entry(event["payload"]["call_id"].to_string()).or_insert(0) += usize::from(ends);
    }
    assert!(endings.values().all(|count| *count == 1));
    assert_eq!(
        broker.cli(&["audit", "verify", "--all"]).exits(0).of_type("verified").len(),
        CLIENTS
    );
    assert!(processes(&broker) > 0);
    broker.cli(&["stop"]).exits(0);
    eventually("every process to end", || (processes(&broker) == 0).then_some(()));
}

#[test]
fn sessions_and_commands_leave_no_descriptor_or_process_behind() {
    let broker = Broker::new("");
    broker.output("search", json!({"pattern": "a"}));
    let pid = broker.pid().unwrap();
    let held = || {
        let threads = || fs::read_dir(format!("/proc/{pid}/task")).unwrap().flatten();
        let children: String = threads()
            .filter_map(|thread| fs::read_to_string(thread.path().join("children")).ok())
            .collect();
        (
            fs::read_dir(format!("/proc/{pid}/fd")).unwrap().count(),
            threads().count(),
            children.split_whitespace().count(),
        )
    };
    let before = held();
    for _ in 0..10 {
        let mut client = Mcp::start(&broker, &[]);
        client.text("search", json!({"pattern": "a"}));
        client.text("run", json!({"command": "sleep 300", "background": true}));
        client.text("terminal", json!({"action": "start", "command": "cat", "wait_ms": 1}));
    }
    eventually("all to be given back", || {
        Some(held()).filter(|now| now.0 <= before.0 && now.1 <= before.1 && now.2 == 0)
    });
}
