//! Hidden files leave no trace in a listing.

use std::fs;
use std::os::unix::fs::symlink;

use carina_tests::Scratch;

use crate::{listed, scan};

#[test]
fn a_secret_is_hidden_unless_its_own_repository_tracks_it() {
    let scratch = Scratch::repository("//- tests/.env\n//- inner/.env\n//- .env.example\n");
    scratch.write(".env", "");
    scratch.write("inner/x/.env", "");
    scratch.git(&["init", "-q", "inner"]);
    scratch.git(&["-C", "inner", "add", "x/.env"]);
    assert_eq!(listed(&scratch, &["--hide-secrets"]), ".env.example inner/x/.env tests/.env");
    scratch.write(".git/index", "damaged");
    assert_eq!(listed(&scratch, &["--hide-secrets"]), ".env.example inner/x/.env");
}

#[test]
fn hidden_files_change_nothing_in_the_output() {
    let scratch = Scratch::repository("//- .gitignore\n.env\n*.o\nout/\n//- src/a\n");
    let outputs = || {
        let variants: [&[&str]; 4] = [&[], &["--no-ignore"], &["--glob=.env"], &["--max-files=1"]];
        let view = ["--hide-secrets", "--hide=private", "--only=src\n*.md"];
        variants.map(|more| scan(&scratch, &[&view, more].concat()).exits(0).text())
    };
    let before = outputs();
    for path in ["src/.env", "src/private/a", "src/private/a.o", "other/a", "other/a.o", "out/a"] {
        scratch.write(path, "");
    }
    symlink("a", scratch.root.join("other/link")).unwrap();
    assert_eq!(outputs(), before);
}

#[test]
fn every_only_must_match_and_globs_are_relative_to_the_visibility_root() {
    let scratch = Scratch::new("//- a.md\n//- docs/b.md\n//- docs/c.txt\n//- src/docs/d.md\n");
    assert_eq!(listed(&scratch, &["--only=docs", "--only=*.md"]), "docs/b.md src/docs/d.md");
    assert_eq!(listed(&scratch, &["--only=/docs\n/a.md"]), "a.md docs/b.md docs/c.txt");
    assert_eq!(listed(&scratch, &["--only="]), "");
    assert_eq!(listed(&scratch, &["docs", "--hide=docs/*.md"]), "c.txt");
    assert_eq!(listed(&scratch, &["--visibility-root=src", "--only=docs/*"]), "src/docs/d.md");
    assert_eq!(listed(&scratch, &["..", "--only=docs/*.md"]), "work/docs/b.md");
}

#[test]
fn naming_a_hidden_path_tells_nothing_about_it() {
    let scratch = Scratch::new("//- .env\n//- private/a\n//- src/a\n");
    symlink("../.env", scratch.root.join("src/link")).unwrap();
    symlink("private", scratch.root.join("door")).unwrap();
    let absolute = scratch.root.join(".env");
    let refusal = |path| scan(&scratch, &[path, "--hide-secrets", "--hide=/private"]).exits(2);
    for path in [".env", "src/link", "src/../.env", "door", "door/a", "door/missing", "private/."] {
        assert_eq!(refusal(path).last()["code"], "hidden", "{path}");
    }
    let while_it_exists = refusal(absolute.to_str().unwrap()).text();
    fs::remove_file(&absolute).unwrap();
    assert_eq!(refusal(absolute.to_str().unwrap()).text(), while_it_exists);
}
