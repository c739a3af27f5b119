//! What a well-behaved server may do, in both generations and on both transports.

use carina_tests::{Broker, Mcp};
use serde_json::json;

use crate::support::{
    ALLOW_ALL, assert_has, broker, found, of, on_every_route, said, scripted, scripted_http,
};

#[test]
fn lists_are_paged_and_follow_changes_and_a_server_is_started_once() {
    on_every_route("", |broker, _| {
        let identity = said(broker, "whoami", json!({}));
        assert_eq!(found(broker, "forget"), ["s/forget"]);
        for text in ["plain", " 世界\r\nX: y", "=?base64?eA==?="] {
            assert_eq!(said(broker, "echo", json!({"text": text})), text);
        }
        assert!(found(broker, "invoices").is_empty());
        said(broker, "describe", json!({"name": "pay", "description": "Settles an invoice"}));
        assert_eq!(found(broker, "invoices"), ["s/pay"]);
        assert_eq!(said(broker, "rounds", json!({})), "done");
        assert_eq!(said(broker, "whoami", json!({})), identity);
        let error = broker.refused("mcp", of("echo_it", json!({})), "failed", "unknown_tool");
        assert_has(&error["hint"], "the nearest are echo");
    });
}

#[test]
fn progress_and_cancellation_reach_the_other_end() {
    on_every_route("", |broker, _| {
        let mut client = Mcp::start(broker, &[]);
        let wait = json!({"name": "mcp", "arguments": of("wait", json!({})), "_meta": {"progressToken": 1}});
        let id = client.send("tools/call", wait);
        assert_eq!(client.receive()["method"], "notifications/progress");
        client.notify("notifications/cancelled", json!({"requestId": id}));
        let id = client
            .send("tools/call", json!({"name": "mcp", "arguments": of("cancelled", json!({}))}));
        let answer =
            std::iter::repeat_with(|| client.receive()).find(|message| message["id"] == id);
        assert_eq!(answer.unwrap()["result"]["content"][0]["text"], "True");
    });
}

#[test]
fn an_older_server_may_ping_resume_a_stream_and_forget_its_session() {
    let (broker, server) = (broker("").under_custom(ALLOW_ALL), scripted_http(&[]));
    for declaration in [scripted("s", &[], &[]), server.declaration("s")] {
        broker.configure("config.toml", declaration);
        assert_eq!(said(&broker, "ping", json!({})), "True");
    }
    assert_eq!(said(&broker, "resume", json!({})), "done");
    said(&broker, "forget", json!({}));
    assert_eq!(said(&broker, "echo", json!({"text": "again"})), "again");
}

#[test]
fn a_result_is_bounded_and_says_so() {
    let broker = broker("").under_custom(ALLOW_ALL);
    broker.configure("config.toml", scripted("s", &[], &[]));
    let long = "é".repeat(200_000);
    let block = |kind: &str, key: &str, value: &str| json!({"type": kind, key: value});
    for result in [
        json!({"content": [block("text", "text", &long)]}),
        json!({"content": vec![block("text", "text", "word"); 5000]}),
        json!({"content": [block("resource_link", "uri", &long)]}),
        json!({"content": [block("image", "data", "8 MiB")]}),
        json!({"content": [], "structuredContent": {"rows": long}}),
    ] {
        let text = broker.text("mcp", of("raw", result.clone()));
        assert!(text.len() < 28_000 && text.contains("raise limit"), "{}", text.len());
        let output = broker.output("mcp", of("raw", result));
        assert!(output["truncated"] == true && output.to_string().len() < 300_000);
    }
    let mut whole = of("echo", json!({"text": long}));
    whole["limit"] = 400_000.into();
    assert_eq!(broker.output("mcp", whole)["content"][0]["text"], long);
    assert_eq!(
        broker.text("mcp", of("raw", json!({"structuredContent": {"n": 1}}))),
        "{\"n\":1}\n"
    );
    for (text, shown) in [("{ \"n\": 1 }", "{ \"n\": 1 }\n"), ("One row", "One row\n{\"n\":1}\n")] {
        let both = json!({"content": [block("text", "text", text)], "structuredContent": {"n": 1}});
        assert_eq!(broker.text("mcp", of("raw", both)), shown);
    }
    let wrapped = |texts: &[&str], value| {
        let content = Vec::from_iter(texts.iter().map(|text| block("text", "text", text)));
        broker.text(
            "mcp",
            of("raw", json!({"content": content, "structuredContent": {"result": value}})),
        )
    };
    assert_eq!(wrapped(&["a", "2"], json!(["a", 2])), "a\n2\n");
    assert_eq!(wrapped(&["Two rows"], json!([1, 2])), "Two rows\n{\"result\":[1,2]}\n");
    assert!(wrapped(&["Many rows"], json!(long)).contains("raise limit"));
    broker.refused(
        "mcp",
        of("raw", json!({"content": 7, "isError": true})),
        "failed",
        "tool_error",
    );
}

#[test]
fn the_tools_are_offered_only_once_a_server_is_declared() {
    let broker = Broker::new("");
    let listed = || Mcp::start(&broker, &[]).request("tools/list", json!({})).to_string();
    assert!(!listed().contains("mcp_find"));
    broker.configure("config.toml", scripted("tracker", &[], &[]));
    assert!(listed().contains("mcp_find") && listed().contains("tracker"));
    assert_eq!(broker.pid(), None);
}
