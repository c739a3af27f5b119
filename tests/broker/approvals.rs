//! Held calls, remembered rules and questions.

use carina_tests::broker::finish;
use carina_tests::{Broker, assert_conforms, eventually};
use serde_json::{Value, json};

const WORKFLOW: &str = ".github/workflows/ci.yml";

fn broker() -> Broker {
    Broker::new("//- .github/workflows/ci.yml\nname: ci\non: push\n")
}

fn edit(old: &str, new: &str) -> Value {
    json!({"path": WORKFLOW, "old": old, "new": new})
}

#[test]
fn an_approval_runs_nothing_and_serves_one_identical_call_of_that_session() {
    let broker = broker();
    let held = broker.call("edit", edit("push", "push push"));
    let id = held["decision_id"].as_str().unwrap();
    assert!(
        held["error"]["hint"].as_str().unwrap().contains(&format!("carina-broker approve {id}"))
    );
    assert_eq!(
        broker.lifecycle(&held["call_id"]),
        ["ToolCallRequested", "ToolCallApprovalRequired", "ToolCallCancelled"]
    );
    assert_eq!(
        broker.held("edit", edit("push", "push push")),
        id,
        "asking again adds no second question"
    );
    let pending = broker.cli(&["pending"]).exits(0).records();
    assert_conforms("pending", &pending);
    assert!(
        pending[0]["detail"].as_str().unwrap().contains("-on: push\n+on: push push\n"),
        "{pending:?}"
    );

    broker.cli(&["approve", id]).exits(0);
    assert_eq!(broker.read(WORKFLOW), "name: ci\non: push\n");
    broker.held("edit", edit("push", "other"));
    broker
        .cli(&["--session=other", "call", "edit", &edit("push", "push push").to_string()])
        .exits(4);
    let done = broker
        .cli(&["call", "edit", "new=push push", "old=push", &format!("path={WORKFLOW}")])
        .exits(0)
        .last();
    assert_eq!(done["decision_id"], id);

    broker.write(WORKFLOW, "name: ci\non: push\n");
    assert_ne!(broker.held("edit", edit("push", "push push")), id);
    assert_eq!(broker.cli(&["approve", id]).exits(2).last()["code"], "unknown_decision");
}

#[test]
fn a_waiting_call_goes_on_once_approved() {
    let broker = broker();
    let waiting = broker.start("edit", edit("push", "pull"));
    let id = broker.await_pending()["decision_id"].clone();
    broker.cli(&["approve", id.as_str().unwrap()]).exits(0);
    let result = finish(waiting);
    assert_eq!(broker.read(WORKFLOW), "name: ci\non: pull\n");
    assert_eq!(
        broker.lifecycle(&result["call_id"]),
        ["ToolCallRequested", "ToolCallApprovalRequired", "ToolCallStarted", "ToolCallCompleted"]
    );
    let named = broker.cli(&["audit", "show", "--call", id.as_str().unwrap()]).records();
    assert!(named.iter().any(|event| event["type"] == "OperatorDecision"
        && event["payload"]["decision"]["outcome"] == "approved"));
    assert_eq!(named.last().unwrap()["type"], "ToolCallCompleted");
}

#[test]
fn a_diff_that_has_changed_asks_again() {
    let broker = broker();
    let id = broker.held("edit", edit("push", "pull"));
    broker.cli(&["approve", &id]).exits(0);
    broker.write(WORKFLOW, "name: release\non: push\n");
    assert_ne!(broker.held("edit", edit("push", "pull")), id);
}

#[test]
fn a_denial_gives_the_agent_its_reason() {
    let broker = broker();
    let id = broker.held("edit", edit("push", "pull"));
    broker.cli(&["deny", &id, "--reason", "CI is frozen"]).exits(0);
    let error = broker.refused("edit", edit("push", "pull"), "denied", "operator_denied");
    assert!(error["message"].as_str().unwrap().ends_with("CI is frozen"));
}

#[test]
fn a_denial_reaches_every_identical_call_that_waits_and_no_later_one() {
    let broker = broker();
    let waiting = [(); 3].map(|()| broker.start("edit", edit("push", "pull")));
    let id = broker.await_pending()["decision_id"].as_str().unwrap().to_owned();
    let is_held = |event: &&Value| event["type"] == "ToolCallApprovalRequired";
    eventually("all to wait", || {
        (broker.events().iter().filter(is_held).count() == 3).then_some(())
    });
    broker.cli(&["deny", &id]).exits(0);
    assert_eq!(waiting.map(|call| finish(call)["status"].clone()), ["denied"; 3]);
    assert_ne!(broker.held("edit", edit("push", "pull")), id);
}

#[test]
fn held_calls_and_approvals_survive_a_crash() {
    let broker = broker();
    let id = broker.held("edit", edit("push", "pull"));
    broker.kill_daemon();
    broker.cli(&["approve", &id]).exits(0);
    broker.kill_daemon();
    broker.output("edit", edit("push", "pull"));
}

#[test]
fn a_held_call_expires_and_hangs_no_client() {
    let broker = broker();
    broker.configure("config.toml", "[approvals]\nexpire_seconds = 1\n");
    let result = finish(broker.start("edit", edit("push", "pull")));
    assert_eq!(result["status"], "approval_required");
    assert_eq!(
        broker.cli(&["approve", result["decision_id"].as_str().unwrap()]).exits(2).last()["code"],
        "unknown_decision"
    );
    eventually("the expiry", || {
        broker
            .events()
            .into_iter()
            .find(|event| event["payload"]["decision"]["outcome"] == "expired")
    });
}

#[test]
fn a_remembered_approval_widens_one_thing_until_it_is_revoked() {
    let broker = broker();
    let in_other_session = || {
        broker.cli(&["--session=other", "call", "edit", &edit("name", "name ").to_string()]).code
    };
    broker.cli(&["approve", &broker.held("edit", edit("push", "a1")), "--for=session"]).exits(0);
    broker.output("edit", edit("push", "a2"));
    broker.held("patch", json!({"path": ".github/workflows/other.yml", "content": "x"}));
    assert_eq!(in_other_session(), 4);
    broker.cli(&["session", "end"]).exits(0);

    broker.cli(&["approve", &broker.held("edit", edit("a2", "a3")), "--for=always"]).exits(0);
    broker.cli(&["stop"]).exits(0);
    assert_eq!(in_other_session(), 0);
    broker.cli(&["--profile=ci-runner", "call", "edit", &edit("a2", "a3").to_string()]).exits(3);
    let rule = broker.cli(&["rules"]).exits(0).last();
    let started =
        broker.cli(&["--session=other", "audit", "show", "--type=ToolCallStarted"]).last();
    assert_eq!(started["payload"]["remembered"][0]["decision_id"], rule["decision_id"]);
    assert_eq!(rule["allows"], format!("change {WORKFLOW}"));
    broker.cli(&["revoke", rule["rule_id"].as_str().unwrap()]).exits(0);
    assert_eq!(in_other_session(), 4);
}

#[test]
fn a_question_is_answered_by_an_option_or_in_free_text() {
    let broker = broker();
    let options = json!([{"label": "PostgreSQL", "value": "pg"}, {"label": "SQLite", "value": "sqlite", "description": "One file"}]);
    let waiting =
        broker.start("ask_user", json!({"prompt": "Which database?", "options": options}));
    let pending = broker.await_pending();
    assert_eq!((&pending["kind"], &pending["options"]), (&json!("question"), &options));
    let id = pending["decision_id"].as_str().unwrap();
    broker.cli(&["approve", id]).exits(2);
    broker.cli(&["answer", id, "oracle"]).exits(2);
    broker.cli(&["answer", id, "PostgreSQL"]).exits(0);
    assert_eq!(finish(waiting)["output"], json!({"value": "pg"}));
    let decision = broker.cli(&["audit", "show", "--type=OperatorDecision"]).last();
    assert_eq!(
        (&decision["permission_decision_id"], &decision["payload"]["decision"]["value"]),
        (&json!(id), &json!("pg"))
    );

    let free = json!({"prompt": "Which name?"});
    broker.cli(&["answer", &broker.held("ask_user", free.clone()), "-ish"]).exits(0);
    assert_eq!(broker.output("ask_user", free.clone())["value"], "-ish");
    broker.under("ci-runner").refused("ask_user", free, "denied", "no_operator");
}
