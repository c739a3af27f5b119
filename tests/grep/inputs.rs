//! Which files a search reads.

use std::fs::File;
use std::io::{BufRead, BufReader, Write};
use std::os::unix::fs::symlink;
use std::process::Stdio;

use carina_tests::{Run, Scratch};

use crate::{grep, text};

#[test]
fn ignored_files_are_searched_if_named_or_tracked() {
    let scratch = Scratch::repository("//- .gitignore\nout/\n//- out/a\nx\n//- out/forced\nx\n");
    scratch.git(&["add", "-f", "out/forced"]);
    assert_eq!(text(&scratch, &["-l", "x"]), "out/forced\n");
    assert_eq!(text(&scratch, &["-l", "x", "out/a", "--glob=*.c"]), "out/a\n");
    assert_eq!(text(&scratch, &["-l", "x", "out/"]), "out/a\nout/forced\n");
}

#[test]
fn binary_and_special_files_are_counted_when_passed_over() {
    let scratch = Scratch::new("//- binary\n\0x\n");
    scratch.write("late-nul", "a\n".repeat(4000) + "\0\nx\n");
    scratch.command("mkfifo").arg("fifo").run().exits(0);
    let summary = &grep(&scratch, &["x"]).exits(0).last()["summary"];
    assert_eq!([&summary["matches"], &summary["binary"], &summary["skipped"]], [1, 1, 1]);
    assert_eq!(text(&scratch, &["x", "binary"]), "binary: binary file matches\n");
    assert_eq!(text(&scratch, &["-a", "x"]), "binary:1:\0x\nlate-nul:4002:x\n");
    grep(&scratch, &["x", "fifo"]).exits(1);
}

#[test]
fn a_list_is_searched_in_its_own_order_through_the_filters() {
    let scratch =
        Scratch::new("//- .ignore\nb.c\n//- a.c\nx\n//- b.c\nx\n//- c.h\nx\n//- d/e.c\nx\n");
    let search = |list: &str| {
        let args = ["-l", "x", "--format=text", "--files-from=-", "-g*.c", "-g!d"];
        scratch.tool("carina-grep").args(args).run_with(list)
    };
    for list in ["b.c\0c.h\0d/e.c\0a.c\0", "\u{feff}b.c\r\nc.h\r\n\r\na.c"] {
        assert_eq!(search(list).exits(0).text(), "b.c\na.c\n");
    }
    assert_eq!(search("").exits(1).text(), "");
    assert_eq!(search("gone.c\na.c\n").exits(2).text(), "a.c\n");
}

#[test]
fn standard_input_is_searched_as_it_arrives() {
    let scratch = Scratch::new("//- a\nx\n");
    let mut command = scratch.tool("carina-grep");
    command.args(["x", "--format=text"]).stdin(Stdio::piped()).stdout(Stdio::piped());
    let mut child = command.spawn().unwrap();
    let mut lines = BufReader::new(child.stdout.take().unwrap()).lines();
    for number in [2, 4] {
        child.stdin.as_ref().unwrap().write_all(b"no\nx\n").unwrap();
        assert_eq!(lines.next().unwrap().unwrap(), format!("<stdin>:{number}:x"));
    }
    assert!(child.wait().unwrap().success());
}

#[test]
fn no_flag_or_name_reaches_a_hidden_file() {
    let scratch = Scratch::new("//- .env\nTOKEN=1\n//- private/a\nTOKEN=2\n//- src/a\nplain\n");
    symlink("../.env", scratch.root.join("src/link")).unwrap();
    symlink("private", scratch.root.join("door")).unwrap();
    let names = [".env", "./src/../.env", "src/link", "door/a", "private//a"];
    let search = |args: &[&str]| {
        let mut command = scratch.tool("carina-grep");
        command.args(["TOKEN", "--hide-secrets", "--hide=/private"]).args(args);
        command.run_with(names.join("\0"))
    };
    assert_eq!(grep(&scratch, &[&["TOKEN"], &names[..]].concat()).of_type("match").len(), 5);
    for name in names {
        assert_eq!(search(&[name]).exits(2).last()["code"], "hidden");
        assert_eq!(search(&[name, "--replace=x"]).exits(2).last()["code"], "hidden");
    }
    for args in [&["--files-from=-"][..], &[".", "--no-ignore", "--glob=.env", "--glob=private/*"]]
    {
        let summary = &search(args).exits(1).last()["summary"];
        assert_eq!([&summary["searched"], &summary["skipped"], &summary["ignored"]], [0, 0, 0]);
    }
}

#[test]
fn a_file_is_read_to_its_end_whatever_its_size_or_file_system() {
    let scratch = Scratch::new("");
    let sizes = [1, 511, 512, 4096, (256 << 10) - 1, 256 << 10, (256 << 10) + 1];
    for size in sizes {
        scratch.write(size.to_string(), "\n".repeat(size - 1) + "x");
    }
    assert_eq!(grep(&scratch, &["x"]).last()["summary"]["matches"], sizes.len());
    // Each read of this file returns about a page, and the stack comes last in it.
    let args = ["-l", "[stack]", "/proc/self", "--glob=/smaps", "--max-depth=1"];
    assert_eq!(text(&scratch, &args), "/proc/self/smaps\n");
}

#[test]
fn the_output_file_is_not_searched() {
    let scratch = Scratch::new("//- a\nx\n//- results\nx\n");
    let results = File::options().append(true).open(scratch.root.join("results")).unwrap();
    let mut command = scratch.tool("carina-grep");
    assert!(command.args(["x", ".", "--format=text"]).stdout(results).status().unwrap().success());
    assert_eq!(scratch.read("results"), "x\n./a:1:x\n");
}
