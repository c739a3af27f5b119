//! Checks real output against the published schemas.

use serde_json::Value;

/// Asserts that there are records, and that each is valid under `schemas/<name>.schema.json`.
#[track_caller]
pub fn assert_conforms(name: &str, records: &[Value]) {
    assert!(!records.is_empty(), "no records to check against {name}");
    let path = crate::project_root().join(format!("schemas/{name}.schema.json"));
    let schema = serde_json::from_slice(&std::fs::read(path).unwrap()).unwrap();
    let validator = jsonschema::validator_for(&schema).unwrap();
    for record in records {
        if let Err(problem) = validator.validate(record) {
            panic!("{record} breaks the {name} schema: {problem}");
        }
    }
}
