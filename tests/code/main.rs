//! The `code.*` tools and the `index` command, through the broker.

mod freshness;
mod languages;
mod policy;
mod scip;
mod search;
mod tools;

use carina_tests::Broker;
use serde_json::{Value, json};

/// A repository holding `tree`, with its index complete.
fn indexed(tree: &str) -> Broker {
    let broker = Broker::new(tree);
    wait(&broker);
    broker
}

#[track_caller]
fn wait(broker: &Broker) -> Value {
    broker.cli(&["index", "wait"]).exits(0).last()
}

/// These fields of each item, joined by colons.
fn rows(list: &Value, fields: &[&str]) -> Vec<String> {
    let text = |value: &Value| value.as_str().map_or_else(|| value.to_string(), str::to_owned);
    let row =
        |item: &Value| Vec::from_iter(fields.iter().map(|&field| text(&item[field]))).join(":");
    list.as_array().unwrap().iter().map(row).collect()
}

#[track_caller]
fn definitions(broker: &Broker, arguments: Value) -> Vec<String> {
    rows(&broker.output("code.def", arguments)["definitions"], &["path", "line", "precision"])
}

#[track_caller]
fn references(broker: &Broker, name: &str) -> Vec<String> {
    let output = broker.output("code.refs", json!({"name": name}));
    rows(&output["references"], &["path", "line", "precision"])
}
