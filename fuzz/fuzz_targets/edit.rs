//! An edit that is called exact does what `str::replace` does, and no edit panics.
#![no_main]

use carina_patch_native::{Budget, matching};
use carina_schemas::patch::{Edit, Matched};

libfuzzer_sys::fuzz_target!(|input: &str| {
    let [file, old, new] = input.split('\0').collect::<Vec<_>>()[..] else { return };
    let edit =
        Edit { old: old.into(), new: new.into(), all: input.len() % 2 == 0, ..Edit::default() };
    let Ok(rewrite) = matching::apply_edits(file.as_bytes(), &[edit], &mut Budget(0)) else {
        return;
    };
    let result = rewrite.splices.apply(file.as_bytes());
    if rewrite.matched == Matched::Exact {
        assert_eq!(result, file.replace(old, new).as_bytes());
    }
});
