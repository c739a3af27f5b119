//! Any bytes give a plan or an error. A plan survives JSON, and its hunks apply or are refused.
#![no_main]

use carina_patch_native::{formats, matching};

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    // What follows a NUL is the file to patch.
    let mut parts = input.splitn(2, |&byte| byte == 0);
    let (patch, file) = (parts.next().unwrap_or_default(), parts.next().unwrap_or(b"a\nb\n"));
    let exists = |path: &std::path::Path| path.as_os_str().len() % 2 == 1;
    let Ok(plan) = formats::parse(patch, None, &exists) else { return };
    let json = serde_json::to_vec(&plan).unwrap();
    assert_eq!(formats::parse(&json, None, &exists).unwrap(), plan);
    for entry in &plan.files {
        if let Ok(rewrite) = matching::apply_hunks(file, &entry.hunks) {
            rewrite.splices.apply(file);
        }
    }
});
