//! Many clients at once, while the daemon is killed again and again.
//!
//! `CARINA_LOAD_CALLS=100000 cargo test --release -p carina-tests --test broker load` runs it at size.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::thread;
use std::time::Duration;

use carina_tests::{Broker, Mcp};
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use serde_json::{Value, json};

const CLIENTS: usize = 32;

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
            0 => drop(attempt("run", json!({"command": ["true"]}))),
            1..3 => drop(attempt("search", json!({"pattern": "client"}))),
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

#[test]
fn no_edit_and_no_outcome_is_lost() {
    let calls = std::env::var("CARINA_LOAD_CALLS").map_or(1000, |calls| calls.parse().unwrap());
    let content = |counts: &[usize]| {
        counts
            .iter()
            .enumerate()
            .map(|(number, count)| format!("client {number} at {count};\n"))
            .collect::<String>()
    };
    let broker = Broker::new(&format!("//- shared.txt\n{}", content(&[0; CLIENTS])));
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
    assert!(kills.into_inner() > 0);
    assert_eq!(broker.read("shared.txt"), content(&counts));
    assert_eq!(broker.git(&["status", "--porcelain"]).text(), " M shared.txt\n");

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
}

#[test]
fn sessions_and_commands_leave_no_descriptor_or_process_behind() {
    let broker = Broker::new("");
    broker.output("search", json!({"pattern": "a"}));
    let pid = broker.pid().unwrap();
    let held = || {
        let threads = || std::fs::read_dir(format!("/proc/{pid}/task")).unwrap().flatten();
        let children: String = threads()
            .filter_map(|thread| std::fs::read_to_string(thread.path().join("children")).ok())
            .collect();
        (
            std::fs::read_dir(format!("/proc/{pid}/fd")).unwrap().count(),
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
    carina_tests::eventually("all to be given back", || {
        Some(held()).filter(|now| now.0 <= before.0 && now.1 <= before.1 && now.2 == 0)
    });
}
