//! Input past the stated limits is refused, and input that once broke a parser is not forgotten.

use std::fs::File;

use carina_tests::Scratch;

use crate::support::*;

#[test]
fn an_oversized_file_is_refused_unread() {
    let scratch = Scratch::new("");
    File::create(scratch.root.join("f")).unwrap().set_len((1 << 30) + 1).unwrap();
    assert_eq!(scratch.call(&["apply"], edit("f", "a", "b")).exits(2).last()["code"], "too_large");
}

#[test]
fn a_result_or_binary_data_past_the_limit_is_refused_unmade() {
    let scratch = with_file("a".repeat(100_000));
    let explosive = edit("f", "a", &"b".repeat(100_000)).replace("\"old\"", "\"all\":true,\"old\"");
    scratch.fails(&["apply"], explosive, 2, "too_large");
    let claimed = "diff --git a/f b/f\nGIT binary patch\nliteral 9999999999\nHcmV?d00001\n\n";
    scratch.fails(&["apply"], claimed, 2, "too_large");
}

#[test]
fn a_search_that_would_take_quadratic_time_is_refused() {
    let patch = diff(&format!("@@\n{}+b\n", " a\n".repeat(10_000)));
    with_file("a\n".repeat(20_000)).fails(&["apply"], patch, 2, "too_complex");
}

#[test]
fn numbers_that_overflow_are_only_wrong_numbers() {
    let most = usize::MAX;
    check("a\n", &diff(&format!("@@ -{most},{most} +{most},{most} @@\n-a\n+b\n")), "b\n", "exact");
    with_file("a\n").refuses(diff(&format!("@@ -{most},0 +1 @@\n+b\n")), "no_match");
}
