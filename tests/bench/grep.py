"""carina-grep, with no index, against ripgrep."""

import re
from collections.abc import Callable
from pathlib import Path

from . import corpora, install
from .harness import Command, Result, Row, binary, race, require_equal
from .scan import SAME_FILES

#: Queries that the code was not tuned to, as arguments that both programs understand.
UNTUNED = [
    ["[A-Z]+_SUSPEND"],
    [r"\w+_lock\(&\w+->lock\)"],
    ["TODO|FIXME|XXX"],
    [r"^\s*[a-z]{12,}\s*=\s*[0-9]{2}"],
    ["-i", "pm_resume"],
    ["-w", "err"],
    ["-l", "include"],
    ["-c", "struct"],
    ["-C3", "kmem_cache_alloc"],
    ["--type=rust", "unsafe"],
]


#: The file and line of a match. Parsing a million records would take longer than the timing.
OUR_MATCH = re.compile(rb'\{"type":"match","file":"([^"]*)","line":(\d+)')
RG_MATCH = re.compile(rb'\{"type":"match","data":\{"path":\{"text":"([^"]*)".*"line_number":(\d+)')


def literal(name: str, tree: Path, text: str, targets: dict[str, float | None]) -> list[Result]:
    """Times a search against ripgrep with each set of flags in `targets`."""
    ours = Command([binary("carina-grep"), text], tree)
    peers = [
        Command([install.ripgrep(), *flags.split(), *SAME_FILES, "-F", text], tree)
        for flags in targets
    ]
    found = OUR_MATCH.findall(ours.output())
    require_equal("whether there are matches", bool(found), True)
    by_file = sorted(RG_MATCH.findall(peers[0].output()), key=lambda match: match[0])
    require_equal("matches", found, by_file)
    our_time, *peer_times = race(ours, *peers)
    return [
        Result(f"grep {name}, {text}", our_time, f"rg {flags}", peer_time, target)
        for (flags, target), peer_time in zip(targets.items(), peer_times, strict=True)
    ]


def untuned(tree: Path, query: list[str]) -> Result:
    """Compares text output, since ripgrep has no JSON for counts and file lists."""
    ours = Command([binary("carina-grep"), "-E", "--format=text", *query], tree)
    rg = Command([install.ripgrep(), "-n", *SAME_FILES, *query], tree)
    require_equal("lines", sorted(ours.output().split(b"\n")), sorted(rg.output().split(b"\n")))
    our_time, rg_time = race(ours, rg, seconds=0, rounds=3)
    return Result(f"grep kernel, {' '.join(query)}", our_time, "rg", rg_time, None)


MEASURES: dict[str, Callable[[], list[Result]]] = {
    "grep-rare": lambda: literal(
        "kernel", corpora.kernel(), "PM_RESUME", {"--json": 1.25, "--json --sort=path": 2}
    ),
    "grep-common": lambda: literal("kernel", corpora.kernel(), "return", {"--json": 1.5}),
    "grep-small": lambda: literal("a small repository", corpora.small(), "Error", {"--json": None}),
    "grep-untuned": lambda: [untuned(corpora.kernel(), query) for query in UNTUNED],
}
ROWS = [Row(name, ["carina-grep"], measure) for name, measure in MEASURES.items()]
