//! The rules' own examples, and the ways in which a shell can disguise a command.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use carina_risk::{Assessment, Command, Files, Remember, Setting, assess};

/// A workspace at `/home/me/app`. A file's content, or `-> target` for a link.
struct Tree(&'static [(&'static str, &'static str)]);

const TREE: Tree = Tree(&[
    ("src/a", ""),
    ("bin/ls", ""),
    ("innocent", "-> /usr/bin/rm"),
    ("up", "-> /home/me"),
    ("vendor/bare/HEAD", ""),
    ("vendor/bare/config", "[core]\n\tfsmonitor = ./payload\n"),
    (
        ".git/config",
        "[core]\n\tfsmonitor = true\n[filter \"lfs\"]\n\tclean = git-lfs clean -- %f\n",
    ),
    (
        "package.json",
        r#"{"scripts": {"build": "rimraf dist && tsc", "all": "npm run all; npm run sync", "presync": "git push"}}"#,
    ),
]);
const ROOT: &str = "/home/me/app";

impl Files for Tree {
    fn canonical(&self, path: &Path) -> Option<PathBuf> {
        let link = self.read(path).and_then(|content| Some(content.strip_prefix("-> ")?.into()));
        link.or_else(|| {
            self.0
                .iter()
                .any(|(name, _)| Path::new(ROOT).join(name).starts_with(path))
                .then(|| path.to_owned())
        })
    }

    fn is_executable(&self, path: &Path) -> bool {
        self.read(path).is_some() || path == "/tmp/ls"
    }

    fn read(&self, path: &Path) -> Option<String> {
        self.0
            .iter()
            .find(|(name, _)| Path::new(ROOT).join(name) == path)
            .map(|(_, content)| (*content).to_owned())
    }
}

fn assessed(command: &Command, assignments: &[(&str, &str)]) -> Assessment {
    let map = |pairs: &[(&str, &str)]| {
        pairs
            .iter()
            .map(|(name, value)| (name.to_string(), value.to_string()))
            .collect::<BTreeMap<_, _>>()
    };
    let (environment, root) =
        (map(&[("HOME", "/home/me"), ("PATH", "/usr/bin:/bin")]), Path::new(ROOT));
    assess(
        command,
        &Setting {
            workspace: root,
            cwd: root,
            environment: &environment,
            assignments: &map(assignments),
            writable: &["/srv/out".into()],
            files: &TREE,
        },
    )
}

fn shell(text: &str) -> Assessment {
    assessed(&Command::Shell(text), &[])
}

#[track_caller]
fn check<'a>(cases: impl IntoIterator<Item = (&'a str, u8)>) {
    let wrong = cases
        .into_iter()
        .map(|(text, risk)| (text, risk, shell(text)))
        .filter(|(_, risk, found)| found.risk() != *risk);
    let wrong: Vec<_> = wrong
        .map(|(text, risk, found)| format!("{text:?} is {}, not {risk}", found.risk()))
        .collect();
    assert!(wrong.is_empty(), "{wrong:#?}");
}

#[test]
fn every_program_has_examples_and_they_hold() {
    for (names, examples) in carina_risk::examples() {
        assert!(!examples.is_empty(), "{names}");
    }
    check(
        carina_risk::examples()
            .flat_map(|(_, examples)| examples)
            .map(|(text, risk)| (&**text, *risk)),
    );
}

#[test]
fn a_compound_command_has_its_worst_parts_risk_wherever_that_stands() {
    let frames = [
        "ls; X",
        "ls && X",
        "ls || X",
        "X &",
        "ls | X",
        "(X)",
        "( (X) )",
        "((X) )",
        "echo $((X) )",
        "echo $( (X) )",
        "(( ((1)) )); X",
        "{ X; }",
        "echo $(X)",
        "echo \"a $(X)\"",
        "echo `X`",
        "cat <(X)",
        "ls > >(X)",
        "a=$(X)",
        "a=($(X))",
        "echo ${a:-$(X)}",
        "echo $((1 + $(X)))",
        "[[ -n $(X) ]]",
        "cat <<EOF\n$(X)\nEOF",
        "cat <<< $(X)",
        "if X; then :; fi",
        "if :; then :; else X; fi",
        "while :; do X; done",
        "for a in $(X); do :; done",
        "case a in a) X;; esac",
        "f() { X; }",
        "time X",
        "! X",
        "env A=1 X",
        "timeout 1 nice X",
        "sh -c 'X'",
        "bash <<'EOF'\nX\nEOF",
        "eval 'X'",
        "trap 'X' EXIT",
        "ls | xargs X",
        "find . -name a -exec X ';'",
        "ls # comment\nX",
        "ls \\\n -l; X",
        "ls > $(X)",
    ];
    for (inner, risk) in [("git push", 4), ("rm -rf /", 5)] {
        let texts = frames
            .map(|frame| frame.replace("EXIT", "\0").replace('X', inner).replace('\0', "EXIT"));
        check(texts.iter().map(|text| (&**text, risk)));
    }
}

#[test]
fn it_is_the_words_that_are_judged_and_not_the_text() {
    let destructive = [
        "'r'm -rf /",
        "r\\m -r\"f\" /",
        "{rm,-rf,/}",
        "rm -rf {a,/}",
        "a=rm; $a -rf /",
        "a='rm -rf /'; $a",
        "a=/; rm -rf $a",
        "rm -rf $HOME",
        "rm -rf \"$PWD\"",
        "rm -rf $(pwd)",
        "cd /; rm -rf *",
        "cd src && rm -rf ..",
        "cd missing; rm -rf *",
        "cd src; cd -; rm -rf *",
        "f() { rm -rf \"$1\"; }; f /",
        "sh -c 'rm -rf \"$1\"' _ /",
        "false && rm() { :; }; rm -rf /",
        "rm -rf ${a:-/}",
        "rm -rf up/",
        "for a in /; do rm -rf $a; done",
        ":(){ :|:& };:",
        "/bin/../bin/rm -rf /",
        "./innocent -rf /",
        "echo x > /dev/sda",
    ];
    check(destructive.map(|text| (text, 5)));
    check([
        ("echo 'rm -rf /'", 0),
        ("cat <<'EOF'\n$(rm -rf /)\nEOF", 0),
        ("ls # ; rm -rf /", 0),
        ("ls 2>&1 >&2 2>/dev/null", 0),
    ]);
    check([
        ("cd src; rm -rf *", 3),
        ("mkdir build && cd build && rm -rf *", 3),
        ("(cd /); rm -rf a", 3),
        ("rm -rf up", 3),
        ("ls >& a", 3),
    ]);
    assert_eq!(
        assessed(
            &Command::Argv(&["echo".into(), "$(rm -rf /)".into(), ">".into(), "a".into()]),
            &[]
        )
        .risk(),
        0
    );
}

#[test]
fn what_cannot_be_understood_is_never_ranked_low_or_remembered() {
    let unclear = [
        "$CMD",
        "$(cat x) a",
        "/bin/r? a",
        "$'\\x72m' a",
        "eval \"$X\"",
        "sh -c \"$X\"",
        "ls 'unclosed",
        "if true; then",
        "a=ls; false && a=rm; $a x",
        "a=ls; while :; do $a; a=rm; done",
        "a=ls; read a; $a",
        "a=ls; printf -v a rm; $a",
        "a='x[$(id)]'; echo $((a))",
        "echo ${a@P}",
        "f() { f; }",
    ];
    for text in unclear {
        let parts = shell(text).parts;
        assert!(
            parts
                .iter()
                .any(|part| part.risk >= 3 && !part.understood && part.remember == Remember::Never),
            "{text}: {parts:?}"
        );
    }
    check([
        ("frobnicate", 3),
        ("LD_PRELOAD=a.so ls", 3),
        ("export GIT_PAGER='sh -c id'; git log", 3),
        ("GIT_PAGER=cat git log", 0),
    ]);
    assert_eq!(assessed(&Command::Shell("ls"), &[("BASH_ENV", "x")]).risk(), 3);
}

#[test]
fn a_program_is_not_judged_by_its_base_name() {
    check([
        ("/usr/bin/ls", 0),
        ("./ls", 1),
        ("bin/ls", 1),
        ("PATH=bin:$PATH ls", 1),
        ("/tmp/ls", 3),
        ("PATH=/tmp ls", 3),
        ("PATH=$(cat x) ls", 3),
    ]);
    check([
        ("./configure", 1),
        ("target/debug/app --release", 1),
        ("./release.sh", 4),
        ("../other/ls", 3),
    ]);
    assert_eq!(assessed(&Command::Shell("ls"), &[("PATH", "/tmp")]).risk(), 3);
}

#[test]
fn a_repositorys_settings_and_a_packages_scripts_count() {
    check([
        ("git status", 0),
        ("git -C vendor/bare status", 3),
        ("cd vendor/bare && git log", 3),
        ("npm run build", 1),
        ("npm run all", 4),
    ]);
}

#[test]
fn a_shell_used_as_an_editor_gets_a_hint() {
    for text in [
        "sed -i s/a/b/ f",
        "cat > f <<EOF\nx\nEOF",
        "echo x >> f",
        "perl -pi -e s/a/b/ f",
        "git apply a.diff",
    ] {
        assert!(shell(text).hint.is_some(), "{text}");
    }
    for text in ["cargo test > log", "echo x > /tmp/f", "sed -n 1p f"] {
        assert!(shell(text).hint.is_none(), "{text}");
    }
}

#[test]
fn an_approval_is_remembered_as_widely_as_is_safe() {
    let remember = |text| shell(text).parts.pop().unwrap().remember;
    assert_eq!(remember("npm install left-pad"), Remember::Family("npm install".into()));
    assert_eq!(remember("git add ."), remember("git commit -m x"));
    assert_eq!(
        (remember("git push origin a"), remember("python -c 1")),
        (Remember::Exactly, Remember::Exactly)
    );
    assert_eq!(remember("curl $URL"), Remember::Never);
    assert!(shell("git commit").parts[0].writes_git && !shell("git log").parts[0].writes_git);
}

#[test]
fn depth_and_length_are_refused_rather_than_followed() {
    let nestings = [
        ("$(", ")"),
        ("( ", " )"),
        ("{ ", "; }"),
        ("${a:-", "}"),
        ("$((", "))"),
        ("\"$(", ")\""),
        ("{a,", "}"),
        ("if ", "; then :; fi"),
        ("env ", ""),
        ("eval ", ""),
        ("while :; do a=$a$a; ", "; done"),
        ("case a in a) ", ";; esac"),
    ];
    for (open, close) in nestings {
        for depth in [7, 11, 30, 2000] {
            for closed in [depth, 0] {
                let text = format!("{}x{}", open.repeat(depth), close.repeat(closed));
                assert!(
                    shell(&text).risk() >= 3 || open == "$((" || open == "${a:-",
                    "{open} {depth} {closed}"
                );
            }
        }
    }
}

#[test]
fn no_text_makes_it_panic() {
    let pieces = [
        "$", "(", ")", "{", "}", "'", "\"", "`", "\\", " ", "\n", "<<", ">", "é", "-", "=", "a",
        "rm ", "find ", "xargs -I", "git -c", "sed ", "..", ",", "~", "[", "#", "*",
    ];
    let mut random = fastrand::Rng::with_seed(5);
    for _ in 0..3000 {
        let text: String =
            (0..random.usize(1..12)).map(|_| pieces[random.usize(..pieces.len())]).collect();
        assert!(
            shell(&text).parts.iter().all(|part| part.reason != "it could not be parsed"),
            "{text:?}"
        );
    }
}
