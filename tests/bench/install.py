"""Packaged corpora and peers, installed into .cache the first time that a row asks for them."""

import fcntl
import shutil
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path

PROJECT = Path(__file__).resolve().parents[2]
CACHE = PROJECT / ".cache"


def run(*command: str | Path, cwd: Path | None = None) -> None:
    """Runs an installation step, keeping its chatter out of the report."""
    if shutil.which(command[0]) is None:
        sys.exit(f"bench: {command[0]} is needed to install corpora and peers, and is not on PATH")
    subprocess.run(command, cwd=cwd, check=True, stdout=sys.stderr)


def cached(name: str, build: Callable[[Path], None]) -> Path:
    """The folder .cache/NAME, which `build` fills unless an earlier run finished doing so."""
    folder = CACHE / name
    folder.parent.mkdir(parents=True, exist_ok=True)
    done = folder.with_name(f".{folder.name}.done")
    with folder.with_name(f".{folder.name}.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (done.exists() and folder.exists()):
            print(f"bench: installing {name}", file=sys.stderr)
            done.unlink(missing_ok=True)
            shutil.rmtree(folder, ignore_errors=True)
            folder.mkdir()
            build(folder)
            done.touch()
    return folder


def debian(package: str) -> Path:
    """The files of a Debian package, unpacked without installing it or its dependencies."""

    def build(folder: Path) -> None:
        run("apt-get", "download", "-qq", package, cwd=folder)
        (archive,) = folder.glob("*.deb")
        run("dpkg-deb", "--extract", archive, folder)
        archive.unlink()

    return cached(f"debian/{package}", build)


def conda(package: str, version: str) -> Path:
    """The bin folder of a package from conda-forge."""

    def build(folder: Path) -> None:
        folder.rmdir()
        run(
            "micromamba", "create", "-qy", "-p", folder, "-c", "conda-forge", f"{package}={version}"
        )

    return cached(f"conda/{package}-{version}", build) / "bin"


def npm(package: str) -> Path:
    """The folder of an npm package's programs."""

    def build(folder: Path) -> None:
        run("npm", "install", "--silent", "--prefix", folder, package)

    return cached(f"npm/{package.replace('/', '+')}", build) / "node_modules" / ".bin"


def pypi(package: str) -> Path:
    """The bin folder of a virtual environment that holds a package from PyPI."""

    def build(folder: Path) -> None:
        run(sys.executable, "-m", "venv", folder)
        run(folder / "bin" / "pip", "install", "--quiet", package)

    return cached(f"pypi/{package}", build) / "bin"


def ripgrep() -> Path:
    return conda("ripgrep", "15") / "rg"


def fd() -> Path:
    return conda("fd-find", "10") / "fd"
