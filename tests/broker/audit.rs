//! The log is whole, holds no content, and shows any tampering and its place.

use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::process::Stdio;

use carina_tests::{Broker, Mcp, Run, assert_conforms, binary};
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

const SESSION: &str = "cli-safe-edit";

/// Nine events: the start, a read, a denial and an edit.
fn used() -> Broker {
    let broker = Broker::new("//- a.txt\nconfidential\n");
    broker.output("read", json!({"path": "a.txt"}));
    broker.call("read", json!({"path": "../outside"}));
    broker.output("edit", json!({"path": "a.txt", "old": "confidential", "new": "classified"}));
    broker
}

/// The hash of an event's line, computed as docs/audit.md says.
fn hash_of(line: &str) -> String {
    hex::encode(Sha256::digest(format!("{}}}", line.rsplit_once(",\"event_hash\":").unwrap().0)))
}

/// What a forger who knows the format, and lacks the key, would do.
fn rechain(lines: &mut [String]) {
    let mut previous = "0".repeat(64);
    for line in lines.iter_mut().filter(|line| line.contains("prev_hash")) {
        let members = format!(
            "{},\"prev_hash\":\"{previous}\",\"event_hash\":",
            line.rsplit_once(",\"prev_hash\":").unwrap().0
        );
        previous = hash_of(&members);
        *line = format!("{members}\"{previous}\"}}");
    }
}

type Tampering = (fn(&mut Vec<String>), &'static str);

const TAMPERINGS: [Tampering; 8] = [
    (|lines| lines[5] = lines[5].replace("ToolCallDenied", "ToolCallFailed"), "line 6 was edited"),
    (|lines| drop(lines.remove(4)), "line 5 holds event 6: event 5 was removed or moved"),
    (|lines| drop(lines.remove(0)), "line 1 holds event 2"),
    (|lines| lines.insert(4, lines[1].clone()), "line 5 holds event 2 where 5 belongs"),
    (|lines| lines.swap(2, 3), "line 3 holds event 4"),
    (|lines| drop(lines.drain(6..9)), "the log ends at event 6 of 9"),
    (
        |lines| {
            lines[1] = lines[1].replace("a.txt", "b.txt");
            rechain(lines)
        },
        "the chain was rewritten",
    ),
    (
        |lines| {
            lines.insert(9, lines[8].clone());
            rechain(lines)
        },
        "only the first 9 of 10 are signed",
    ),
];

fn tampered(text: &str, tamper: fn(&mut Vec<String>)) -> String {
    let mut lines = text.lines().map(str::to_owned).collect();
    tamper(&mut lines);
    lines.join("\n") + "\n"
}

#[test]
fn events_form_the_documented_chain_and_hold_no_content() {
    let mut broker = used();
    broker.variables.push(("API_TOKEN", "swordfish".into()));
    broker.call("edit", json!({"path": "a.txt", "old": "classifiedd", "new": ""}));
    broker.call("edit", json!({"path": "a.txt", "old": ["classified"]}));
    broker.output("search", json!({"pattern": format!("swordfish ghp_{}", "a1".repeat(18))}));
    let shown = broker.cli(&["audit", "show"]).exits(0);
    assert_conforms("event", &shown.records());
    let mut previous = "0".repeat(64);
    for (line, event) in shown.text().lines().zip(shown.records()) {
        assert_eq!(event["prev_hash"], previous);
        previous = hash_of(line);
        assert_eq!(event["event_hash"], previous);
        assert!(
            !["confidential", "classified", "swordfish", "ghp_"]
                .iter()
                .any(|content| line.contains(content)),
            "{line}"
        );
    }
    let changed = &shown.records()[8]["payload"]["outcome"]["changes"][0];
    assert_eq!(changed["after"]["sha256"], hex::encode(Sha256::digest("classified\n")));
}

#[test]
fn tampering_with_the_stored_log_is_found_and_placed() {
    let broker = used();
    let path = broker.log_file(SESSION);
    let original = fs::read_to_string(&path).unwrap();
    for stop_first in [false, true] {
        for (tamper, place) in TAMPERINGS {
            if stop_first {
                broker.cli(&["stop"]).exits(0);
            }
            fs::write(&path, tampered(&original, tamper)).unwrap();
            let verdict = broker.cli(&["audit", "verify"]).exits(1).last();
            assert!(verdict["error"].as_str().unwrap().contains(place), "{verdict}");
            fs::write(&path, &original).unwrap();
            assert_eq!(broker.cli(&["audit", "verify"]).exits(0).last()["events"], 9);
        }
    }
}

#[test]
fn a_bundle_verifies_offline_and_only_as_it_was_exported() {
    let broker = used();
    let exported = broker.cli(&["audit", "export", "-"]).exits(0);
    assert_conforms("head", &[exported.last()]);
    let (bundle, key) =
        (exported.text(), broker.cli(&["audit", "key"]).last()["public_key"].take());
    let elsewhere = Broker::new("");
    let verify = |bundle: &str, key: &str| {
        elsewhere.prepare(&["audit", "verify", "-", "--public-key", key]).run_with(bundle)
    };
    let key = key.as_str().unwrap();
    verify(&bundle, key).exits(0);
    verify(&format!("\u{feff}{}\r\n", bundle.replace('\n', "\r\n")), key).exits(0);
    assert_eq!(fs::read_dir(&elsewhere.state).unwrap().count(), 0);

    let of_the_head: [Tampering; 3] = [
        (|lines| drop(lines.pop()), "no signed head follows event 9"),
        (
            |lines| lines[9] = lines[9].replace("\"events\":9", "\"events\":8"),
            "does not match its signature",
        ),
        (|lines| lines.push(lines[0].clone()), "line 11 was added after the head"),
    ];
    for (tamper, place) in TAMPERINGS.into_iter().chain(of_the_head) {
        assert!(verify(&tampered(&bundle, tamper), key).exits(1).stderr.contains(place), "{place}");
    }
    assert!(verify(&bundle, &"ab".repeat(32)).exits(1).stderr.contains("was signed by"));
}

#[test]
fn a_write_torn_by_a_crash_is_dropped_and_said_so() {
    let broker = used();
    let path = broker.log_file(SESSION);
    broker.kill_daemon();
    fs::File::options()
        .append(true)
        .open(path)
        .unwrap()
        .write_all(b"{\"event_id\":\"cli-")
        .unwrap();
    assert_eq!(broker.cli(&["audit", "verify"]).exits(0).last()["events"], 10);
    let last = broker.events().pop().unwrap();
    assert_eq!(
        (&last["type"], &last["payload"]["torn_bytes"]),
        (&json!("LogRecovered"), &json!(17))
    );
}

#[test]
fn without_a_log_to_write_there_is_no_effect() {
    let broker = used();
    let edit = ["call", "edit", "path=a.txt", "old=classified", "new=public"];
    broker.cli(&["stop"]).exits(0);
    // A daemon that may make no file longer than 2 KiB meets what a full disk would give it.
    let limited = broker
        .command("sh")
        .args(["-c", "trap '' XFSZ; ulimit -f 4; exec \"$0\" \"$@\""])
        .arg(binary("carina-broker"))
        .args(edit)
        .run();
    assert_eq!(limited.exits(2).last()["code"], "log_unwritable");
    broker.cli(&["stop"]).exits(0);
    assert_eq!(broker.cli(&["audit", "verify"]).exits(0).last()["events"], 9);

    fs::remove_file(broker.log_file(SESSION)).unwrap();
    assert_eq!(broker.cli(&edit).exits(2).last()["code"], "log_damaged");
    assert_eq!(broker.read("a.txt"), "classified\n");
}

#[test]
fn call_mcp_and_follow_tell_the_same_story() {
    let broker = Broker::new("//- a.txt\na\n");
    let mut follower = broker
        .prepare(&["audit", "show", "--all", "--follow", "--tool=read"])
        .stdout(Stdio::piped())
        .spawn()
        .unwrap();
    let mut followed = BufReader::new(follower.stdout.take().unwrap())
        .lines()
        .map(|line| serde_json::from_str::<Value>(&line.unwrap()).unwrap());
    let mut client = Mcp::start(&broker, &["--structured"]);
    let mut outputs = Vec::new();
    for over_mcp in [false, true] {
        broker.output("list", json!({}));
        let arguments = json!({"path": "a.txt"});
        let result = if over_mcp {
            client.call("read", arguments)["structuredContent"].take()
        } else {
            broker.call("read", arguments)
        };
        assert_conforms("call", std::slice::from_ref(&result));
        let live: Vec<_> = followed.by_ref().take(3).collect();
        assert_eq!(
            live,
            broker
                .cli(&["audit", "show", "--all", "--call", result["call_id"].as_str().unwrap()])
                .records()
        );
        assert_eq!(
            (&live[2]["type"], &live[2]["permission_decision_id"], &live[2]["session_id"]),
            (&json!("ToolCallCompleted"), &result["decision_id"], &result["session_id"])
        );
        outputs.push(result["output"].clone());
    }
    assert_eq!(outputs[0], outputs[1]);
    follower.kill().unwrap();
    follower.wait().unwrap();
    assert_eq!(broker.cli(&["audit", "show", "--since=2999-01-01T00:00:00Z"]).exits(0).text(), "");
}

#[test]
fn an_export_does_not_replace_the_log() {
    let broker = Broker::new("");
    let log = broker.log_file(broker.call("list", json!({}))["session_id"].as_str().unwrap());
    broker.cli(&["audit", "export", log.to_str().unwrap()]).exits(2);
    broker.cli(&["audit", "verify"]).exits(0);
}
