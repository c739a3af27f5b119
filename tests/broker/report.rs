//! `audit report`.

use carina_tests::Broker;
use serde_json::json;

const NAME: &str = "<img src=x onerror=alert(1)>|`[a](b)`\u{1b}[2J.txt";

fn used() -> Broker {
    let broker = Broker::new("//- src/a.txt\none\n");
    broker.output("edit", json!({"path": "src/a.txt", "old": "one", "new": "two"}));
    broker.output("patch", json!({"path": "unmade", "content": "", "dry_run": true}));
    broker.output("patch", json!({"path": NAME, "content": ""}));
    broker.output("run", json!({"command": "exit 3"}));
    broker.call("read", json!({"path": "../</td><script>"}));
    broker
}

#[test]
fn a_report_has_the_denials_the_commands_and_the_changed_files() {
    let broker = used();
    let report = broker.cli(&["audit", "report"]).exits(0).last();
    assert_eq!(
        (&report["intact"], &report["by_state"]),
        (&json!(true), &json!({"completed": 4, "denied": 1}))
    );
    assert_eq!(report["changed_files"], json!({NAME: ["create", 1], "src/a.txt": ["modify", 1]}));
    assert_eq!(
        (&report["commands"][0]["subject"], &report["commands"][0]["exit_code"]),
        (&json!("exit 3"), &json!(3))
    );
    assert_eq!(report["denials"][0]["problem"], "../</td><script> is outside the workspace");

    broker.cli(&["audit", "export", "src/a.txt"]).exits(2);
    broker.cli(&["audit", "export", "../bundle"]).exits(0);
    assert_eq!(broker.cli(&["audit", "report", "../bundle"]).exits(0).last(), report);
    broker.write("../bundle", broker.read("../bundle").replace("exit 3", "exit 0"));
    assert!(
        broker
            .cli(&["audit", "report", "../bundle", "--format=text"])
            .exits(1)
            .text()
            .contains("NOT VERIFIED: line 11 was edited")
    );
}

#[test]
fn users_text_stays_text_in_every_format() {
    let broker = used();
    let page = |format: &str| broker.cli(&["audit", "report", "--format", format]).exits(0).text();
    let (text, markdown, html) = (page("text"), page("markdown"), page("html"));
    assert!(
        [&text, &markdown, &html]
            .iter()
            .all(|page| !page.contains('\u{1b}') && page.contains("onerror"))
    );
    assert!(
        markdown.contains(
            r"| `` <img src=x onerror=alert(1)>\|`[a](b)`\u{1b}[2J.txt `` | create | 1 |"
        ),
        "{markdown}"
    );
    assert!(
        html.contains("&lt;img src=x")
            && !html.contains("<img")
            && !html.contains("<script")
            && !html.contains("href")
    );
}

#[test]
fn a_report_can_fail_a_job() {
    let broker = used();
    broker.cli(&["audit", "report", "--fail-on-denial"]).exits(1);
    broker.cli(&["--session=clean", "call", "list"]).exits(0);
    broker.cli(&["--session=clean", "audit", "report", "--fail-on-denial"]).exits(0);
}

#[test]
fn a_gate_does_not_pass_by_judging_another_profiles_session() {
    let broker = Broker::new("");
    broker.output("list", json!({}));
    broker.cli(&["--profile=ci-runner", "call", "patch", "path=stray", "content=x"]).exits(0);
    let gate = ["audit", "report", "--fail-on-changes-outside=reports"];
    assert!(broker.cli(&gate).exits(2).text().contains("ci-runner"));
    broker.cli(&[&["--profile=ci-runner"], &gate[..]].concat()).exits(1);
}
