//! A foreground command's changes, and taking them back.

use std::fs::{self, Permissions};
use std::os::unix::fs::{PermissionsExt, symlink};
use std::thread::sleep;
use std::time::Duration;

use carina_tests::{Broker, Scratch, assert_conforms};
use serde_json::{Value, json};

use crate::support::{listed, picture, run, script, succeeded, trusting, undo, with};

const PROJECT: &str =
    "//- .gitignore\nbuild/\n//- src/a.txt\none\n//- src/b.txt\ntwo\n//- c.txt\nthree\n";

#[test]
fn a_command_reports_what_it_changed_and_undo_reverses_it() {
    let broker = trusting(PROJECT);
    broker.write("src/untracked.bin", b"\0\xff\r\n");
    broker.write("build/kept", "");
    fs::set_permissions(broker.root.join("src"), Permissions::from_mode(0o750)).unwrap();
    symlink("../c.txt", broker.root.join("src/link")).unwrap();
    let (before, index) =
        (picture(&broker.root), fs::read(broker.root.join(".git/index")).unwrap());

    let done = run(
        &broker,
        "rm -r src; sed -i s/three/3/ c.txt; mkdir -p new/deep; echo n > new/deep/n; : > build/kept",
    );
    assert_conforms("tools/run.output", std::slice::from_ref(&done));
    let deleted =
        ["a.txt", "b.txt", "link", "untracked.bin"].map(|name| format!("delete src/{name}"));
    assert_eq!(listed(&done["changes"])[..2], ["modify c.txt", "create new/deep/n"]);
    assert_eq!(listed(&done["changes"])[2..], deleted);
    let after = picture(&broker.root);

    let preview = broker.output("undo", json!({"patch_id": done["patch_id"], "dry_run": true}));
    assert!(preview["diff"].as_str().unwrap().contains("-3\n+three\n"), "{preview}");
    assert_eq!(picture(&broker.root), after);
    let undone = undo(&broker, &done);
    assert_eq!(picture(&broker.root), before);
    undo(&broker, &undone);
    assert_eq!(picture(&broker.root), after);
    assert_eq!(fs::read(broker.root.join(".git/index")).unwrap(), index);
}

#[test]
fn a_command_that_changes_nothing_makes_no_transaction() {
    let broker = trusting(PROJECT);
    for text in ["true", "touch c.txt; mkdir build; echo x > build/x", "mv c.txt d; mv d c.txt"] {
        let done = run(&broker, text);
        assert_eq!((&done["changes"], &done["patch_id"]), (&json!([]), &Value::Null), "{text}");
    }
    assert_eq!(broker.output("run", json!({"command": "cat c.txt"}))["changes"], json!([]));
}

#[test]
fn undoing_a_command_takes_its_id_and_keeps_later_edits() {
    let broker = trusting("//- a.txt\n1\n2\n3\n4\n5\n6\n");
    let done = run(&broker, "sed -i s/1/one/ a.txt");
    let refusal = broker.refused("undo", json!({}), "failed", "nothing_to_undo");
    assert!(refusal["hint"].as_str().unwrap().contains(done["patch_id"].as_str().unwrap()));

    broker.write("a.txt", "ONE\n2\n3\n4\n5\n6\n");
    broker.refused("undo", json!({"patch_id": done["patch_id"]}), "failed", "rollback_conflict");
    broker.write("a.txt", "one\n2\n3\n4\n5\nsix\n");
    undo(&broker, &done);
    assert_eq!(broker.read("a.txt"), "1\n2\n3\n4\n5\nsix\n");
}

#[test]
fn what_was_saved_between_two_commands_belongs_to_neither() {
    let broker = trusting(PROJECT);
    run(&broker, "echo 1 >> c.txt");
    broker.write("c.txt", "saved\n");
    broker.write("src/a.txt", "saved\n");
    let done = run(&broker, "rm c.txt");
    assert_eq!(listed(&done["changes"]), ["delete c.txt"]);
    undo(&broker, &done);
    assert_eq!(broker.read("c.txt"), "saved\n");
}

#[test]
fn an_undo_can_be_limited_to_some_files_and_finished_later() {
    let broker = trusting(PROJECT);
    let before = picture(&broker.root);
    let done = run(&broker, "echo x | tee src/a.txt src/b.txt c.txt");
    let some = |files: Value| json!({"patch_id": done["patch_id"], "files": files});
    broker.refused("undo", some(json!([])), "failed", "invalid_arguments");
    broker.refused("undo", some(json!(["src/a.txt", "typo"])), "failed", "not_found");
    broker.refused("undo", some(json!(["../x"])), "denied", "outside_workspace");

    let first = broker.output("undo", some(json!(["src"])));
    assert_eq!(listed(&first["files"]), ["modify src/a.txt", "modify src/b.txt"]);
    assert_eq!((broker.read("src/a.txt"), broker.read("c.txt")), ("one\n".into(), "x\n".into()));
    broker.output("undo", json!({"patch_id": first["patch_id"], "files": ["src/b.txt"]}));
    assert_eq!(listed(&undo(&broker, &done)["files"]), ["modify c.txt", "modify src/b.txt"]);
    assert_eq!(picture(&broker.root), before);
    broker.refused("undo", json!({"patch_id": done["patch_id"]}), "failed", "already_rolled_back");
}

#[test]
fn every_kind_of_change_is_reversed() {
    let broker = trusting(PROJECT);
    broker.write("empty", "");
    let before = picture(&broker.root);
    for text in [
        "chmod 700 c.txt; chmod 600 src/a.txt",
        "mv src lib",
        "mv src lib; ln -s lib src",
        "rm -r src; echo file > src",
        "rm c.txt; mkdir c.txt; echo x > c.txt/x",
        "rm c.txt; ln -s /etc/hostname c.txt",
        "rm empty; : > other",
        "ln c.txt twin; echo more >> twin",
        r#"printf x > "$(printf 'odd\377\n name')""#,
        "echo src >> .gitignore; echo x > c.txt; mkfifo pipe; rm pipe",
    ] {
        let done = run(&broker, text);
        assert_ne!(picture(&broker.root), before, "{text}");
        undo(&broker, &done);
        assert_eq!(picture(&broker.root), before, "{text}");
    }
}

#[test]
fn random_commands_are_reversed_one_by_one() {
    let (broker, mut random) = (trusting(PROJECT), fastrand::Rng::with_seed(8));
    let mut history = Vec::new();
    for round in 0..12 {
        let names = ["c.txt", "src/a.txt", "src/b.txt", "x", "d/e/f", "d/g"];
        let step = |_| {
            let [a, b] = [(); 2].map(|()| random.choice(names).unwrap());
            let steps = [
                format!("echo {round} >> {a}"),
                format!("rm -f {a}"),
                format!("mkdir -p $(dirname {b}) && cp {a} {b}"),
                format!("mv {a} {b}"),
                format!("chmod +x {a}"),
            ];
            format!("{} || true", random.choice(steps).unwrap())
        };
        let text = (0..4).map(step).collect::<Vec<_>>().join("\n");
        history.push((picture(&broker.root), run(&broker, &text), text));
    }
    let files = |mut picture: std::collections::BTreeMap<_, (u32, _)>| {
        picture.retain(|_, (mode, _)| *mode & 0o170000 != 0o040000);
        picture
    };
    for (before, done, text) in history.into_iter().rev() {
        if !done["patch_id"].is_null() {
            undo(&broker, &done);
        }
        assert_eq!(files(picture(&broker.root)), files(before), "{text}");
    }
}

#[test]
fn a_file_that_is_no_longer_ignored_was_not_created() {
    let broker = trusting(PROJECT);
    broker.write("build/precious", "kept\n");
    sleep(Duration::from_millis(30));
    let done = run(&broker, ": > .gitignore; echo new > build/new");
    assert_eq!(listed(&done["changes"]), ["modify .gitignore", "create build/new"]);
    undo(&broker, &done);
    assert_eq!(broker.read("build/precious"), "kept\n");
}

#[test]
fn an_ignored_folder_that_is_moved_into_sight_is_listed_and_left() {
    let broker = trusting(PROJECT);
    broker.write("build/d/f", "kept\n");
    sleep(Duration::from_millis(30));
    let done = run(&broker, "mv build/d vendored; touch new");
    assert_eq!(listed(&done["changes"]), ["create new", "create vendored/f"]);
    undo(&broker, &done);
    assert_eq!(broker.read("vendored/f"), "kept\n");
}

#[test]
fn an_ignored_file_that_comes_into_sight_keeps_its_only_copy() {
    let broker = trusting(PROJECT);
    ["build/a", "build/b", "build/d/c"].iter().for_each(|path| broker.write(path, "kept\n"));
    sleep(Duration::from_millis(30));
    let script = "mv build/a a; mv build/b b; echo -n >> b; touch b; mv build/d d; chmod +x d/c";
    undo(&broker, &run(&broker, &format!("{script}; ln .gitignore linked")));
    assert_eq!(["a", "b", "d/c"].map(|path| broker.read(path)), ["kept\n"; 3]);
    assert!(!broker.root.join("linked").exists());
}

#[test]
fn a_tracked_file_counts_even_where_searches_ignore_it() {
    let broker = trusting("//- .ignore\nvendor/\n//- vendor/lib.js\nlib\n//- docs/a.md\na\n");
    run(&broker, "echo '*' > docs/.ignore");
    let before = picture(&broker.root);
    for _ in 0..2 {
        let done = run(&broker, "rm -r vendor; echo b > docs/a.md");
        assert_eq!(listed(&done["changes"]), ["modify docs/a.md", "delete vendor/lib.js"]);
        undo(&broker, &done);
        assert_eq!(picture(&broker.root), before);
    }
}

#[test]
fn secret_and_hidden_files_appear_nowhere() {
    let broker = Broker::new("//- a.txt\na\n")
        .under_custom("extends = \"full-workspace\"\nhide = [\"/app/private.txt\"]\n");
    broker.write("app/.env", "TOKEN=hunter2hunter2\n");
    broker.write("app/.aws/config", "hunter2hunter2\n");
    broker.write("app/private.txt", "hunter2hunter2\n");
    broker.write("app/main.py", "pass\n");
    for (text, expected) in [
        (
            "mv app web; echo KEY=hunter2hunter2 > new.env",
            ["delete app/main.py", "create web/main.py"],
        ),
        ("mv web/.aws web/plain; mv web www", ["delete web/main.py", "create www/main.py"]),
        ("mv www app", ["create app/main.py", "delete www/main.py"]),
    ] {
        let done = run(&broker, text);
        assert_eq!(listed(&done["changes"]), expected, "{text}");
        let preview = broker.output("undo", json!({"patch_id": done["patch_id"], "dry_run": true}));
        assert!(!preview.to_string().contains("hunter2"), "{preview}");
    }
    let journal = fs::read_dir(broker.state_dir().join("journal")).unwrap();
    let records = journal.map(|record| fs::read(record.unwrap().path()).unwrap());
    assert!(!String::from_utf8_lossy(&records.collect::<Vec<_>>().concat()).contains("hunter2"));
}

#[test]
fn a_workspace_needs_no_repository() {
    let broker = Broker::from(Scratch::new("//- a.txt\none\n")).under("full-workspace");
    undo(&broker, &run(&broker, "rm a.txt"));
    assert_eq!(broker.read("a.txt"), "one\n");
}

#[test]
fn a_command_that_fails_or_times_out_is_recorded_too() {
    let broker = trusting(PROJECT);
    let done = broker.output("run", script("rm c.txt; exit 3"));
    assert_eq!(
        (&done["exit_code"], listed(&done["changes"])),
        (&json!(3), vec!["delete c.txt".into()])
    );
    let done = broker.output("run", with(script("rm src/a.txt; sleep 60"), "timeout_ms", 2000));
    assert_eq!(
        (&done["timed_out"], listed(&done["changes"])),
        (&json!(true), vec!["delete src/a.txt".into()])
    );
}

#[test]
fn a_long_list_is_cut_in_the_result_and_whole_in_the_log() {
    let broker = trusting("");
    let done = run(&broker, "mkdir many; cd many; seq 1200 | xargs touch");
    assert_eq!((listed(&done["changes"]).len(), &done["changes_left_out"]), (1000, &json!(200)));
    let report = broker.cli(&["audit", "report"]).exits(0).last();
    assert_eq!(report["changed_files"].as_object().unwrap().len(), 1200);
    let text = broker.text("run", script("rm -r many"));
    assert!(
        text.contains("deleted many/1\n")
            && text.contains("[and 1180 more files]\n[to reverse this: undo patch_id=p2-"),
        "{text}"
    );
}

#[test]
fn exec_leaves_the_output_alone_and_can_write_its_result() {
    let broker = trusting(PROJECT);
    let outcome = broker.cli(&["exec", "--result=../result.json", "--", "rm", "c.txt"]).exits(0);
    assert_eq!((outcome.text(), &*outcome.stderr), (String::new(), ""));
    let mut result: Value = serde_json::from_str(&broker.read("../result.json")).unwrap();
    let done = succeeded(result["output"].take());
    broker.cli(&["undo", done["patch_id"].as_str().unwrap(), "--only", "c.txt"]).exits(0);
    assert_eq!(broker.read("c.txt"), "three\n");
}

#[test]
fn a_report_can_fail_on_changes_outside_given_paths() {
    let broker = trusting(PROJECT);
    let report = |globs: &[&str]| {
        let flags = globs.iter().flat_map(|glob| ["--fail-on-changes-outside", glob]);
        broker.cli(&["audit", "report"].into_iter().chain(flags).collect::<Vec<_>>())
    };
    run(&broker, "rm src/a.txt");
    broker.output("patch", json!({"path": "unmade", "content": "", "dry_run": true}));
    report(&["/src"]).exits(0);
    run(&broker, "echo x > notes.md");
    assert!(report(&["/src"]).exits(1).stderr.contains("outside the allowed paths: notes.md"));
    report(&["/src", "*.md"]).exits(0);
    report(&["[src"]).exits(2);
}
