//! A reader that acts only on what the tree reports stays equal to the disk.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::Command;

use carina_tree::{Cursor, Tree};

struct Mirror {
    root: PathBuf,
    home: PathBuf,
    tree: Tree,
    cursor: Cursor,
    contents: BTreeMap<PathBuf, Vec<u8>>,
    _scratch: tempfile::TempDir,
}

impl Mirror {
    fn new() -> Self {
        let scratch = tempfile::tempdir().unwrap();
        let home = scratch.path().canonicalize().unwrap();
        let root = home.join("work");
        fs::create_dir(&root).unwrap();
        let mirror = Self {
            tree: Tree::new(&root),
            root,
            home,
            cursor: Cursor::default(),
            contents: BTreeMap::new(),
            _scratch: scratch,
        };
        mirror.write("start", "");
        mirror.git("init -q");
        mirror
    }

    fn write(&self, path: &str, content: &str) {
        let path = self.root.join(path);
        fs::create_dir_all(path.parent().unwrap()).and_then(|()| fs::write(path, content)).unwrap();
    }

    fn git(&self, arguments: &str) -> String {
        let mut git = Command::new("git");
        git.env_clear()
            .env("PATH", std::env::var_os("PATH").unwrap())
            .env("HOME", &self.home)
            .current_dir(&self.root);
        String::from_utf8(
            git.args(["-c", "user.name=T", "-c", "user.email=t@example.com"])
                .args(arguments.split(' '))
                .output()
                .unwrap()
                .stdout,
        )
        .unwrap()
    }

    /// Returns how many files it had to look at, or `None` for all.
    #[track_caller]
    fn catch_up(&mut self, after: &str) -> Option<usize> {
        self.tree.refresh([("HOME".to_owned(), self.home.to_str().unwrap().to_owned())].into());
        let read = |path: &Path| (path.to_owned(), fs::read(self.root.join(path)).unwrap());
        let changes = self.tree.changes_since(&mut self.cursor);
        let looked_at = changes.as_ref().map(Vec::len);
        match changes {
            Some(changes) => {
                self.contents.retain(|known, _| changes.iter().all(|(path, _)| path != known));
                self.contents.extend(
                    changes.iter().filter(|(_, listed)| *listed).map(|(path, _)| read(path)),
                );
            }
            None => self.contents = self.tree.files().map(read).collect(),
        }
        let listed = self.git("ls-files --cached --others --exclude-standard");
        let expected: BTreeMap<_, _> = listed
            .lines()
            .map(Path::new)
            .filter(|path| self.root.join(path).is_file())
            .map(read)
            .collect();
        assert_eq!(self.contents, expected, "after {after}");
        looked_at
    }
}

#[test]
fn random_changes_are_all_reported() {
    for seed in 0..6 {
        let (mut mirror, mut random, mut history) =
            (Mirror::new(), fastrand::Rng::with_seed(seed), String::new());
        for step in 0..120 {
            let mut folder = || ["a", "b", "a/c", "b/c", "a/c/d"][random.usize(..5)];
            let (here, there) = (folder(), folder());
            let file = format!("{here}/{}", ["x", "y.o", "z"][random.usize(..3)]);
            let (rule, at) = (["*.o", "c/", "", "z\n!c/z"][random.usize(..4)], |path: &str| {
                mirror.root.join(path)
            });
            let action = random.u8(..13);
            match action {
                0..3 => mirror.write(&file, &format!("{step:03}")),
                3 => drop(fs::remove_file(at(&file))),
                4 => drop(fs::rename(at(here), at(there))),
                5 => drop(fs::remove_dir_all(at(here))),
                6 => drop(fs::rename(at(&file), at(&format!("{there}/x")))),
                7 => mirror.write(&format!("{here}/.gitignore"), rule),
                8 => mirror
                    .write(["../.config/git/ignore", ".git/info/exclude"][random.usize(..2)], rule),
                9 => drop(mirror.git(&format!("add -f {file}"))),
                10 => drop(
                    mirror.git("commit -qam step") + &mirror.git(&format!("checkout -qb b{step}")),
                ),
                11 => drop(mirror.git("checkout -qf -")),
                _ => {
                    let Ok(time) = at(&file).metadata().and_then(|file| file.modified()) else {
                        continue;
                    };
                    mirror.write(&file, &format!("{step:03}"));
                    File::open(at(&file)).unwrap().set_modified(time).unwrap();
                }
            }
            history += &format!("{action} {file} {there} {rule:?}; ");
            if random.bool() {
                mirror.catch_up(&format!("seed {seed}: {history}"));
            }
        }
    }
}

#[test]
fn a_save_reports_one_file_and_no_change_reports_none() {
    let mut mirror = Mirror::new();
    mirror.write("src/a", "1");
    assert_eq!((mirror.catch_up("the start"), mirror.catch_up("nothing")), (None, Some(0)));
    mirror.write("src/a.tmp", "2");
    fs::rename(mirror.root.join("src/a.tmp"), mirror.root.join("src/a")).unwrap();
    assert_eq!(mirror.catch_up("a save"), Some(1));
}

#[test]
fn a_write_through_a_link_outside_and_an_overflow_are_not_missed() {
    let mut mirror = Mirror::new();
    fs::hard_link(mirror.root.join("start"), mirror.home.join("alias")).unwrap();
    mirror.write("a", "");
    mirror.catch_up("the start");
    mirror.write("../alias", "through the link");
    mirror.catch_up("a write through the link");

    let queue: usize = fs::read_to_string("/proc/sys/fs/inotify/max_queued_events")
        .unwrap()
        .trim()
        .parse()
        .unwrap();
    let files = ["a", "start"]
        .map(|name| File::options().write(true).open(mirror.root.join(name)).unwrap());
    // Alternating, since the kernel merges an event with an identical one before it.
    (0..=queue)
        .for_each(|turn| files[turn % 2].set_modified(std::time::SystemTime::now()).unwrap());
    mirror.write("late/file", "its event was dropped");
    assert_eq!(mirror.catch_up("an overflow"), None);
}

#[test]
fn new_files_and_folders_report_only_themselves() {
    let mut mirror = Mirror::new();
    mirror.write(".gitignore", "*.o");
    mirror.write("src/a", "1");
    mirror.catch_up("the start");
    mirror.write("src/b", "2");
    mirror.write("src/b.o", "ignored");
    mirror.write("new/deep/c", "3");
    assert_eq!(mirror.catch_up("new files"), Some(2));
    mirror.git("add -f src/b.o");
    assert_eq!(mirror.catch_up("tracking an ignored file"), Some(1));
}

#[test]
fn a_write_through_a_new_link_reaches_the_old_name() {
    let mut mirror = Mirror::new();
    mirror.catch_up("the start");
    mirror.catch_up("nothing");
    fs::hard_link(mirror.root.join("start"), mirror.root.join("alias")).unwrap();
    mirror.write("alias", "through the link");
    mirror.catch_up("a write through the link");

    mirror.write("other", "");
    mirror.catch_up("a new file");
    fs::hard_link(mirror.root.join("other"), mirror.root.join("brief")).unwrap();
    mirror.write("brief", "through a link that has gone");
    fs::remove_file(mirror.root.join("brief")).unwrap();
    mirror.catch_up("a write through a short-lived link");
}

#[test]
fn outside_a_repository_the_parents_rules_do_not_count() {
    let scratch = tempfile::tempdir().unwrap();
    let root = scratch.path().canonicalize().unwrap().join("work");
    fs::create_dir(&root).unwrap();
    fs::write(root.join("../.gitignore"), "*").and(fs::write(root.join("a"), "")).unwrap();
    // As in the daemon. No test here uses a relative path.
    std::env::set_current_dir("/").unwrap();
    let mut tree = Tree::new(&root);
    tree.refresh(BTreeMap::new());
    assert_eq!(Vec::from_iter(tree.files()), [Path::new("a")]);
}

#[test]
fn numbers_stay_small_however_many_files_come_and_go() {
    let mut mirror = Mirror::new();
    (0..2000).for_each(|file| mirror.write(&format!("0/{file}"), ""));
    for round in 0..40 {
        fs::rename(mirror.root.join(round.to_string()), mirror.root.join((round + 1).to_string()))
            .unwrap();
        mirror.catch_up("a rename");
        let ids =
            std::collections::BTreeSet::from_iter(mirror.tree.numbered_files().map(|(_, id)| id));
        assert!(ids.len() == 2001 && ids.last() < Some(&60_000));
    }
}
