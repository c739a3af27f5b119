//! Generated trees and rules, listed by us and by `git ls-files`.

use std::collections::BTreeSet;
use std::fs;

use carina_tests::{Run, Scratch};
use fastrand::Rng;

const FOLDERS: &[&str] = &["a", "ab", "a.b", "B", "build", "é", "x y"];
const FILES: &[&str] = &[
    "a.c", "a-c", "b.o", "B.O", "c", "1", "{a,b}", "#c", "!c", "c ", "[c]", "*", "$c", ".h", "é.c",
];
const GLOBS: &[&str] = &[
    "*",
    "**",
    "?",
    "*.c",
    "*.o",
    "a*",
    "*b*",
    "?.?",
    "[ab]*",
    "[!a]*",
    "*.[co]",
    "[a-c]",
    "a[/.]c",
    "[[:digit:]]",
    "[[:upper:]]*",
    r"\#c",
    r"\!c",
    r"c\ ",
    r"\[c]",
    r"\*",
    ".*",
    "é*",
    "[",
    r"a\.c",
];

fn pick<'a>(rng: &mut Rng, choices: &[&'a str]) -> &'a str {
    choices[rng.usize(..choices.len())]
}

fn folder(rng: &mut Rng) -> String {
    (0..rng.usize(..4)).map(|_| format!("{}/", pick(rng, FOLDERS))).collect()
}

fn rules(rng: &mut Rng) -> String {
    let mut text = pick(rng, &["", "", "\u{feff}", "# comment\n\n"]).to_owned();
    for _ in 0..rng.usize(..6) {
        text += pick(rng, &["", "", "!"]);
        text += pick(rng, &["", "", "", "/", "**/"]);
        for _ in 0..rng.usize(..4).saturating_sub(1) {
            let choices = [FOLDERS, &["*", "**"]][rng.usize(..2)];
            text += pick(rng, choices);
            text += "/";
        }
        let choices = [FOLDERS, FILES, GLOBS, GLOBS][rng.usize(..4)];
        text += pick(rng, choices);
        text += pick(rng, &["\n", "\n", "\n", "/\n", "\r\n", "  \n"]);
    }
    text
}

#[test]
fn generated_trees_are_listed_as_git_lists_them() {
    for seed in 0..12 {
        let rng = &mut Rng::with_seed(seed);
        let scratch = Scratch::new("");
        scratch.git(&["init", "-q"]);
        let files: Vec<_> = (0..150).map(|_| folder(rng) + pick(rng, FILES)).collect();
        for file in &files {
            scratch.write(file, "");
        }
        let forced = files.iter().step_by(12).map(String::as_str);
        scratch
            .git(&Vec::from_iter(["--literal-pathspecs", "add", "--"].into_iter().chain(forced)));
        fs::create_dir_all(scratch.home.join(".config/git")).unwrap();

        let ruled: Vec<_> = (0..12).map(|_| folder(rng)).chain([String::new()]).collect();
        for round in 0..12 {
            for folder in &ruled {
                scratch.write(format!("{folder}.gitignore"), rules(rng));
            }
            scratch.write(".git/info/exclude", rules(rng));
            fs::write(scratch.home.join(".config/git/ignore"), rules(rng)).unwrap();
            assert_same(&scratch, ".", (seed, round));
            let below = pick(rng, FOLDERS);
            // A root that is itself ignored is listed all the same, unlike in git.
            let check = ["check-ignore", "-q", "--no-index", below];
            if scratch.root.join(below).exists()
                && scratch.command("git").args(check).run().code == 1
            {
                assert_same(&scratch, below, (seed, round));
            }
        }
    }
}

#[track_caller]
fn assert_same(scratch: &Scratch, root: &str, case: (u64, usize)) {
    let theirs = scratch.git(&["-C", root, "ls-files", "-zco", "--exclude-standard"]).text();
    let theirs: BTreeSet<_> = theirs.split_terminator('\0').collect();
    let ours = crate::scan(scratch, &["-0", root]).exits(0).text();
    let ours: Vec<_> = ours.split_terminator('\0').collect();
    assert!(ours.is_sorted(), "{case:?}: {ours:?}");
    let ours = BTreeSet::from_iter(ours);
    let differing: Vec<_> = ours.symmetric_difference(&theirs).collect();
    let ask_git = |path: &str| {
        let check = ["-C", root, "check-ignore", "-nv", "--no-index", "--", path];
        scratch.command("git").args(check).run().text()
    };
    assert!(differing.is_empty(), "{case:?} in {root}: {differing:?}\n{}", ask_git(differing[0]));
}
