"""What a row is, and how its two sides are timed."""

import os
import statistics
import subprocess
import tempfile
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from .install import PROJECT, debian


@dataclass(frozen=True)
class Result:
    """Our figure against the peer's, or against a limit. Less is better in every unit."""

    label: str
    ours: float
    peer_name: str
    peer: float
    #: The least that peer / ours may be. None reports the ratio without judging it.
    target: float | None
    unit: str = "ms"

    @property
    def ratio(self) -> float:
        return self.peer / self.ours if self.ours else float("inf")

    @property
    def missed(self) -> bool:
        return self.target is not None and self.ratio < self.target


@dataclass(frozen=True)
class Row:
    name: str
    #: The crates whose binaries it runs.
    packages: Sequence[str]
    measure: Callable[[], Sequence[Result]]


class MismatchError(Exception):
    """The two sides did not do the same work."""


def require_equal(what: str, ours: object, theirs: object) -> None:
    if ours != theirs:
        raise MismatchError(f"{what} differ: ours {ours!r:.200}, the peer's {theirs!r:.200}")


def binary(name: str) -> Path:
    """One of our programs, from the build that is being measured."""
    target = Path(os.environ.get("CARGO_TARGET_DIR", PROJECT / "target"))
    return target / profile() / name


def profile() -> str:
    return os.environ.get("BENCH_PROFILE", "release")


@dataclass(frozen=True)
class Command:
    """A program whose output is piped. Calling it times one run, in seconds."""

    argv: Sequence[str | Path]
    cwd: Path | None = None
    stdin: Path = Path(os.devnull)
    exit_codes: Sequence[int] = (0,)

    def __call__(self) -> float:
        buffer = bytearray(1 << 20)
        start = time.perf_counter()
        with self._spawn() as process:
            assert process.stdout is not None
            while os.readv(process.stdout.fileno(), [buffer]):
                pass
        elapsed = time.perf_counter() - start
        self._check(process.returncode)
        return elapsed

    def output(self) -> bytes:
        with self._spawn() as process:
            output, _ = process.communicate()
        self._check(process.returncode)
        return output

    def _spawn(self) -> subprocess.Popen[bytes]:
        with self.stdin.open("rb") as stdin:
            return subprocess.Popen(self.argv, cwd=self.cwd, stdin=stdin, stdout=subprocess.PIPE)

    def _check(self, code: int) -> None:
        if code not in self.exit_codes:
            raise MismatchError(f"{' '.join(map(str, self.argv))} exited with {code}")


def race(*sides: Callable[[], float], seconds: float = 3.0, rounds: int = 5) -> list[float]:
    """The median milliseconds of each side, which does its work once and returns its seconds.

    After a warm-up the sides take turns, for at least `rounds` rounds and `seconds` seconds, so a
    change in the machine's load falls on all alike.
    """
    for side in sides:
        side()
    samples: list[list[float]] = []
    deadline = time.monotonic() + seconds
    while len(samples) < rounds or time.monotonic() < deadline:
        samples.append([side() for side in sides])
    return [1000 * statistics.median(times) for times in zip(*samples, strict=True)]


def peak_memory(command: Command) -> float:
    """The most megabytes that one run held at once."""
    # A child of Python starts as a copy of it, and its peak would count that. GNU time is small.
    gnu_time = debian("time") / "usr/bin/time"
    with tempfile.NamedTemporaryFile("r") as report:
        argv = [gnu_time, "--quiet", "--format=%M", f"--output={report.name}", *command.argv]
        replace(command, argv=argv)()
        return int(report.read()) * 1024 / 1e6
