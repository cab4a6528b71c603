"""Measures how `opcast convert` grows with the branches, loops and views of TorchScript code.

Each kind of program is measured at several sizes. Ten times the work may take ten times as long.
It also measures what `opcast inspect`, which tries every target, costs in conversions.
"""

from __future__ import annotations

import argparse
import resource
import subprocess
import sys
import tempfile
import zipfile
from collections.abc import Callable
from pathlib import Path

from measuring import describe_machine, find_opcast, print_table

# The archive of a module with no weights, whose code is replaced. torch.jit.script itself takes
# minutes over the longer programs.
SAMPLE = Path(__file__).parents[1] / "tests/archives/torch-2.14/loop.scripted.pt"
HEAD = "class Loop(Module):\n  def forward(self: __torch__.Loop, x: Tensor) -> Tensor:\n"
MOST_SECONDS = 2
LAYERS = 3000
LOOP = "for i{} in range(torch.size(x, 0)):"


def branches(count: int, body: str = "x = torch.mul(x, 0.5)") -> list[str]:
    tests = [f"if bool(torch.gt(torch.sum(x), {i})):" for i in range(count)]
    return [line for test in tests for line in (test, f"  {body}")]


def loops(count: int) -> list[str]:
    return [line for i in range(count) for line in (LOOP.format(i), "  x = torch.mul(x, 0.5)")]


def nested_loops(depth: int) -> list[str]:
    heads = ["  " * i + LOOP.format(i) for i in range(depth)]
    return [*heads, "  " * depth + "x = torch.add(torch.mul(x, 0.5), 1)"]


def views(count: int) -> list[str]:
    """A write at the end of the chain has to go back through all of it."""
    steps = ["torch.t(y)", "torch.unsqueeze(y, 0)", "torch.select(y, 0, 0)", "torch.t(y)"]
    chain = [f"y = {steps[i % len(steps)]}" for i in range(count)]
    return ["x = torch.mul(x, 2)", "y = x", *chain, "_0 = torch.add_(y, 1)"]


def layers(count: int) -> list[str]:
    return ["x = torch.add(torch.softmax(torch.gelu(x), 1), x)"] * count


PROGRAMS: dict[str, tuple[Callable[[int], list[str]], list[int]]] = {
    "`if`s in a row": (branches, [100, 200, 400, 4000]),
    "`if`s that write in place": (lambda n: branches(n, "_0 = torch.mul_(x, 0.5)"), [400, 4000]),
    "loops in a row": (loops, [200, 2000]),
    "nested loops": (nested_loops, [8, 80]),
    "chained views, then a write": (views, [3000, 30_000]),
    "chained slices": (lambda n: ["x = torch.slice(x, 0, 1)"] * n, [3000, 30_000]),
}


def save_program(lines: list[str], path: Path) -> None:
    code = HEAD + "".join(f"    {line}\n" for line in [*lines, "return x"])
    with zipfile.ZipFile(SAMPLE) as sample, zipfile.ZipFile(path, "w") as archive:
        for name in sample.namelist():
            if not name.endswith(".debug_pkl"):
                archive.writestr(name, code if name.endswith("__torch__.py") else sample.read(name))


def children_seconds() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def cpu_seconds(verb: str, path: Path) -> float:
    before = children_seconds()
    command: list[str | Path] = [find_opcast(), verb, path, "--input=x:float32[batch,8]"]
    subprocess.run(command, stdout=subprocess.DEVNULL, check=True)
    return children_seconds() - before


def main() -> int:
    argparse.ArgumentParser(description=__doc__).parse_args()
    print(f"{describe_machine()}.")
    seconds = {}
    with tempfile.TemporaryDirectory() as scratch:
        path = Path(scratch, "program.pt")
        for name, (write, counts) in PROGRAMS.items():
            for count in counts:
                save_program(write(count), path)
                seconds[f"{count:,} {name}"] = cpu_seconds("convert", path)
        save_program(layers(LAYERS), path)
        ratio = cpu_seconds("inspect", path) / cpu_seconds("convert", path)
    print_table("Scripted programs", ["program", "CPU time (s)"], list(seconds.items()))
    print(f"\n`inspect` of {LAYERS:,} layers takes as long as {ratio:.1f} conversions.")
    return int(max(seconds.values()) > MOST_SECONDS)


if __name__ == "__main__":
    sys.exit(main())
