//! Generated files and queries, searched by us and by ripgrep.

use carina_tests::{Outcome, Run, Scratch, peer};
use fastrand::Rng;
use serde_json::{Value, json};

use crate::{grep, text, utf16};

const WORDS: &[&str] = &[
    "foo", "Foo", "food", "bar", "a.b", "É", "é", "日本", "_", "\"", "\\", "\u{1}", "12", " ", " ",
    "\t",
];
const LITERALS: &[&str] = &["foo", "a.b", "é", "本", "\"", "\\", "o b", "", "absent"];
const REGEXES: &[&str] = &[
    "^foo",
    "bar$",
    "^$",
    r"\d+",
    r"\bfoo\b",
    "foo|bar",
    r"\s+$",
    r"\w+_",
    "[^a-z]{4}",
    "f.*r",
    "o?",
];
const FLAGS: &[&str] = &["-i", "-w", "-v", "-A1", "-B2", "-C1", "-tc", "-g!b", "-g*.c"];

fn pick<'a>(rng: &mut Rng, choices: &[&'a str]) -> &'a str {
    choices[rng.usize(..choices.len())]
}

fn document(rng: &mut Rng, lines: usize) -> String {
    let mut line = || (0..rng.usize(..6)).map(|_| pick(rng, WORDS)).collect::<String>() + "\n";
    (0..lines).map(|_| line()).collect()
}

fn documents(rng: &mut Rng) -> Vec<(String, String)> {
    let file = |number| {
        let path = format!("{}{number}{}", pick(rng, &["", "a/", "b/"]), pick(rng, &[".c", ".py"]));
        let lines = rng.usize(..15);
        (path, document(rng, lines) + pick(rng, &["", "foo bar;"]))
    };
    (10..22).map(file).collect()
}

fn scratch_with(files: &[(String, String)], encode: impl Fn(&str) -> Vec<u8>) -> Scratch {
    let scratch = Scratch::new("");
    for (path, content) in files {
        scratch.write(path, encode(content));
    }
    scratch
}

fn query(rng: &mut Rng) -> Vec<&'static str> {
    let mut args =
        if rng.bool() { vec![pick(rng, LITERALS)] } else { vec![pick(rng, REGEXES), "-E"] };
    args.extend(FLAGS.iter().filter(|_| rng.u8(..6) == 0));
    rng.shuffle(&mut args);
    if args.contains(&"-tc") {
        // In ripgrep a glob overrides a type. Here both narrow.
        args.retain(|&flag| flag != "-g*.c");
    }
    args
}

fn ripgrep(scratch: &Scratch, args: &[&str]) -> Outcome {
    let mut command = scratch.command(peer("ripgrep/bin/rg"));
    command.args(["--sort=path", "-n"]).args((!args.contains(&"-E")).then_some("-F"));
    command.args(args.iter().filter(|&&arg| arg != "-E")).run()
}

/// The file, line and ranges of each match.
fn matches(ours: &Outcome, theirs: &Outcome) -> (Vec<Value>, Vec<Value>) {
    let our_match = |it: &Value| json!([it["file"], it["line"], it["text"], it["ranges"]]);
    let their_match = |record: &Value| {
        let data = &record["data"];
        let text = data["lines"]["text"].as_str().unwrap().trim_end_matches('\n');
        let ranges = data["submatches"].as_array().unwrap().iter();
        let ranges: Vec<_> = ranges.map(|range| [&range["start"], &range["end"]]).collect();
        json!([data["path"]["text"], data["line_number"], text, ranges])
    };
    (
        ours.of_type("match").iter().map(our_match).collect(),
        theirs.of_type("match").iter().map(their_match).collect(),
    )
}

#[test]
fn lines_counts_files_and_ranges_agree() {
    let rng = &mut Rng::with_seed(1);
    for _ in 0..6 {
        let scratch = scratch_with(&documents(rng), |content| content.into());
        for _ in 0..25 {
            let mut args = query(rng);
            // Ripgrep leaves out the range of an empty match at the very end of a file.
            if !args.contains(&"") && !args.contains(&"o?") {
                let theirs = ripgrep(&scratch, &[&args[..], &["--json"]].concat());
                let (ours, theirs) = matches(&grep(&scratch, &args).exits(theirs.code), &theirs);
                assert_eq!(ours, theirs, "{args:?}");
            }
            args.push(pick(rng, &["-n", "-n", "-l", "-c"]));
            assert_eq!(text(&scratch, &args), ripgrep(&scratch, &args).text(), "{args:?}");
        }
    }
}

#[test]
fn matches_that_span_lines_agree() {
    let rng = &mut Rng::with_seed(2);
    let scratch = scratch_with(&documents(rng), |content| content.into());
    for regex in [r"\n\n", r"o\n\w", r"(?s)foo.*?bar", r"^\s+\S", r"bar;?\n?", r"[^o]{9}", r"\s*$"]
    {
        for flag in ["-n", "-C1", "-l", "-i"] {
            let args = ["-U", "-E", regex, flag];
            let theirs = ripgrep(&scratch, &args).exits(0).text();
            assert_eq!(text(&scratch, &args), theirs, "{args:?}");
        }
    }
}

#[test]
fn a_file_longer_than_any_buffer_agrees() {
    let scratch = Scratch::new("");
    scratch.write("long", document(&mut Rng::with_seed(3), 90_000));
    for args in [&["日本é"][..], &["-E", r"^\d+É$", "-C2"], &["-c", "-v", "foo"], &["-U", "r\nF"]]
    {
        assert_eq!(text(&scratch, args), ripgrep(&scratch, args).exits(0).text(), "{args:?}");
    }
}

#[test]
fn the_way_a_file_was_saved_makes_no_difference() {
    let rng = &mut Rng::with_seed(4);
    let files = documents(rng);
    let clean = scratch_with(&files, |content| content.into());
    let variants = [
        scratch_with(&files, |content| content.replace('\n', "\r\n").into()),
        scratch_with(&files, |content| format!("\u{feff}{content}").into()),
        scratch_with(&files, |content| utf16(&content.replace('\n', "\r\n"), u16::to_le_bytes)),
        scratch_with(&files, |content| utf16(content, u16::to_be_bytes)),
    ];
    let spanning = [vec!["-UE", r"\w$\n^\w", "--format=text"], vec!["-U", "\n\n", "--format=text"]];
    for args in (0..60).map(|_| query(rng)).chain(spanning) {
        let expected = grep(&clean, &args).text();
        for variant in &variants {
            assert_eq!(grep(variant, &args).text(), expected, "{args:?}");
        }
    }
}
