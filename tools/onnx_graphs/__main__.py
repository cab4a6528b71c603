"""Moves random ONNX graphs to random opsets, and compares each with itself in onnxruntime.

python -m tools.onnx_graphs [--first SEED] [--count N] [--keep FOLDER]
"""

from __future__ import annotations

import argparse
import sys
from collections import Counter
from pathlib import Path

from .judge import judge


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--first", type=int, default=0)
    parser.add_argument("--count", type=int, default=1000)
    parser.add_argument("--target", default="onnxruntime")
    parser.add_argument("--keep", type=Path, help="a folder for the files of the last graph")
    arguments = parser.parse_args()
    verdicts = Counter[str]()
    for seed in range(arguments.first, arguments.first + arguments.count):
        verdict, cause = judge(seed, arguments.target, arguments.keep)
        verdicts[verdict] += 1
        if cause:
            print(seed, verdict, " ".join(cause.split())[:400], flush=True)
    print(f"{verdicts['right']} right, {verdicts['refused']} refused, {verdicts['bad']} bad")
    return int(verdicts["bad"] > 0)


if __name__ == "__main__":
    sys.exit(main())
