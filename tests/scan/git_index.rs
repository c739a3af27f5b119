//! Our reading of repositories, against git's own.

use std::fs;

use carina_tests::Scratch;
use carina_workspace::git::Repository;

#[track_caller]
fn assert_tracks_what_git_does(scratch: &Scratch) {
    let tracked = Repository::discover(&scratch.root).unwrap().tracked().unwrap();
    let ours: Vec<_> = tracked.iter().flat_map(|path| [path, b"\0"].concat()).collect();
    let theirs = scratch.git(&["ls-files", "-z", "--sparse"]);
    assert_eq!(String::from_utf8(ours).unwrap(), theirs.text());
}

fn populated(object_format: &str) -> Scratch {
    let scratch = Scratch::new("//- a.b\n//- a/b\n//- é ü\n");
    scratch.git(&["init", "-q", "--object-format", object_format]);
    for number in 0..300 {
        scratch.write(format!("d{}/{}{number}", number / 150, "n".repeat(number % 200)), "");
    }
    scratch.git(&["add", "-A"]);
    scratch.git(&["commit", "-q", "-m", "Start"]);
    scratch
}

#[test]
fn every_index_version_and_hash_is_read() {
    for object_format in ["sha1", "sha256"] {
        let scratch = populated(object_format);
        let blob = scratch.git(&["rev-parse", ":a.b"]).text();
        let very_long = format!("100644,{},{}x", blob.trim(), "long/".repeat(900));
        scratch.git(&["update-index", "--add", "--cacheinfo", &very_long]);
        assert_tracks_what_git_does(&scratch);
        // An intent to add needs the extended flags of version 3.
        scratch.write("intended", "");
        scratch.git(&["add", "-N", "intended"]);
        assert_tracks_what_git_does(&scratch);
        scratch.git(&["update-index", "--index-version", "4"]);
        assert_tracks_what_git_does(&scratch);
    }
}

#[test]
fn a_split_index_adds_replaces_and_deletes() {
    for version in ["2", "4"] {
        let scratch = populated("sha1");
        scratch.git(&["config", "splitIndex.maxPercentChange", "100"]);
        scratch.git(&["update-index", "--index-version", version]);
        scratch.git(&["update-index", "--split-index"]);
        scratch.git(&["rm", "-rq", "d1", "a.b"]);
        scratch.write("a/b", "changed");
        scratch.write("added", "");
        scratch.git(&["add", "-A"]);
        assert!(scratch.git(&["rev-parse", "--shared-index-path"]).text().contains("sharedindex"));
        assert_tracks_what_git_does(&scratch);
    }
}

#[test]
fn a_sparse_index_tracks_the_folders_that_it_leaves_out() {
    let scratch = populated("sha1");
    scratch.git(&["sparse-checkout", "set", "--sparse-index", "a"]);
    assert_tracks_what_git_does(&scratch);
    let tracked = Repository::discover(&scratch.root).unwrap().tracked().unwrap();
    assert!(tracked.contains(b"a/b") && !tracked.contains(b"a"));
    assert!(tracked.any_under(b"a") && tracked.any_under(b"d1") && !tracked.any_under(b"d"));
}

#[test]
fn a_cut_index_is_an_error() {
    let scratch = Scratch::repository("//- a\n//- b/c\n");
    let index = scratch.root.join(".git/index");
    let whole = fs::read(&index).unwrap();
    for length in 0..160 {
        fs::write(&index, &whole[..length]).unwrap();
        let error = Repository::discover(&scratch.root).unwrap().tracked().unwrap_err();
        assert_eq!(error.code, "invalid_git_index");
    }
}

#[test]
fn a_linked_worktree_has_its_own_index_and_a_false_pointer_is_no_repository() {
    let scratch = Scratch::repository("//- src/a\n");
    scratch.git(&["worktree", "add", "-q", "../linked"]);
    let linked = scratch.root.with_file_name("linked");
    let repository = Repository::discover(&linked.join("src")).unwrap();
    assert_eq!(repository.work_tree, linked);
    assert_eq!(repository.git_dir, scratch.root.join(".git/worktrees/linked"));
    assert_eq!(repository.common_dir, scratch.root.join(".git"));
    assert!(repository.tracked().unwrap().contains(b"src/a"));

    fs::write(linked.join(".git"), format!("gitdir: {}\n", scratch.home.display())).unwrap();
    assert_eq!(Repository::at(&linked), None);
}
