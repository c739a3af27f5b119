//! Importing a SCIP index.

use serde_json::json;

use crate::{definitions, indexed, references};

/// A protobuf field of fewer than 128 bytes.
fn field(tag: u8, bytes: &[u8]) -> Vec<u8> {
    [&[tag << 3 | 2, u8::try_from(bytes.len()).unwrap()], bytes].concat()
}

fn document(path: &str, range: [u8; 3], is_definition: bool) -> Vec<u8> {
    let occurrence =
        [field(1, &range), field(2, b"py . . . B#run()."), vec![3 << 3, is_definition.into()]];
    field(2, &[field(1, path.as_bytes()), field(2, &occurrence.concat())].concat())
}

#[test]
fn scip_decides_while_both_files_are_unchanged() {
    let classes = "class A:\n    def run(self): pass\nclass B:\n    def run(self): pass\n";
    let broker = indexed(&format!("//- kinds.py\n{classes}//- main.py\ndef go(é): é.run()\n"));
    let first =
        || definitions(&broker, json!({"path": "main.py", "line": 1, "column": 16})).remove(0);
    assert_eq!(first(), "kinds.py:2:name");

    let scip = [document("kinds.py", [3, 8, 11], true), document("main.py", [0, 13, 16], false)];
    broker.write("index.scip", scip.concat());
    assert_eq!(broker.cli(&["index", "import", "index.scip"]).exits(0).last()["links"], 1);
    assert_eq!(first(), "kinds.py:4:scip");
    assert_eq!(references(&broker, "B.run"), ["main.py:1:scip"]);
    assert_eq!(references(&broker, "A.run"), [""; 0]);

    broker.write("kinds.py", format!("{classes}# Changed.\n"));
    assert_eq!(first(), "kinds.py:2:name");
    assert_eq!(broker.cli(&["index", "import", "main.py"]).exits(2).last()["code"], "invalid_scip");
}
