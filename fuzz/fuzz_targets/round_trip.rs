//! The diff of two texts, parsed and applied to the first, gives the second.
#![no_main]

use carina_diff::pair::{Mode, Pair, Relation, Side};
use carina_diff::patch::{Options, unified};
use carina_patch_native::{formats, matching};

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let mut texts = input.split(|&byte| byte == 0);
    let (Some(old), Some(new)) = (texts.next(), texts.next()) else { return };
    let side = |content| Some(Side { path: b"f", mode: Mode::File, content });
    let pair = Pair { old: side(old), new: side(new), relation: Relation::Same };
    let patch = unified(pair, &Options { context: 1 + input.len() % 3, ..Options::default() });
    if patch.is_empty() {
        return assert_eq!(old, new);
    }
    let plan = formats::parse(&patch, None, &|_| true).unwrap();
    let rewrite = matching::apply_hunks(old, &plan.files[0].hunks).unwrap();
    assert_eq!(rewrite.splices.apply(old), new);
});
