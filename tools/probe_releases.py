"""Writes data/kernels/onnxruntime-releases.txt: what each older onnxruntime lacks or gets wrong.

Each release is installed into a folder of its own. Four are probed in full. Those between
are probed where their neighbours differ, and where their kernel registry differs from the next's.
"""

import argparse
import subprocess
import sys
from pathlib import Path

from onnx_schemas import ROOT
from probe_runtime import add_from_registry, onnxruntime_kernels, registered_kernels

from opcast._probe.findings import kernel_lines
from opcast._probe.judge import Judge
from opcast._probe.survey import Survey
from opcast._probe.versions import Kernel
from opcast._run.runner import Runner, builtin_command

RELEASES = (
    "1.16.3 1.17.3 1.18.1 1.19.2 1.20.1 1.21.1 1.22.1 1.23.2 1.24.4 1.25.1 1.26.0 1.27.0 1.28.0 "
    "1.29.0 1.30.0 1.31.1 1.32.0"
)
PROBED_IN_FULL = ("1.16.3", "1.22.1", "1.27.0", "1.32.0")
FIRST_FOR_NUMPY_2 = "1.19"

Cell = tuple[str, int, str]  # an operator, the first opset of its version, and a dtype
Table = dict[Cell, list[str]]  # the defects of each kernel that works


def cell_of(kernel: Kernel) -> Cell:
    return kernel.op, kernel.first, kernel.dtype


def installed(release: str, root: Path) -> list[str]:
    """A command prefix under which Python imports that release."""
    folder = root / release
    if not folder.exists():
        packages = [f"onnxruntime=={release}", *["numpy==1.26.4"] * (release < FIRST_FOR_NUMPY_2)]
        pip = [sys.executable, "-m", "pip", "install", "--quiet", "--no-deps", "--target"]
        subprocess.run([*pip, str(folder), *packages], check=True)
    return ["env", f"PYTHONPATH={folder.resolve()}"]


class Release:
    def __init__(self, number: str, root: Path) -> None:
        self.number, self._root = number, root
        self._prefix = installed(number, root)
        self.registered = registered_kernels("CPUExecutionProvider", self._prefix)
        self.table: Table = {}
        self.highest_opset = 0

    def probe(self, cells: set[Cell] | None, otherwise: Table) -> None:
        """Only `cells`, or all for None. The others are taken to be as in `otherwise`."""
        print(f"onnxruntime {self.number}", file=sys.stderr)
        with Runner([*self._prefix, *builtin_command("onnxruntime")], patience=60) as runner:
            survey = Survey(Judge(runner, self._root / f"{self.number}.progress", self.number))
            survey.find_opsets()
            kernels = onnxruntime_kernels(survey, self.registered)
            survey.find_kernels([k for k in kernels if cells is None or cell_of(k) in cells])
        add_from_registry(survey.findings, self.registered, [])
        self.highest_opset = survey.findings.highest_opset
        self.table = {c: bad for c, bad in otherwise.items() if cells is None or c not in cells}
        self.table |= {cell_of(kernel): bad for kernel, bad in survey.findings.kernels.items()}


def differing(a: Table, b: Table) -> set[Cell]:
    return {cell for cell in a.keys() | b.keys() if a.get(cell) != b.get(cell)}


def difference_lines(
    release: Release, later: Release, standing: dict[Kernel, list[str]]
) -> list[str]:
    """Takes what `release` lacks out of `standing`, which is what all later ones have."""
    columns = {}
    for kernel, known in list(standing.items()):
        defects = release.table.get(cell_of(kernel))
        if kernel.first > release.highest_opset:
            continue
        if defects is None:
            columns[kernel] = ["lacks"]
            del standing[kernel]
        elif more := [defect for defect in defects if defect not in known]:
            columns[kernel] = more
            known += more
    lines = [f"opsets 7 {release.highest_opset}"] * (release.highest_opset < later.highest_opset)
    lines += kernel_lines(columns)
    return [f"before {later.number.rpartition('.')[0]}", *lines] if lines else []


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--folder", type=Path, default=ROOT / "build/onnxruntime")
    root = parser.parse_args().folder
    releases = [Release(number, root) for number in reversed(RELEASES.split())]
    for release in releases:
        if release.number in PROBED_IN_FULL:
            release.probe(None, {})

    newest = releases[0]
    ends = {(k.op, k.first): k.last for k in newest.registered}
    survey = Survey(Judge(Runner([])))
    survey.findings.lowest_opset, survey.findings.highest_opset = 7, newest.highest_opset
    ends |= {(k.op, k.first): k.last for k in survey.candidates(lambda kernel: True)}
    standing = {Kernel(op, n, ends[op, n], t): [*bad] for (op, n, t), bad in newest.table.items()}
    lines = [f"# Measured on onnxruntime {RELEASES} by tools/probe_releases.py; do not edit."]
    for index, (later, release) in enumerate(zip(releases, releases[1:], strict=False)):
        if not release.table:
            earlier = next(each for each in releases[index + 1 :] if each.table)
            changed = set(map(cell_of, set(release.registered) ^ set(later.registered)))
            release.probe(differing(later.table, earlier.table) | changed, later.table)
        lines += difference_lines(release, later, standing)
    (ROOT / "data/kernels/onnxruntime-releases.txt").write_text("\n".join(lines) + "\n")


if __name__ == "__main__":
    main()
