//! Which ignore rules apply where.

use std::fs;
use std::os::unix::fs::symlink;

use carina_tests::{Run, Scratch};

use crate::{listed, scan};

const GENERATED: &str = "//- .venv/a\n//- Library/a\n//- __pycache__/a\n//- build/a\n\
    //- node_modules/a\n//- src/target\n//- target/a\n";

#[test]
fn well_known_folders_are_skipped_only_outside_a_repository() {
    let scratch = Scratch::new(GENERATED);
    assert_eq!(listed(&scratch, &[]), "Library/a build/a src/target");
    assert_eq!(scan(&scratch, &[]).last()["summary"]["ignored"], 4);
    assert_eq!(listed(&scratch, &["node_modules"]), "a");
    let everything = listed(&scratch, &["--no-ignore"]);
    assert_eq!(everything.split(' ').count(), 7);
    scratch.git(&["init", "-q"]);
    assert_eq!(listed(&scratch, &[]), everything);
    assert_eq!(listed(&scratch, &["--no-ignore"]), everything);
}

#[test]
fn gitignore_counts_outside_a_repository_up_to_the_current_folder() {
    let scratch = Scratch::new("//- .gitignore\n*.o\n//- src/a.c\n//- src/a.o\n");
    fs::write(scratch.outside.path().join(".gitignore"), "*\n").unwrap();
    assert_eq!(listed(&scratch, &[]), ".gitignore src/a.c");
    assert_eq!(listed(&scratch, &["src"]), "a.c");
}

#[test]
fn our_own_ignore_files_outrank_git_and_reach_tracked_files() {
    let scratch = Scratch::repository(
        "//- .gitignore\n*.log\n.*\n//- .ignore\nvendor/\n!kept.log\n//- .piignore\n*.min.js\n\
         //- a.log\n//- a.min.js\n//- kept.log\n//- main.js\n//- vendor/a.js\n",
    );
    assert_eq!(listed(&scratch, &[]), "kept.log main.js");
}

#[test]
fn an_inner_repository_has_its_own_rules_and_index() {
    let scratch = Scratch::repository("//- .gitignore\n*.o\n//- a.o\n");
    for (path, content) in [(".gitignore", "*.c\n"), ("a.c", ""), ("a.o", ""), ("forced.c", "")] {
        scratch.write(format!("inner/{path}"), content);
    }
    scratch.git(&["init", "-q", "inner"]);
    scratch.git(&["-C", "inner", "add", "-f", "forced.c"]);
    assert_eq!(listed(&scratch, &[]), ".gitignore inner/.gitignore inner/a.o inner/forced.c");
}

#[test]
fn the_global_ignore_file_is_found_as_git_finds_it() {
    let scratch = Scratch::new("//- a\n//- b\n//- C\n");
    scratch.git(&["init", "-q", "-b", "topic/x"]);
    let in_home = |name, text: &str| fs::write(scratch.home.join(name), text).unwrap();
    in_home("ignores a", "a\n");
    in_home("ignores#b", "b\nc\n");
    in_home(
        "included",
        "\u{feff}[Core] ; note\r\n\tExcludesFile = \"~/ignores#\"\\\r\nb # note\r\n",
    );
    let base = "[core]\nexcludesfile = ~/ignores a  \n";
    for (more, expected) in [
        ("", "C b"),
        ("[include]\npath = included", "C a"),
        ("[include]\npath = included\n[core]ignorecase", "a"),
        ("[includeIf \"gitdir:work/\"]\npath = ~/included", "C a"),
        ("[includeIf \"gitdir:other/\"]\npath = ~/included", "C b"),
        ("[includeIf \"gitdir/i:WORK/.git\"]\npath = included", "C a"),
        ("[includeIf \"onbranch:topic/\"]\npath = included", "C a"),
        ("[includeIf \"onbranch:main\"]\npath = included", "C b"),
        ("[core \"other\"]\nexcludesfile = none", "C b"),
    ] {
        in_home(".gitconfig", &format!("{base}{more}\n"));
        let by_git = scratch.git(&["ls-files", "-o", "--exclude-standard"]).text();
        assert_eq!(by_git.trim().replace('\n', " "), expected, "{more}");
        assert_eq!(listed(&scratch, &[]), expected, "{more}");
    }
}

#[test]
fn an_ignore_file_that_is_a_link_or_a_fifo_has_no_rules() {
    let scratch = Scratch::new("//- a\na\n");
    symlink("a", scratch.root.join(".gitignore")).unwrap();
    scratch.command("mkfifo").arg(".ignore").run().exits(0);
    assert_eq!(listed(&scratch, &[]), "a");
}

#[test]
fn a_damaged_index_is_reported_when_it_is_needed() {
    let scratch = Scratch::repository("//- .gitignore\n*.o\n//- a.o\n//- src/a.c\n");
    scratch.write(".git/index", "damaged");
    assert_eq!(listed(&scratch, &["src"]), "a.c");
    assert_eq!(scan(&scratch, &[]).exits(2).of_type("error")[0]["code"], "invalid_git_index");
}

#[test]
fn globs_and_types_narrow_a_listing() {
    let scratch = Scratch::new(
        "//- .ignore\nb.c\n//- a.c\n//- b.c\n//- src/a.h\n//- src/x/a.c\n//- src/y.rs\n",
    );
    assert_eq!(listed(&scratch, &["--glob", "*.{c,h}"]), "a.c src/a.h src/x/a.c");
    assert_eq!(listed(&scratch, &["--glob", "./*.c"]), "a.c");
    assert_eq!(listed(&scratch, &["--glob", "src/**", "--glob", "!x"]), "src/a.h src/y.rs");
    assert_eq!(listed(&scratch, &["src", "--glob", "x/*"]), "x/a.c");
    assert_eq!(listed(&scratch, &["src", "--glob", "src/x/*"]), "x/a.c");
    assert_eq!(listed(&scratch, &["--type", "rust"]), "src/y.rs");
    assert_eq!(listed(&scratch, &["src", "--type-not", "c"]), "y.rs");
    assert_eq!(scan(&scratch, &["--glob", "[a"]).exits(2).last()["code"], "invalid_glob");
    assert_eq!(scan(&scratch, &["--type", "nope"]).exits(2).last()["code"], "unknown_type");
}

#[test]
fn what_a_walk_reads_outside_its_root_is_known() {
    let scratch = Scratch::repository("//- .gitignore\n//- other\n//- src/.gitignore\n");
    scratch.git(&["worktree", "add", "-q", "../linked"]);
    scratch.git(&["config", "--global", "include.path", "more"]);
    fs::write(scratch.home.join("more"), "[core]\nexcludesFile = ~/ignores\n").unwrap();
    fs::write(scratch.home.join("ignores"), "").unwrap();
    let variables = |name: &str| match name {
        "HOME" => Some(scratch.home.clone().into()),
        "GIT_CONFIG_NOSYSTEM" => Some("1".into()),
        _ => None,
    };
    let outside = scratch.root.parent().unwrap();
    let expected = "home/.gitconfig home/ignores home/more linked/.git linked/.gitignore work/.git";
    let expected: Vec<_> = expected.split(' ').map(|path| outside.join(path)).collect();
    assert_eq!(carina_scan::outside_reads(&outside.join("linked/src"), &variables), expected);
}
