//! Seeded trees of odd files, and changes to them.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

use fastrand::Rng;

use crate::support::{Node, Tree};

const NAMES: [&[u8]; 10] = [
    b"a",
    b"b",
    b"src",
    b"main.c",
    b"two words",
    "né".as_bytes(),
    b"q\"uote",
    b"line\nbreak",
    b"\xff",
    b"-",
];
/// Lines that repeat, and lines that look like the parts of a patch.
const LINES: [&[u8]; 18] = [
    b"",
    b"}",
    b"\treturn 0;",
    b"    pass  ",
    b"-- a/x",
    b"++ b/x",
    b"- ",
    b"@@ -1 +1 @@",
    b"diff --git a/x b/x",
    b"\\ No newline at end of file",
    b"```",
    b"*** Begin Patch",
    b"=======",
    b"<<<<<<< SEARCH",
    b"caf\xe9",
    b"\xef\xbb\xbfmark",
    b"lone\rreturn",
    b"\r",
];

fn pick<T: Copy>(rng: &mut Rng, items: &[T]) -> T {
    items[rng.usize(..items.len())]
}

fn line(rng: &mut Rng) -> Vec<u8> {
    let text = if rng.bool() {
        pick(rng, &LINES).to_vec()
    } else {
        format!("line {}", rng.u16(..)).into()
    };
    [&text[..], pick(rng, &[&b"\n"[..], b"\n", b"\n", b"\r\n"])].concat()
}

fn node(rng: &mut Rng) -> Node {
    let content = match rng.u8(..12) {
        0 => return Node::Link(path(rng)),
        1 => Vec::new(),
        2 => (0..rng.usize(1..400)).map(|n| if n == 0 { 0 } else { rng.u8(..) }).collect(),
        _ => {
            let most = pick(rng, &[3, 20, 150]);
            (0..rng.usize(1..=most)).flat_map(|_| line(rng)).collect()
        }
    };
    Node::File(pick(rng, &[0o644, 0o644, 0o755, 0o600]), edited(rng, &content, 0))
}

fn path(rng: &mut Rng) -> PathBuf {
    (0..rng.usize(1..=3)).map(|_| OsStr::from_bytes(pick(rng, &NAMES))).collect()
}

fn edited(rng: &mut Rng, content: &[u8], edits: usize) -> Vec<u8> {
    let mut lines: Vec<_> =
        content.split_inclusive(|&byte| byte == b'\n').map(<[u8]>::to_vec).collect();
    for _ in 0..edits {
        let start = rng.usize(..=lines.len());
        let end = lines.len().min(start + rng.usize(..3));
        let new: Vec<_> = (0..rng.usize(..3)).map(|_| line(rng)).collect();
        lines.splice(start..end, new);
    }
    let mut content = lines.concat();
    if rng.u8(..5) == 0 {
        content.pop();
    }
    content
}

/// Puts `node` at a random path, in place of whatever is in its way.
fn place(rng: &mut Rng, tree: &mut Tree, node: Node) {
    let path = path(rng);
    tree.retain(|other, _| !other.starts_with(&path) && !path.starts_with(other));
    tree.insert(path, node);
}

pub fn tree(rng: &mut Rng) -> Tree {
    changed(rng, &Tree::new(), 14)
}

/// `old` with files edited, moved, deleted and made executable, and up to `additions` more.
pub fn changed(rng: &mut Rng, old: &Tree, additions: usize) -> Tree {
    let (mut tree, mut homeless) = (Tree::new(), Vec::new());
    for (path, old) in old {
        let new = match (old, rng.u8(..10)) {
            (_, 0) => continue,
            (_, 1) => node(rng),
            (Node::File(mode, content), 2) => Node::File(mode ^ 0o100, content.clone()),
            (Node::File(mode, content), edits @ 3..8) => {
                Node::File(*mode, edited(rng, content, usize::from(edits) - 2))
            }
            _ => old.clone(),
        };
        if rng.u8(..6) == 0 {
            homeless.push(new);
        } else {
            tree.insert(path.clone(), new);
        }
    }
    homeless.extend((0..additions).map(|_| node(rng)));
    homeless.into_iter().for_each(|node| place(rng, &mut tree, node));
    tree
}
