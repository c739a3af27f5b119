"""carina-scan against ripgrep and fd."""

import json
from pathlib import Path

from . import corpora, install
from .harness import Command, Result, Row, binary, race, require_equal

#: Makes ripgrep cover the files that our tools do.
SAME_FILES = ["--hidden", "--glob=!.git"]


def paths(name: str, tree: Path, target: float | None) -> list[Result]:
    ours = Command([binary("carina-scan"), "--paths-only"], tree)
    rg = Command([install.ripgrep(), "--files", *SAME_FILES], tree)
    fd = Command([install.fd(), "--type=file", "--hidden", "--exclude=.git"], tree)
    for peer in (rg, fd):
        require_equal("paths", ours.output().splitlines(), sorted(peer.output().splitlines()))
    our_time, rg_time, fd_time = race(ours, rg, fd)
    label = f"scan {name}, paths only"
    return [
        Result(label, our_time, "rg --files", rg_time, target),
        Result(label, our_time, "fd", fd_time, None),
    ]


def records() -> list[Result]:
    tree = corpora.kernel()
    ours = Command([binary("carina-scan")], tree)
    listing = Command([install.ripgrep(), "--files", *SAME_FILES], tree).output().decode()
    require_equal(
        "paths and sizes",
        [(file["path"], file["size"]) for file in map(json.loads, ours.output().splitlines()[:-1])],
        [(path, (tree / path).stat().st_size) for path in sorted(listing.splitlines())],
    )
    rg = Command([install.ripgrep(), "--json", *SAME_FILES, "PM_RESUME"], tree)
    our_time, rg_time = race(ours, rg)
    return [Result("scan kernel, full records", our_time, "rg --json search", rg_time, 1)]


ROWS = [
    Row("scan-paths", ["carina-scan"], lambda: paths("kernel", corpora.kernel(), 2)),
    Row("scan-records", ["carina-scan"], records),
    Row("scan-small", ["carina-scan"], lambda: paths("a small repository", corpora.small(), None)),
]
