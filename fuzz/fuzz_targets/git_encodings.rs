//! Quoted names, deltas and base 85 decode what they encode, and survive anything else.
#![no_main]

use carina_diff::git::{binary, delta, quote};

libfuzzer_sys::fuzz_target!(|input: (&[u8], &[u8])| {
    let (a, b) = input;
    quote::unquote(a);
    let quoted = quote::quote("", a);
    assert_eq!(
        quote::unquote(quoted.as_bytes()).map_or(quoted.clone().into(), |(name, _)| name),
        a
    );

    delta::apply(a, b, 1 << 20);
    assert_eq!(delta::apply(a, &delta::encode(a, b), b.len()).as_deref(), Some(b));

    binary::read(a.split(|&byte| byte == b'\n'), b.len());
    let mut patch = Vec::new();
    binary::write(&mut patch, [b"", b]);
    let lines = patch.split(|&byte| byte == b'\n').skip(2).take_while(|line| !line.is_empty());
    assert_eq!(binary::read(lines, b.len()).as_deref(), Some(b));
});
