//! What a scan prints, and where it stops.

use std::ffi::OsStr;
use std::fs::{self, File, Permissions};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::os::unix::process::CommandExt;
use std::time::{Duration, UNIX_EPOCH};

use carina_schemas::text::from_wire;
use carina_tests::{Run, Scratch, assert_conforms, binary};
use serde_json::json;

use crate::{listed, scan};

#[test]
fn records_describe_each_file() {
    let scratch = Scratch::new("//- Makefile\n//- src/Main.RS\nfn main() {}\n");
    scratch.write("blob", b"\x7fELF\0");
    scratch.write("utf16.txt", b"\xff\xfea\0");
    for name in ["Makefile", "src/Main.RS", "blob", "utf16.txt"] {
        let file = File::open(scratch.root.join(name)).unwrap();
        file.set_modified(UNIX_EPOCH + Duration::from_secs(1234)).unwrap();
    }
    let file = |path, size, binary, large, language| {
        json!({"type": "file", "path": path, "size": size, "binary": binary, "large": large,
            "language": language, "mtime": 1234})
    };
    let summary = json!({"files": 4, "skipped": 0, "ignored": 0, "errors": 0, "truncated": false});
    let records = scan(&scratch, &["--max-size", "5"]).exits(0).records();
    assert_conforms("scan", &records);
    let expected = [
        file("Makefile", 0, false, false, "makefile"),
        file("blob", 5, true, false, "unknown"),
        file("src/Main.RS", 13, false, true, "rust"),
        file("utf16.txt", 4, false, false, "text"),
        json!({"type": "summary", "summary": summary}),
    ];
    assert_eq!(records, expected);
}

#[test]
fn any_name_is_listed_exactly() {
    let scratch = Scratch::new("");
    let names: [&[u8]; 4] = [b"\"q\\", b"a\nb", "n\u{202f}b".as_bytes(), b"\xff/\xfe"];
    for name in names {
        scratch.write(OsStr::from_bytes(name), "");
    }
    let files = scan(&scratch, &[]).exits(0).of_type("file");
    assert_conforms("scan", &files);
    let paths = files.iter().map(|file| {
        from_wire(file["path"].as_str().unwrap(), file["path_base64"].as_str()).unwrap()
    });
    assert_eq!(paths.collect::<Vec<_>>(), names);
    assert_eq!(scan(&scratch, &["-0"]).stdout, names.map(|name| [name, b"\0"].concat()).concat());
}

#[test]
fn links_and_fifos_are_counted_and_never_followed() {
    let scratch = Scratch::new("//- real/a\n");
    symlink("real", scratch.root.join("link")).unwrap();
    symlink(".", scratch.root.join("loop")).unwrap();
    scratch.command("mkfifo").arg("fifo").run().exits(0);
    assert_eq!(listed(&scratch, &[]), "real/a");
    assert_eq!(scan(&scratch, &[]).last()["summary"]["skipped"], 3);
    assert_eq!(listed(&scratch, &["link"]), "a");
}

#[test]
fn a_root_may_be_a_folder_or_a_file() {
    let scratch = Scratch::new("//- a\n//- src/b\n//- src/deep/c\n");
    assert_eq!(listed(&scratch, &["--max-depth", "1"]), "a");
    assert_eq!(listed(&scratch, &["--max-depth", "2"]), "a src/b");
    assert_eq!(listed(&scratch, &["--max-depth", "0", "--max-files", "0"]), "a src/b src/deep/c");
    assert_eq!(listed(&scratch, &["src/"]), "b deep/c");
    assert_eq!(listed(&scratch, &["src/", "--with-root"]), "src/b src/deep/c");
    assert_eq!(listed(&scratch, &["src/b"]), "b");
    assert_eq!(listed(&scratch, &["src/b", "--with-root"]), "src/b");
    let missing = scan(&scratch, &["missing"]).exits(2);
    assert_conforms("scan", &missing.records());
    assert_eq!(missing.last()["code"], "not_found");
    assert!(missing.stderr.starts_with("carina-scan: missing: "), "{}", missing.stderr);
}

#[test]
fn a_limit_cuts_at_the_same_place_on_every_run() {
    let scratch = Scratch::new("//- .ignore\n*7\n");
    for number in 0..1000 {
        scratch.write(format!("{}/{}/{number}", number % 7, number % 3), "");
    }
    let all = scan(&scratch, &[]).of_type("file");
    assert_eq!(all.len(), 901);
    for limit in [1, 32, 33, 500, 900, 901] {
        let run = || scan(&scratch, &["--max-files", &limit.to_string()]).exits(0);
        let first = run();
        assert_eq!(first.of_type("file"), all[..limit]);
        assert_eq!(first.last()["summary"]["files"], limit);
        assert_eq!(first.last()["summary"]["truncated"], limit < 901);
        for _ in 0..5 {
            assert_eq!(run().text(), first.text());
        }
    }
}

#[test]
fn what_cannot_be_read_is_reported_and_the_rest_is_listed() {
    let scratch = Scratch::new("//- a\n//- closed/b\n//- secret\n//- z\n");
    let set_mode = |path, mode| fs::set_permissions(path, Permissions::from_mode(mode)).unwrap();
    set_mode(scratch.root.join("closed"), 0);
    set_mode(scratch.root.join("secret"), 0);
    let mut command = scratch.tool("carina-scan");
    if nix::unistd::geteuid().is_root() {
        // Root reads everything, and another user may not be able to reach the build.
        let copy = scratch.home.join("carina-scan");
        scratch.command("cp").arg(binary("carina-scan")).arg(&copy).run().exits(0);
        set_mode(scratch.outside.path().into(), 0o755);
        command = scratch.command(copy);
        command.uid(65534);
    }
    let records = command.run().exits(2).records();
    set_mode(scratch.root.join("closed"), 0o755);
    assert_conforms("scan", &records);
    let seen =
        records.iter().map(|it| it["path"].as_str().or(it["code"].as_str()).unwrap_or("end"));
    assert_eq!(Vec::from_iter(seen), ["a", "permission_denied", "permission_denied", "z", "end"]);
    assert_eq!(records[4]["summary"]["skipped"], 2);
}

#[test]
fn a_tree_past_the_depth_limit_is_an_error() {
    let scratch = Scratch::new("//- z\n");
    scratch.write("d/".repeat(499) + "a", "");
    scratch.write("d/".repeat(500) + "b", "");
    let outcome = scan(&scratch, &[]).exits(2);
    assert_eq!(outcome.of_type("file").len(), 2);
    assert_eq!(outcome.of_type("error")[0]["code"], "too_deep");
}

#[test]
fn folders_at_the_depth_limit_can_be_listed() {
    let scratch = Scratch::new("//- a\n//- private/b\n//- src/c\n//- target/d\n//- z\n");
    let args = ["--max-depth=1", "--folders", "--hide=private"];
    let records = scan(&scratch, &args).exits(0).records();
    assert_conforms("scan", &records);
    assert_eq!(records[1], json!({"type": "folder", "path": "src"}));
    assert_eq!(scan(&scratch, &[&args[..], &["--paths-only"]].concat()).text(), "a\nsrc/\nz\n");
}
