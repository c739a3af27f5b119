//! The committed JSON Schemas are the ones that the wire types generate.

use std::fs;

#[test]
fn committed_schemas_are_current() {
    for (name, schema) in carina_schemas::documents() {
        let path = carina_tests::project_root().join(format!("schemas/{name}.schema.json"));
        let generated = serde_json::to_string_pretty(&schema).unwrap() + "\n";
        if std::env::var_os("UPDATE_GENERATED").is_some() {
            fs::write(&path, &generated).unwrap();
        }
        let committed = fs::read_to_string(&path).unwrap_or_default();
        assert!(committed == generated, "{} is out of date: run `make generate`", path.display());
    }
}
