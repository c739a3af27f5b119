//! The committed JSON Schemas, and the tools' reference page, are the ones that the code generates.

use carina_tests::{Broker, assert_current};
use serde_json::Value;

fn pretty(schema: Value) -> String {
    serde_json::to_string_pretty(&schema).unwrap() + "\n"
}

fn tools() -> Vec<Value> {
    Broker::new("").cli(&["tools", "--schemas"]).exits(0).records()
}

#[test]
fn committed_schemas_are_current() {
    for (name, schema) in carina_schemas::documents() {
        let generated = serde_json::to_string_pretty(&schema).unwrap() + "\n";
        assert_current(&format!("schemas/{name}.schema.json"), &generated);
    }
}

#[test]
fn committed_tool_schemas_are_current() {
    for mut tool in tools() {
        for side in ["input", "output"] {
            let path =
                format!("schemas/tools/{}.{side}.schema.json", tool["name"].as_str().unwrap());
            assert_current(&path, &pretty(tool[format!("{side}_schema")].take()));
        }
    }
}

#[test]
fn the_tool_reference_is_current() {
    let mut page = "# Tool reference\n\n<!-- `make generate` writes this page from the tools' declarations. -->\n\n\
        The tools of `carina-broker call` and of MCP. Paths are relative to the workspace, and lines start at 1.\n\
        A `?` marks what may be left out. [schemas/tools](../schemas/tools) has the full schemas.\n"
        .to_owned();
    for tool in tools() {
        let text = |field: &str| tool[field].as_str().unwrap();
        let capabilities: Vec<_> =
            tool["capabilities"].as_array().unwrap().iter().filter_map(Value::as_str).collect();
        let needs = if capabilities.is_empty() {
            String::new()
        } else {
            format!(" Needs {}.", capabilities.join(" and "))
        };
        page += &format!(
            "\n## {}\n\n{}{needs}\n",
            text("name"),
            text("description").replace('*', "\\*")
        );
        page +=
            &(table("Argument", &tool["input_schema"]) + &table("Output", &tool["output_schema"]));
    }
    assert_current("docs/tools.md", &page);
}

fn table(heading: &str, schema: &Value) -> String {
    let required = |name: &str| {
        schema["required"].as_array().is_some_and(|names| names.contains(&name.into()))
    };
    let mut members: Vec<_> = schema["properties"].as_object().into_iter().flatten().collect();
    members.sort_by_key(|(name, _)| !required(name));
    let rows = members.iter().map(|(name, member)| {
        let meaning = member["description"]
            .as_str()
            .unwrap_or_default()
            .replace('\n', " ")
            .replace('*', "\\*")
            .replace('|', "\\|");
        format!(
            "| `{name}{}` | {} | {meaning} |\n",
            if required(name) { "" } else { "?" },
            kind(member)
        )
    });
    format!("\n| {heading} | Type | Meaning |\n| --- | --- | --- |\n{}", rows.collect::<String>())
}

fn kind(schema: &Value) -> String {
    let either = |choices: &Vec<Value>| {
        choices.iter().map(kind).filter(|kind| kind != "null").collect::<Vec<_>>().join(" or ")
    };
    match (schema, &schema["type"]) {
        (Value::String(name), _) => name.clone(),
        _ if schema["enum"].is_array() => either(schema["enum"].as_array().unwrap()),
        (_, Value::String(name)) if name == "array" => format!("{}[]", kind(&schema["items"])),
        (_, Value::String(name)) => name.clone(),
        (_, Value::Array(choices)) => either(choices),
        _ if schema["anyOf"].is_array() => either(schema["anyOf"].as_array().unwrap()),
        _ => schema["$ref"]
            .as_str()
            .and_then(|path| path.rsplit('/').next())
            .unwrap_or("any")
            .to_owned(),
    }
}
