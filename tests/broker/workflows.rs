//! `workflow`: order, data, failure and resuming.

use std::fs;

use carina_tests::{Broker, assert_conforms, eventually, project_root};
use serde_json::{Value, json};

use crate::agents::{UNATTENDED, declare};

fn define(broker: &Broker, steps: Value) {
    broker.write(".carina/workflows/w.json", json!({"name": "w", "steps": steps}).to_string());
}

fn unattended(steps: Value) -> Broker {
    let broker = Broker::new("//- a.txt\nalpha\n").under_custom(UNATTENDED);
    define(&broker, steps);
    broker
}

fn command(id: &str, needs: &[&str], command: impl Into<Value>) -> Value {
    json!({"id": id, "needs": needs, "tool": "run", "args": {"command": command.into()}})
}

fn run(broker: &Broker) -> Value {
    broker.call("workflow", json!({"workflow": "w"}))
}

fn states(result: &Value) -> Vec<&str> {
    result["output"]["steps"]
        .as_array()
        .unwrap()
        .iter()
        .map(|step| step["status"].as_str().unwrap())
        .collect()
}

#[test]
fn the_example_runs_from_the_command_line_with_progress() {
    let broker = Broker::new("//- a.py\nteh = 1\n//- Makefile\ntest:\n\tgrep the a.py\n")
        .under_custom(UNATTENDED);
    let examples = project_root().join("examples");
    broker.configure(
        "config.toml",
        format!("[agents.rename]\ncommand = [{:?}]", examples.join("agents/rename.sh")),
    );
    // As an editor on Windows saves it.
    let text = fs::read_to_string(examples.join("workflows/rename.json")).unwrap();
    broker.write(
        ".carina/workflows/rename.json",
        format!("\u{feff}// Ours\r\n{}", text.replace('\n', "\r\n")),
    );
    let outcome = broker.cli(&["workflow", "run", "rename", "--task", "teh the"]).exits(0);
    assert!(
        outcome.stderr.starts_with("rename: started\nrename: completed in "),
        "{}",
        outcome.stderr
    );
    let output = &outcome.last()["output"];
    assert_conforms("tools/workflow.output", std::slice::from_ref(output));
    assert_eq!(output["steps"][3]["output"]["stdout"], "renamed teh to the, in:\na.py\n");
    let requested = broker
        .events()
        .into_iter()
        .find(|event| event["payload"]["call_id"] == output["steps"][1]["call_id"]);
    assert_eq!(requested.unwrap()["payload"]["on_behalf_of"], outcome.last()["call_id"]);
}

#[test]
fn a_step_starts_as_soon_as_its_own_needs_are_met() {
    let broker = unattended(json!([
        command("slow", &[], "until [ -e done ]; do sleep 0.05; done"),
        command("second", &["first"], "touch done"),
        command("first", &[], "true"),
    ]));
    assert_eq!(states(&run(&broker)), ["completed"; 3]);
}

#[test]
fn a_failure_skips_its_dependents_and_fails_the_run() {
    let broker = unattended(json!([
        command("bad", &[], "echo broken >&2; exit 3"),
        command("after", &["bad"], "touch ran"),
        command("later", &["after"], "touch ran"),
        command("beside", &[], "true"),
        {"id": "outside", "tool": "read", "args": {"path": "../x"}},
    ]));
    let outcome = broker.cli(&["workflow", "run", "w"]).exits(1);
    assert_eq!(states(&outcome.last()), ["failed", "skipped", "skipped", "completed", "denied"]);
    assert!(outcome.stderr.contains("--- bad\nbroken\n"), "{}", outcome.stderr);
    assert!(!broker.root.join("ran").exists());
    assert_ne!(run(&broker)["output"]["run_id"], outcome.last()["output"]["run_id"]);
}

#[test]
fn outputs_pass_as_data_wherever_they_stand_in_a_script() {
    let hostile = "a  * 'b\" $(touch ran) `touch ran`; touch ran # ${data} \\\n-n";
    let scripts = [
        json!("printf %s ${data}"),
        json!("printf %s \"${data}\""),
        json!("printf %s '${data}'"),
        json!("# it's\nprintf %s \"$(printf %s ${data})\""),
        json!("printf %s \"$(printf %s \"${data}\")\""),
        json!("x=\\\"; printf %s ${data}"),
        json!(["printf", "%s", "${data}"]),
        json!(["env", "sh", "-ec", "printf %s ${data}"]),
        json!(["sh", "-c", "printf %s \"$1\"", "sh", "${data}"]),
        json!(["bash", "-euo", "pipefail", "-c", "printf %s ${data}"]),
        json!(["sh", "-e", "second.sh", "-c", "${data}"]),
        json!(["python3", "-u", "second.py", "-c", "${data}"]),
        json!("sh -c 'printf %s \"$1\"' sh ${data}"),
        json!("sh -c true; sh second.sh -c ${data}"),
        json!("bash --norc second.sh -c ${data}"),
        json!("python3 -Bmsecond -c ${data}"),
        json!(": $'a\\'b' `sh -c true`; sh -c true>/dev/null 2>&1; printf %s $'${data}'"),
        json!(["flock", "second.sh", "-c", "printf %s ${data}"]),
    ];
    let mut steps = vec![json!({"id": "data", "tool": "read", "args": {"path": "a.txt"}})];
    steps.extend(
        scripts
            .iter()
            .enumerate()
            .map(|(at, script)| command(&format!("s{at}"), &[], script.clone())),
    );
    let broker = unattended(steps.into());
    broker.write("a.txt", format!("{hostile}\n"));
    broker.write("second.sh", "printf %s \"$2\"");
    broker.write("second.py", "import sys; print(sys.argv[2], end='')");
    let result = run(&broker);
    for (step, script) in result["output"]["steps"].as_array().unwrap()[1..].iter().zip(&scripts) {
        assert_eq!(step["output"]["stdout"], hostile, "{script}: {step}");
    }
    assert!(!broker.root.join("ran").exists());
}

#[test]
fn outputs_pass_as_data_to_a_check_and_a_score() {
    let args = json!({"candidates": [{"files": [{"path": "b", "new_content": "b"}]}], "command": "test ${a} = '; echo 42'", "score": "echo 1; : ${a}"});
    let broker = unattended(json!([
        {"id": "a", "tool": "read", "args": {"path": "a.txt"}},
        {"id": "best", "tool": "best_of_n", "args": args},
    ]));
    broker.write("a.txt", "; echo 42");
    let best = &run(&broker)["output"]["steps"][1];
    assert_eq!(best["output"]["candidates"][0]["score"], 1.0, "{best}");
}

#[test]
fn fields_keep_their_type_and_conditions_choose_steps() {
    let when = |id: &str, when: &str| json!({"id": id, "when": when, "tool": "list"});
    let broker = unattended(json!([
        {"id": "a", "tool": "read", "args": {"path": "a.txt"}},
        {"id": "number", "tool": "read", "args": {"path": "a.txt", "limit": "${a.total_lines}"}},
        {"id": "text", "tool": "patch", "args": {"path": "n.txt", "content": "${a.total_lines}"}},
        {"id": "plain", "tool": "patch", "args": {"path": "p.txt", "content": "$${a} ${a.text}"}},
        when("equal", "${a} == alpha"),
        when("unequal", "${a} != 'alpha'"),
        when("not", "!${a.truncated}"),
        command("after", &["unequal"], "true"),
    ]));
    let result = run(&broker);
    assert_eq!(states(&result)[3..], ["completed", "completed", "skipped", "completed", "skipped"]);
    assert_eq!(result["status"], "completed");
    assert_eq!([broker.read("n.txt"), broker.read("p.txt")], ["1", "${a} alpha\n"]);
}

#[test]
fn a_missing_field_or_a_cut_output_fails_its_step() {
    let broker = unattended(json!([
        command("long", &[], "seq 200000"),
        command("cut", &[], "echo ${long}"),
        command("missing", &[], "echo ${long.stdotu}"),
        command("code", &[], "echo ${long.exit_code}"),
    ]));
    let steps = &run(&broker)["output"]["steps"];
    assert_eq!(
        [&steps[1]["error"]["code"], &steps[2]["error"]["code"]],
        ["too_large", "unknown_field"]
    );
    assert_eq!(steps[3]["output"]["stdout"], "0\n");
}

#[test]
fn mistakes_are_refused_before_anything_runs() {
    let broker = unattended(json!([]));
    let mistakes = [
        (command("x", &["x"], "true"), "cycle: x"),
        (command("x", &[], "echo ${y}"), "cycle: x, y"),
        (command("x", &["nobody"], "true"), "no step has the id \"nobody\""),
        (command("x", &[], "echo ${HOME}"), "write $${HOME}"),
        (command("x", &[], "echo ${task}"), "given no task"),
        (command("first", &[], "true"), "two steps"),
        (command("x", &[], "echo $(( ${first} + 1 ))"), "arithmetic"),
        (command("x", &[], "cat <<E\n${first}\nE"), "here-document"),
        (command("x", &[], json!(["python3", "-c", "print('${first}')"])), "code for python"),
        (json!({"id": "x", "tool": "raed"}), "no tool is named"),
        (command("x", &[], json!(["node", "-r", "a", "--eval=${first}"])), "code for node"),
        (command("x", &[], "env A=1 sh -c 'echo ${first}'"), "code for sh"),
        (
            command("x", &[], "x=$(bash -e \\\n  -c \"echo $(echo a; echo ${first})\")"),
            "code for bash",
        ),
        (command("x", &[], "sh 2>&1 > out -c 'echo ${first}'"), "code for sh"),
        (command("x", &[], "\"$SHELL\" -c 'echo ${first}'"), "code for $SHELL"),
        (command("x", &[], "flock a -c \"echo ${first}\""), "code for flock"),
        (command("x", &[], "true && 'python3' -c ${first}"), "code for python"),
        (json!({"id": "x", "tool": "list", "when": "${first} === 0"}), "write `when` as"),
        (json!({"id": "x", "tool": "read", "args": {"pth": "${first}"}}), "unknown field `pth`"),
        (json!({"id": "x", "agent": "nobody", "task": "x"}), "no agent is named"),
        (json!({"id": "x", "tool": "list", "task": "x"}), "either tool and args"),
        (json!({"id": "x", "tool": "list", "when": "${first} > 1"}), "write `when` as"),
        (json!({"id": "x", "tool": "workflow", "args": {"workflow": "w"}}), "cannot be a workflow"),
    ];
    for (step, expected) in mistakes {
        define(
            &broker,
            json!([command("first", &[], "touch ran"), step, command("y", &["x"], "true")]),
        );
        let error =
            broker.refused("workflow", json!({"workflow": "w"}), "failed", "invalid_workflow");
        assert!(error["message"].as_str().unwrap().contains(expected), "{error}");
    }
    assert!(!broker.root.join("ran").exists());
    let error =
        broker.refused("workflow", json!({"workflow": "../w"}), "failed", "unknown_workflow");
    assert_eq!(error["hint"], "the workflows are w");
}

#[test]
fn a_run_resumes_after_an_approval_without_repeating_a_step() {
    let broker = Broker::new("//- a.txt\nalpha\n");
    declare(&broker, "");
    define(
        &broker,
        json!([
            {"id": "edit", "tool": "edit", "args": {"path": "a.txt", "old": "alpha", "new": "alpha alpha"}},
            {"id": "ask", "needs": ["edit"], "agent": "sh", "task": "echo ${edit.patch_id}"},
            command("after", &[], "echo ${ask}"),
        ]),
    );
    let held = broker.cli(&["workflow", "run", "w"]).exits(4).last();
    assert_eq!(states(&held), ["completed", "approval_required", "waiting"]);
    broker.cli(&["approve", held["decision_id"].as_str().unwrap()]).exits(0);
    let output = &broker.cli(&["workflow", "run", "w"]).exits(0).last()["output"];
    assert_eq!(
        (&output["run_id"], &output["steps"][0]["resumed"]),
        (&held["output"]["run_id"], &json!(true))
    );
    assert_eq!(
        output["steps"][2]["output"]["stdout"].as_str().unwrap().trim(),
        output["steps"][0]["output"]["patch_id"]
    );
    assert_eq!(broker.read("a.txt"), "alpha alpha\n");
}

#[test]
fn a_run_resumes_after_a_crash_unless_it_is_started_afresh() {
    for (fresh, expected) in [(false, "x\n"), (true, "x\nx\n")] {
        let broker = unattended(json!([
            command("once", &[], "echo x >> count"),
            command("stuck", &["once"], "[ -e seen ] || { touch seen; sleep 60; }"),
        ]));
        let mut call = broker.start("workflow", json!({"workflow": "w"}));
        eventually("the second step", || broker.root.join("seen").exists().then_some(()));
        broker.refused("workflow", json!({"workflow": "w"}), "failed", "already_running");
        broker.kill_daemon();
        call.wait().unwrap();
        broker.output("workflow", json!({"workflow": "w", "fresh": fresh}));
        assert_eq!(broker.read("count"), expected);
        broker.cli(&["audit", "verify"]).exits(0);
    }
}
