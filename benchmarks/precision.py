"""Compares `--precision` and `--quantize` with onnxruntime's own tools, in one run.

opcast starts from the .pt2, and the peer from opcast's finished float32 export. The pretrained
models come from the Hugging Face Hub. The large model needs 3 GB of memory and 7 GB of disk.
"""

from __future__ import annotations

import argparse
import json
import os
import re
import subprocess
import sys
import tempfile
from pathlib import Path

from measuring import Command, describe_machine, find_opcast, print_table

WORKER = [sys.executable, str(Path(__file__).with_name("precision_worker.py"))]
# The model, the mode, and whether onnxruntime's tools are run beside it.
JOBS = [
    ("bert", "float16", True),
    ("bert", "int8-dynamic", True),
    ("bert", "int8-static", False),
    ("bert", "int8-weights", False),
    ("bert", "int4-weights", False),
    ("resnet", "float16", False),
    ("resnet", "int8-weights", False),
    ("resnet", "int8-static", True),
    ("large", "int4-weights", True),
]


def cost_of(command: Command) -> list[float]:
    """CPU seconds and peak megabytes, with those of the command's own children."""
    process = subprocess.Popen(command, stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    process.returncode = os.waitstatus_to_exitcode(status)
    if process.returncode != 0:
        sys.exit(f"{command} failed")
    return [usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024]


def rows_for(name: str, jobs: list[tuple[str, bool]], folder: Path) -> list[list[str | float]]:
    opcast, archive, plain = find_opcast(), folder / "model.pt2", folder / "float32.onnx"
    if not archive.exists():
        subprocess.run([*WORKER, "prepare", name, folder], check=True)
    costs = {plain: cost_of([opcast, "convert", archive, "-o", plain])}
    for mode, has_peer in jobs:
        options: list[str | Path] = ["--precision" if mode == "float16" else "--quantize", mode]
        if mode == "int8-static":
            options += ["--calibration", folder / "calibration.npz"]
        ours, theirs = folder / f"{mode}.onnx", folder / f"{mode}, the peer.onnx"
        for earlier in folder.glob(f"{mode}*"):
            earlier.unlink()
        costs[ours] = cost_of([opcast, "convert", archive, "-o", ours, *options])
        if has_peer:
            costs[theirs] = cost_of([*WORKER, "peer", mode, plain, theirs])
    judged = json.loads(subprocess.check_output([*WORKER, "judge", folder, *costs]))
    return [
        [
            f"{name}, {path.stem}",
            *cost,
            sum(part.stat().st_size for part in folder.glob(f"{path.name}*")) / 1e6,
            *figures,
        ]
        for (path, cost), figures in zip(costs.items(), judged, strict=True)
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pattern", nargs="?", default="", help='on names such as "bert float16"')
    parser.add_argument("--folder", type=Path, help="keeps the models for another run")
    parser.add_argument("--no-peers", action="store_true")
    arguments = parser.parse_args()
    chosen = [job for job in JOBS if re.search(arguments.pattern, f"{job[0]} {job[1]}")]
    rows = []
    for name in dict.fromkeys(name for name, _, _ in chosen):
        with tempfile.TemporaryDirectory() as scratch:
            folder = (arguments.folder or Path(scratch)) / name
            folder.mkdir(parents=True, exist_ok=True)
            jobs = [
                (mode, peer and not arguments.no_peers) for n, mode, peer in chosen if n == name
            ]
            rows += rows_for(name, jobs, folder)
    header = ["file", "CPU s", "peak MB", "size, MB", "inference, ms", "error, %"]
    print_table(f"Lower precision on {describe_machine()}", header, rows)


if __name__ == "__main__":
    main()
