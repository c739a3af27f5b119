"""carina-diff against git and GNU diff, and carina-patch-native against git apply."""

import json
import os
import shutil
import subprocess
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from . import corpora
from .harness import Command, Result, Row, binary, race, require_equal
from .install import PROJECT, run

DIFFERENT = (1,)
GIT_DIFF = ["git", "diff", "--no-index", "--no-ext-diff", "--no-color"]
REGISTERS = "drivers/gpu/drm/amd/include/asic_reg/dcn"


@contextmanager
def scratch() -> Iterator[Path]:
    """A folder on a real disk, which /tmp need not be."""
    with tempfile.TemporaryDirectory(dir=(PROJECT / ".cache").resolve()) as name:
        folder = Path(name)
        yield folder


def patch_tool(state: Path, *arguments: str | Path) -> list[str | Path]:
    return [
        "env",
        f"CARINA_STATE_DIR={state}",
        binary("carina-patch-native"),
        *arguments,
    ]


def our_diff(old: Path, new: Path) -> Command:
    argv: list[str | Path] = [binary("carina-diff"), old.name, new, "--format=text"]
    return Command(argv, old.parent, exit_codes=DIFFERENT)


def require_same_tree(what: str, ours: Path, theirs: Path) -> None:
    differences = Command(["diff", "-rq", "--no-dereference", ours, theirs], exit_codes=(0, 1))
    require_equal(what, differences.output(), b"")


def git_apply(tree: Path) -> list[str | Path]:
    """Applies to `tree` alone, whatever repository lies around it."""
    ceiling = f"GIT_CEILING_DIRECTORIES={tree.parent}"
    return ["env", ceiling, "git", "-C", tree, "apply", "--whitespace=nowarn"]


def require_turns_into(patch: bytes, old: Path, new: Path) -> None:
    with scratch() as folder:
        tree = folder / "tree"
        if old.is_dir():
            shutil.copytree(old, tree, symlinks=True)
        else:
            tree.mkdir()
            shutil.copy(old, tree)
        subprocess.run(git_apply(tree), input=patch, check=True)
        require_same_tree("the patched and the new", tree if old.is_dir() else tree / old.name, new)


def diff_files(label: str, old: Path, new: Path, target: float | None) -> list[Result]:
    ours = our_diff(old, new)
    git = Command([*GIT_DIFF, "--histogram", old, new], exit_codes=DIFFERENT)
    require_turns_into(ours.output(), old, new)
    our_time, git_time = race(ours, git)
    return [Result(label, our_time, "git diff --histogram", git_time, target)]


def diff_registers() -> list[Result]:
    old, new = (corpora.kernel() / REGISTERS / f"dcn_3_1_{n}_sh_mask.h" for n in (2, 4))
    return diff_files("diff two 6.5 MB headers", old, new, 2)


def diff_small() -> list[Result]:
    old, new = (tree / "pipe.c" for tree in (corpora.fs_old(), corpora.fs_new()))
    return diff_files("diff two versions of pipe.c", old, new, None)


def diff_trees() -> list[Result]:
    old, new = corpora.fs_old(), corpora.fs_new()
    ours = our_diff(old, new)
    patch = ours.output()
    require_turns_into(patch, old, new)
    # With these prefixes, and names of one letter, git's headers are as short as they can be.
    with scratch() as folder:
        for name, tree in (("a", old), ("b", new)):
            shutil.copytree(tree, folder / name, symlinks=True)
        theirs = Command(
            [*GIT_DIFF, "--no-prefix", "a", "b"], folder, exit_codes=DIFFERENT
        ).output()
    our_time, gnu_time = race(ours, Command(["diff", "-ruN", old, new], exit_codes=DIFFERENT))
    sizes = len(patch) / 1e6, len(theirs) / 1e6
    return [
        Result("diff the fs change", our_time, "diff -ruN", gnu_time, 2),
        Result("size of that patch", sizes[0], "git diff", sizes[1], 1 / 1.05, "MB"),
    ]


def apply_trees() -> list[Result]:
    old, new = corpora.fs_old(), corpora.fs_new()
    with scratch() as folder:
        tree, state, patch = folder / "tree", folder / "state", folder / "fs.patch"
        patch.write_bytes(our_diff(old, new).output())

        def on_fresh_tree(*commands: Command) -> float:
            for stale in (tree, state):
                shutil.rmtree(stale, ignore_errors=True)
            run("cp", "-a", old, tree)
            run("sync", "-f", tree)
            return sum(command() for command in commands)

        ours = Command(patch_tool(state, "apply"), tree, patch)
        theirs = Command(git_apply(tree), stdin=patch), Command(["sync", "-f", tree])
        on_fresh_tree(ours)
        require_same_tree("the patched tree and 6.12", tree, new)
        Command(patch_tool(state, "rollback"), tree, patch)()
        require_same_tree("the rolled back tree and 6.1", tree, old)
        times = race(lambda: on_fresh_tree(ours), lambda: on_fresh_tree(*theirs))
    return [Result("apply the fs change", times[0], "git apply, sync -f", times[1], 2)]


def from_input(argv: Sequence[str | Path], cwd: Path, text: bytes) -> float:
    """The seconds from a started program's input to its result record, or else its exit."""
    with subprocess.Popen(argv, cwd=cwd, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        assert process.stdin is not None and process.stdout is not None
        time.sleep(0.01)
        start = time.perf_counter()
        os.write(process.stdin.fileno(), text)
        process.stdin.close()
        while b'"type":"result"' not in (line := process.stdout.readline()) and line:
            pass
        elapsed = time.perf_counter() - start
    require_equal("exit codes", process.returncode, 0)
    return elapsed


def apply_small() -> list[Result]:
    """Each round edits a line of a 50 KB file, and git changes it back."""
    with scratch() as folder:
        tree = folder / "tree"
        tree.mkdir()
        file = tree / "file.c"
        file.write_bytes((corpora.fs_old() / "namei.c").read_bytes()[:50_000])
        original = Path(shutil.copy(file, folder / "original.c"))
        edit = {
            "old": "EXPORT_SYMBOL(path_put);",
            "new": "EXPORT_SYMBOL_GPL(path_put);",
        }
        plan = json.dumps({"files": [{"path": file.name, "edits": [edit]}]}).encode()
        tool = patch_tool(folder / "state", "apply")
        from_input(tool, tree, plan)
        back = our_diff(file, original).output()
        git: list[str | Path] = [
            "sh",
            "-c",
            '"$@" && exec sync file.c .',
            "sh",
            *git_apply(tree),
        ]
        theirs, ours = race(
            lambda: from_input(git, tree, back), lambda: from_input(tool, tree, plan)
        )
    return [Result("apply one edit, process already up", ours, "git apply, sync", theirs, None)]


BOTH = ["carina-diff", "carina-patch-native"]
ROWS = [
    Row("diff-large", ["carina-diff"], diff_registers),
    Row("diff-trees", ["carina-diff"], diff_trees),
    Row("diff-small", ["carina-diff"], diff_small),
    Row("apply-trees", BOTH, apply_trees),
    Row("apply-small", BOTH, apply_small),
]
