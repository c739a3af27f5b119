"""`code.def` at call sites, against what each language's own server says.

Call sites are drawn at random by a regex, so our parser has no say in which are asked about. One
counts if the server finds its definition in the project. TypeScript names one signature of an
overloaded function, and we its body: that counts as the same.

`ORACLE_MISSES=1` prints those we miss.
"""

import json
import os
import random
import re
import shutil
import subprocess
import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from .harness import Command, Result, Row, binary
from .install import cached, conda, debian, npm, run
from .lsp import LanguageServer
from .mcp import Server, scratch_state

SITES = 500
CALL = re.compile(r"\b([A-Za-z_]\w*)\(")
#: Comments, and lines that declare the name before their first parenthesis.
NOT_CODE = re.compile(r"\s*(//|/?\*|#|>>>)|.*\b(def|class|fn|func|function)\s+(\(.*\) )?$")
ENDINGS = {"python": "py", "typescript": "ts", "go": "go", "rust": "rs"}


@dataclass(frozen=True)
class Project:
    name: str
    language: str
    unpack: Callable[[Path], None]


def _from_pypi(requirement: str, folder: Path) -> None:
    run(sys.executable, "-m", "pip", "install", "-q", "--no-deps", "--target", folder, requirement)


def _from_npm(name: str, version: str, folder: Path) -> None:
    shutil.copytree(npm(f"{name}@{version}").parent / name / "src", folder / "src")
    options = {"strict": True, "target": "esnext", "moduleResolution": "bundler"}
    config = {"compilerOptions": options | {"module": "esnext", "allowImportingTsExtensions": True}}
    (folder / "tsconfig.json").write_text(json.dumps(config))


def _from_debian(package: str, module: str, folder: Path) -> None:
    shutil.copytree(debian(package) / "usr/share/gocode/src" / module, folder, dirs_exist_ok=True)
    (folder / "go.mod").write_text(f"module {module}\n\ngo 1.21\n")
    (folder / "go.sum").unlink(missing_ok=True)


def _from_crates(name: str, version: str, folder: Path) -> None:
    run("cargo", "info", "--quiet", f"{name}@{version}", cwd=Path("/"))
    home = Path(os.environ.get("CARGO_HOME", Path.home() / ".cargo"))
    archive = next(home.glob(f"registry/cache/*/{name}-{version}.crate"))
    run("tar", "-xf", archive, "-C", folder, "--strip-components=1")
    with (folder / "Cargo.toml").open("a") as manifest:
        manifest.write("\n[workspace]\n")


PROJECTS = [
    Project("flask", "python", partial(_from_pypi, "flask==3.1.0")),
    Project("rich", "python", partial(_from_pypi, "rich==13.9.4")),
    Project("rxjs", "typescript", partial(_from_npm, "rxjs", "7.8.1")),
    Project("query-core", "typescript", partial(_from_npm, "@tanstack/query-core", "5.62.0")),
    Project(
        "bbolt", "go", partial(_from_debian, "golang-github-coreos-bbolt-dev", "go.etcd.io/bbolt")
    ),
    Project(
        "goldmark",
        "go",
        partial(_from_debian, "golang-github-yuin-goldmark-dev", "github.com/yuin/goldmark"),
    ),
    Project("regex-syntax", "rust", partial(_from_crates, "regex-syntax", "0.8.5")),
    Project("ignore", "rust", partial(_from_crates, "ignore", "0.4.23")),
]


def _start_server(language: str, root: Path) -> LanguageServer:
    env = os.environ.copy()
    if language == "python":
        return LanguageServer([npm("pyright") / "pyright-langserver", "--stdio"], root, {}, env)
    if language == "typescript":
        compiler = npm("typescript@5").parent / "typescript/lib/tsserver.js"
        options = {"tsserver": {"path": str(compiler), "useSyntaxServer": "never"}}
        program = npm("typescript-language-server@4") / "typescript-language-server"
        quiet = {"disableAutomaticTypingAcquisition": True}
        return LanguageServer([program, "--stdio"], root, options | quiet, env)
    if language == "go":
        env |= {"PATH": f"{conda('go-nocgo', '1')}:{env['PATH']}", "GOPROXY": "off"}
        return LanguageServer([conda("gopls", "0") / "gopls"], root, {}, env)
    # Debian's rust-analyzer is linked against its compiler, and that against LLVM.
    libraries = [debian(name) / "usr/lib" for name in _dependencies("rust-web-analyzer")]
    env["LD_LIBRARY_PATH"] = ":".join(f"{lib}:{lib}/x86_64-linux-gnu" for lib in libraries)
    cargo = {
        "sysrootSrc": str(conda("rust-src", "1.95").parent / "lib/rustlib/src/rust/library"),
        "buildScripts": {"enable": False},
    }
    off = {"enable": False}
    settings = {"cargo": cargo, "procMacro": off, "cachePriming": off, "checkOnSave": False}
    program = debian("rust-web-analyzer") / "usr/bin/rust-analyzer"
    server = LanguageServer([program], root, settings, env)
    server.await_quiescence()
    return server


def _dependencies(package: str) -> Iterator[str]:
    listing = subprocess.check_output(["apt-cache", "depends", package], text=True)
    for name in re.findall(r"Depends: (lib(?:std-rust|llvm|z3)\S*)", listing):
        yield name
        yield from _dependencies(name)


def _call_sites(root: Path, language: str) -> list[tuple[Path, int, str]]:
    """Each with its line's text up to the name."""
    sites = [
        (file, number, line[: call.start()])
        for file in sorted(root.rglob(f"*.{ENDINGS[language]}"))
        for number, line in enumerate(file.read_text().split("\n"), 1)
        for call in CALL.finditer(line)
        if not NOT_CODE.match(line[: call.start()])
    ]
    random.Random(0).shuffle(sites)
    return sites


def _build(project: Project, folder: Path) -> None:
    root = folder.resolve() / "project"
    root.mkdir()
    project.unpack(root)
    run("git", "init", "-q", cwd=root)
    server, answers = _start_server(project.language, root), []
    for file, line, before in _call_sites(root, project.language):
        unit = len(before.encode("utf-16-le")) // 2
        found = server.definitions(file, project.language, line, unit)
        inside = [(path, at) for path, at in found if path.is_relative_to(root)]
        if inside and (file, line) not in found:
            site = {"path": str(file.relative_to(root)), "line": line}
            places = sorted(f"{path.relative_to(root)}:{at}" for path, at in inside)
            answers.append([site | {"column": len(before.encode()) + 1}, places])
        if len(answers) == SITES:
            break
    server.close()
    (folder / "answers.json").write_text(json.dumps(answers))


def measure(project: Project) -> list[Result]:
    folder = cached(f"oracle/{project.name}", partial(_build, project))
    root, answers = folder / "project", json.loads((folder / "answers.json").read_text())
    broker: list[str | Path] = [binary("carina-broker"), "--workspace", root]
    wrong = resolved = wrongly_resolved = 0
    with scratch_state(root), Server([*broker, "mcp", "--structured"]) as server:
        Command([*broker, "index", "wait"]).output()
        for site, places in answers:
            result = server.request("tools/call", {"name": "code_def", "arguments": site})
            output = result["structuredContent"].get("output", {})
            found = output.get("definitions", [])
            first = found[0] if found else {}
            ours = f"{first.get('path')}:{first.get('line')}"
            is_resolved = first.get("precision") == "resolved"
            resolved += is_resolved
            overloads = [
                f"{it['path']}:{it['line']}"
                for it in found
                if all(it.get(key) == first.get(key) for key in ("path", "container", "kind"))
            ]
            right = overloads if project.language == "typescript" else [ours]
            if not set(right) & set(places):
                wrong += 1
                wrongly_resolved += is_resolved
                if os.environ.get("ORACLE_MISSES"):
                    print(*site.values(), places, ours, first.get("precision"), file=sys.stderr)
    label = f"{project.name}, {project.language}:"
    return [
        Result(f"{label} wrong of {len(answers)}", 100 * wrong / len(answers), "limit", 10, 1, "%"),
        Result(
            f"{label} wrong of {resolved} resolved",
            100 * wrongly_resolved / resolved,
            "limit",
            2,
            1,
            "%",
        ),
    ]


ROWS = [
    Row(f"oracle-{project.name}", ["carina-broker"], partial(measure, project))
    for project in PROJECTS
]
