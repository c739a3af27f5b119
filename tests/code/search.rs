//! Ranking, with and without a model.

use carina_tests::{Broker, peer};
use serde_json::json;

use crate::{indexed, rows};

const TREE: &str = "//- src/limits.ts
/** Rejects callers that send too many requests. */
export class RateLimiter { allow() {} }
//- src/server.ts
import { RateLimiter } from './limits';
const limiter: RateLimiter = new RateLimiter();
//- tests/limits.test.ts
import { RateLimiter } from '../src/limits';
new RateLimiter(); // rate limiter, rate limiter
//- src/gallery.py
def remove_picture(picture): pass
//- NOTES.txt
Deployment happens on Fridays.
";

fn paths(broker: &Broker, query: &str) -> Vec<String> {
    rows(&broker.output("code.search", json!({"query": query}))["hits"], &["path"])
}

#[test]
fn a_definition_comes_before_its_uses_and_its_tests() {
    let broker = indexed(TREE);
    for query in ["RateLimiter", "how is the rate limited"] {
        assert_eq!(
            paths(&broker, query),
            ["src/limits.ts", "src/server.ts", "tests/limits.test.ts"]
        );
    }
    let output = broker.output("code.search", json!({"query": "deployments"}));
    assert_eq!(
        rows(&output["hits"], &["path", "snippet"]),
        ["NOTES.txt:1:Deployment happens on Fridays.\n"]
    );
    assert_eq!(output["kinds"], json!(["keyword"]));
}

#[test]
fn with_a_model_a_query_need_share_no_word_with_the_code() {
    let broker = indexed(TREE);
    assert_eq!(paths(&broker, "erase photo"), [""; 0]);
    let model = peer("models/all-MiniLM-L6-v2");
    broker.cli(&["index", "model", model.to_str().unwrap()]).exits(0);
    assert_eq!(paths(&broker, "erase photo")[0], "src/gallery.py");
    let output = broker.output("code.search", json!({"query": "RateLimiter"}));
    assert_eq!(
        (&output["kinds"], &output["hits"][0]["path"]),
        (&json!(["keyword", "semantic"]), &json!("src/limits.ts"))
    );
    broker.cli(&["index", "model", "--remove"]).exits(0);
    assert_eq!(paths(&broker, "erase photo"), [""; 0]);
}

#[test]
fn what_is_not_a_model_is_refused() {
    let broker =
        Broker::new("//- model/tokenizer.json\n{}\n//- model/model.safetensors\nnonsense\n");
    assert_eq!(broker.cli(&["index", "model", "model"]).exits(2).last()["code"], "invalid_model");
    assert_eq!(broker.cli(&["index", "model", "./missing"]).exits(2).last()["code"], "not_found");
}
