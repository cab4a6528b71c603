"""Times whole processes, and prints Markdown. Imports nothing large: a child's peak memory starts
from that of its parent."""

from __future__ import annotations

import os
import platform
import shutil
import subprocess
import sys
import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

Command = Sequence[str | Path]

os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # for scripts, which do not import the package


@dataclass(frozen=True, order=True)
class Cost:
    seconds: float
    megabytes: float


def measure(command: Command, log: Path) -> Cost | None:
    """Wall time and peak resident size, or None if the command fails. Its output goes to `log`."""
    with log.open("w") as output:
        start = time.perf_counter()
        process = subprocess.Popen(command, stdout=output, stderr=output)
        _, status, usage = os.wait4(process.pid, 0)
        seconds = time.perf_counter() - start
    process.returncode = os.waitstatus_to_exitcode(status)
    if process.returncode != 0:
        print(f"{log.stem} failed: {log.read_text().strip()[-300:]}", file=sys.stderr)
        return None
    return Cost(seconds, usage.ru_maxrss / (1 << 20 if sys.platform == "darwin" else 1 << 10))


def best_of_three(command: Command, output: Path) -> Cost | None:
    """For a command that is quick enough to be at the mercy of the disk's cache."""
    costs = []
    for _ in range(3):
        for earlier in output.parent.glob(f"{output.name}*"):
            earlier.unlink()
        cost = measure(command, output.with_suffix(".log"))
        if cost is None:
            return None
        costs.append(cost)
    return min(costs)


def copy_cost(archive: Path) -> Cost | None:
    """Without cloning, which moves no bytes."""
    copy = archive.with_name("copy.bin")
    flags = ["--reflink=never"] if sys.platform == "linux" else []
    cost = best_of_three(["cp", *flags, archive, copy], copy)
    copy.unlink(missing_ok=True)
    return cost


def find_opcast() -> str:
    path = os.pathsep.join([os.environ["PATH"], str(Path(sys.executable).parent)])
    return shutil.which("opcast", path=path) or sys.exit("the opcast command is not on PATH")


def describe_machine() -> str:
    facts = Path("/proc/cpuinfo")
    lines = facts.read_text().splitlines() if facts.exists() else []
    names = [line.partition(":")[2].strip() for line in lines if line.startswith("model name")]
    cores = len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count()
    return f"{names[0] if names else platform.machine()}, {cores} cores"


def _cell(value: str | float | None) -> str:
    if value is None:
        return "failed"
    if isinstance(value, str):
        return value
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def print_table(
    title: str, header: Sequence[str], rows: Sequence[Sequence[str | float | None]]
) -> None:
    print(f"\n### {title}\n")
    for row in (header, ["---", *["---:"] * (len(header) - 1)], *rows):
        print(f"| {' | '.join(map(_cell, row))} |", flush=True)
