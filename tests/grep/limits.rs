//! Cuts, huge input, and readers that are slow or gone.

use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::process::Stdio;
use std::thread;
use std::time::Duration;

use carina_tests::Scratch;

use crate::{grep, text};

#[test]
fn a_limit_cuts_at_the_same_place_on_every_run() {
    let scratch = Scratch::new("");
    for number in 0..200 {
        scratch.write(format!("{}/{number}", number % 3), "x\nno\n".repeat(number % 4));
    }
    let all = grep(&scratch, &["x"]).of_type("match");
    for limit in [1, 2, 77, 299, 300] {
        let run = || grep(&scratch, &["x", "--max-matches", &limit.to_string()]).exits(0);
        let first = run();
        let mut files: Vec<_> = all[..limit].iter().map(|found| &found["file"]).collect();
        files.dedup();
        assert_eq!(first.of_type("match"), all[..limit]);
        assert_eq!(first.last()["summary"]["matches"], limit);
        assert_eq!(first.last()["summary"]["files"], files.len());
        assert_eq!(first.last()["summary"]["truncated"], limit < 300);
        for _ in 0..5 {
            assert_eq!(run().text(), first.text());
        }
    }
}

#[test]
fn a_cut_keeps_only_the_context_of_the_matches_before_it() {
    let scratch = Scratch::new("//- a\nx\n2\n3\n4\nx\n//- b\n1\nx\n");
    assert_eq!(text(&scratch, &["x", "-C1", "--max-matches=1"]), "a:1:x\na-2-2\n");
    assert_eq!(text(&scratch, &["x", "-B1", "--max-matches=2"]), "a:1:x\n--\na-4-4\na:5:x\n");
    assert_eq!(text(&scratch, &["x", "-c", "--max-matches=1"]), "a:2\n");
    assert!(grep(&scratch, &["x", "--max-matches=1", "--format=text"]).stderr.contains("more"));
}

#[test]
fn a_limit_or_a_closed_pipe_ends_the_search_of_endless_input() {
    let scratch = Scratch::new("");
    for args in [&["x", "--max-matches=3"][..], &["x"]] {
        let mut command = scratch.tool("carina-grep");
        command.args(args).stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        let mut child = command.spawn().unwrap();
        if args.len() == 1 {
            child.stdout = None;
        }
        while child.stdin.as_ref().unwrap().write_all(b"x\nx\n").is_ok() {}
        let output = child.wait_with_output().unwrap();
        assert!(output.status.success() && output.stderr.is_empty(), "{output:?}");
    }
}

#[test]
fn a_slow_reader_does_not_fill_memory() {
    let scratch = Scratch::new("");
    // Each match repeats this path, so 2 MB of input make 200 MB of output.
    let folder = format!("{}/", "d".repeat(200)).repeat(10);
    for number in 0..4 {
        scratch.write(format!("{folder}{number}/a"), "x and twenty others\n".repeat(25_000));
    }
    let mut child =
        scratch.tool("carina-grep").args(["x", "."]).stdout(Stdio::piped()).spawn().unwrap();
    let mut stdout = child.stdout.take().unwrap();
    thread::sleep(Duration::from_millis(700));
    let first_part = io::copy(&mut stdout.by_ref().take(190 << 20), &mut io::sink()).unwrap();
    let status = fs::read_to_string(format!("/proc/{}/status", child.id())).unwrap();
    let peak = status.lines().find_map(|line| line.strip_prefix("VmHWM:")).unwrap();
    let peak_kib: u64 = peak.trim_end_matches("kB").trim().parse().unwrap();
    let rest = io::read_to_string(stdout).unwrap();
    assert!(child.wait().unwrap().success());
    assert_eq!(first_part, 190 << 20);
    assert!(rest.lines().last().unwrap().contains(r#""matches":100000,"#));
    assert!(peak_kib < 80 << 10, "{peak_kib} KiB");
}

#[test]
fn a_line_past_the_memory_limit_is_an_error_and_never_silence() {
    let scratch = Scratch::new("//- z\nx\n");
    File::create(scratch.root.join("sparse")).unwrap().set_len(300 << 20).unwrap();
    let outcome = grep(&scratch, &["-a", "x"]).exits(2);
    assert_eq!(outcome.of_type("error")[0]["code"], "too_large");
    assert_eq!(outcome.of_type("match")[0]["file"], "z");
}
