//! Seeded properties over trees of odd files. `CARINA_SEEDS` sets how many are tried.

use std::path::PathBuf;

use carina_tests::{Run, Scratch, peer};
use carina_workspace::Root;
use fastrand::Rng;

use crate::random;
use crate::support::*;

struct Case {
    seed: u64,
    /// Its workspace holds the old tree.
    scratch: Scratch,
    new: PathBuf,
}

fn cases(keep: fn(&Node) -> bool) -> impl Iterator<Item = Case> {
    let seeds = std::env::var("CARINA_SEEDS").map_or(40, |seeds| seeds.parse().unwrap());
    (0..seeds).map(move |seed| {
        let rng = &mut Rng::with_seed(seed);
        let old = random::tree(rng);
        let new = random::changed(rng, &old, 2);
        let scratch = Scratch::new("");
        let case = Case { seed, new: scratch.outside.path().join("new"), scratch };
        for (root, mut tree) in [(&case.scratch.root, old), (&case.new, new)] {
            tree.retain(|_, node| keep(node));
            write_tree(root, &tree);
        }
        case
    })
}

impl Case {
    fn diff(&self, options: &[&str]) -> Vec<u8> {
        let mut command = self.scratch.tool("carina-diff");
        command.arg(".").arg(&self.new).arg("--format=text").args(options).run().exits(1).stdout
    }

    #[track_caller]
    fn assert_is_new(&self) {
        let (found, wanted) = (as_git_sees(self.scratch.tree()), as_git_sees(read_tree(&self.new)));
        assert_same(&found, &wanted, &format!("seed {}", self.seed));
    }

    /// Whether a path is a folder on one side only.
    fn swaps_file_and_folder(&self) -> bool {
        let is_folder = |node: &Node| matches!(node, Node::Folder(_));
        let new = read_tree(&self.new);
        self.scratch
            .tree()
            .iter()
            .any(|(path, old)| new.get(path).is_some_and(|new| is_folder(old) != is_folder(new)))
    }
}

#[test]
fn diff_then_apply_gives_the_target_and_rollback_the_original() {
    for case in cases(|_| true) {
        let original = case.scratch.tree();
        let context = ["-U1", "-U3", "-U10"][case.seed as usize % 3];
        let patch_id = case.scratch.applies(case.diff(&[context]));
        case.assert_is_new();
        case.scratch.call(&["verify", &patch_id], "").exits(0);
        case.scratch.call(&["rollback", &patch_id], "").exits(0);
        assert_eq!(case.scratch.tree(), original, "seed {}", case.seed);
    }
}

#[test]
fn a_parsed_and_resolved_patch_loses_nothing_as_a_json_plan() {
    for case in cases(|_| true) {
        let root = Root::open(&case.scratch.root).unwrap();
        let mut plan = carina_patch_native::parse(&case.diff(&[]), None, &root).unwrap();
        carina_patch_native::resolve_paths(&mut plan, &root).unwrap();
        let json = serde_json::to_vec(&plan).unwrap();
        case.scratch.call(&["apply", "--root=.", "--no-follow"], json).exits(0);
        case.assert_is_new();
    }
}

#[test]
fn git_applies_our_patches() {
    for case in cases(|_| true) {
        let applied = case.scratch.command("git").arg("apply").run_with(case.diff(&[]));
        assert_eq!(applied.code, 0, "seed {}: {}", case.seed, applied.stderr);
        case.assert_is_new();
    }
}

#[test]
fn gnu_patch_applies_our_patches_of_text() {
    let is_text = |node: &Node| matches!(node, Node::File(_, content) if !content.contains(&0));
    // GNU patch cannot put a folder in the place of a file, whoever wrote the patch.
    for case in cases(is_text).filter(|case| !case.swaps_file_and_folder()) {
        let mut patch = case.scratch.command(peer("bin/patch"));
        let applied = patch.args(["-p1", "--batch", "--binary"]).run_with(case.diff(&[]));
        assert_eq!(applied.code, 0, "seed {}: {}{}", case.seed, applied.text(), applied.stderr);
        case.assert_is_new();
    }
}
