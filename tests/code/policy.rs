//! What a session may not read shows up nowhere.

use carina_tests::Broker;
use serde_json::json;

use crate::{indexed, references, wait};

const TREE: &str = "//- lib.py
def shared(): pass
//- app.py
from lib import shared
from vault.keys import *
shared()
//- vault/keys.py
from lib import shared
def classified(): shared()
";
const RESTRICTED: &str = "extends = \"safe-edit\"\nhide = [\"vault\"]\n";

#[test]
fn a_hidden_file_is_in_no_result_though_another_session_indexed_it() {
    let broker = indexed(TREE);
    assert_eq!(references(&broker, "shared").len(), 4);
    let broker = broker.under_custom(RESTRICTED);
    let status = wait(&broker);
    assert_eq!((&status["indexed_files"], &status["edges"]), (&json!(2), &json!(1)));
    for (tool, arguments) in [
        ("code.symbols", json!({"name": "*"})),
        ("code.def", json!({"name": "classified"})),
        ("code.refs", json!({"name": "shared"})),
        ("code.impact", json!({"name": "shared"})),
        ("code.search", json!({"query": "classified shared"})),
        ("code.map", json!({})),
    ] {
        let output = broker.output(tool, arguments).to_string();
        assert!(!output.contains("keys.py") && !output.contains("classified"), "{tool}: {output}");
    }
    assert_eq!(broker.call("code.symbols", json!({"path": "vault/keys.py"}))["status"], "denied");
}

#[test]
fn a_file_that_no_session_may_read_is_never_read() {
    let mut broker = Broker::new(TREE).under_custom(RESTRICTED);
    broker.write(".env", "PASSWORD=swordfish\n");
    wait(&broker);
    broker.variables.clear();
    assert_eq!(broker.cli(&["index", "status"]).exits(0).last()["pending_files"], 1);
    assert_eq!(broker.output("code.search", json!({"query": "swordfish"}))["hits"], json!([]));
}

#[test]
fn without_the_capability_nothing_is_indexed() {
    let broker = Broker::new(TREE)
        .under_custom("extends = \"safe-edit\"\n[capabilities]\nCodeIndex = \"deny\"\n");
    broker.refused("code.map", json!({}), "denied", "capability_denied");
    broker.cli(&["index", "wait"]).exits(3);
    assert!(!broker.state_dir().join("code").exists());
}
