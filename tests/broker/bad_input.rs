//! Bad input gets a clear error with a code, and costs the daemon nothing.

use std::io::Write;
use std::os::unix::net::UnixStream;

use carina_tests::{Broker, Run, assert_conforms};
use serde_json::json;

#[test]
fn each_mistake_has_its_code_and_the_daemon_survives_them_all() {
    let broker = Broker::new("//- a.txt\na\n");
    broker.output("list", json!({}));
    let pid = broker.pid();
    let mistakes = [
        ("frobnicate", json!({}), "unknown_tool", "the tools are list, read"),
        ("read", json!({"file": "a.txt"}), "invalid_arguments", "unknown field `file`"),
        ("read", json!({}), "invalid_arguments", "missing field `path`"),
        (
            "read",
            json!({"path": "a.txt", "limit": "ten"}),
            "invalid_arguments",
            "limit: invalid type",
        ),
        ("read", json!(["a.txt", null, null, null, null]), "invalid_arguments", "object"),
        ("read", json!({"path": "a\u{0}b"}), "invalid_path", "NUL"),
        ("read", json!({"path": "a/".repeat(50_000)}), "invalid_path", "4096"),
        ("search", json!({"pattern": "(", "regex": true}), "invalid_regex", "unclosed"),
        ("search", json!({"pattern": "a".repeat(200_000)}), "too_large", "too long"),
        ("list", json!({"glob": "a{"}), "invalid_glob", "a{"),
        ("undo", json!({"patch_id": "../../x"}), "unknown_patch", "x"),
    ];
    for (tool, arguments, code, words) in mistakes {
        let result = broker.call(tool, arguments);
        assert!(
            result["error"]["code"] == code && result["error"].to_string().contains(words),
            "{result}"
        );
        assert_eq!(broker.lifecycle(&result["call_id"]).last().unwrap(), "ToolCallFailed");
    }
    assert_eq!(broker.pid(), pid);
    broker.cli(&["audit", "verify"]).exits(0);
}

#[test]
fn bad_usage_exits_with_2_and_makes_no_call() {
    let broker = Broker::new("");
    let oversized = format!("{{\"path\": \"{}\"}}", "a".repeat(65 << 20));
    let outcomes = [
        (broker.cli(&["call", "read", "{\"path\": "]), "invalid_json"),
        (broker.cli(&["call", "read", "a.txt"]), "invalid_json"),
        (broker.prepare(&["call", "read", "-"]).run_with(oversized), "too_large"),
        (broker.cli(&["call"]), "usage"),
        (broker.cli(&["--session=../up", "call", "list"]), "invalid_session"),
        (broker.cli(&["--profile=lenient", "call", "list"]), "unknown_profile"),
        (broker.cli(&["--workspace=missing", "call", "list"]), "not_found"),
    ];
    for (outcome, code) in outcomes {
        assert!(outcome.stderr.starts_with("carina-broker: "), "{outcome:?}");
        let records = outcome.exits(2).records();
        assert_eq!(records[0]["code"], code);
        assert_conforms("error", &records);
    }
    assert!(broker.events().is_empty());
}

#[test]
fn rubbish_on_the_socket_ends_only_that_connection() {
    let broker = Broker::new("");
    broker.output("list", json!({}));
    let pid = broker.pid();
    for rubbish in [&[0xff; 64][..], b"\x02\0\0\0\0\0\0\0{}", b"\x01"] {
        UnixStream::connect(broker.state_dir().join("daemon.sock"))
            .unwrap()
            .write_all(rubbish)
            .unwrap();
    }
    broker.output("list", json!({}));
    assert_eq!(broker.pid(), pid);
}

#[test]
fn pairs_take_the_type_of_their_argument_and_json_may_be_saved_by_windows() {
    let broker = Broker::new("//- a.txt\n404\n404\ntrue\n");
    let found = |args: &[&str]| {
        broker.prepare(&["call", "search"]).args(args).run().exits(0).last()["output"]["matches"]
            .as_array()
            .unwrap()
            .len()
    };
    assert_eq!(found(&["pattern=404", "limit=1"]), 1);
    assert_eq!(found(&["pattern=true", "regex=true", "glob=[\"*.txt\"]"]), 1);
    let wide: Vec<_> =
        "\u{feff}{\"path\": \"a.txt\"}\r\n".encode_utf16().flat_map(u16::to_le_bytes).collect();
    broker.prepare(&["call", "read", "-"]).run_with(wide).exits(0);
}
