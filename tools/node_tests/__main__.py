"""Moves ONNX's own node tests to other opsets, and runs the results in onnxruntime.

python -m tools.node_tests [PATTERN] [--opset own 13 11] [--form FORM] [--peer]
"""

from __future__ import annotations

import argparse
import re
import sys
from collections import Counter
from functools import partial
from pathlib import Path

from .cases import load_cases
from .forms import FORMS
from .judge import Mover, by_opcast, by_version_converter, judge


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pattern", nargs="?", default="", help="of the tests' names")
    parser.add_argument("--opset", nargs="+", default=["own", "13", "11"])
    parser.add_argument("--form", choices=FORMS, default="given")
    parser.add_argument("--target", default="onnxruntime")
    parser.add_argument("--peer", action="store_true", help="use onnx.version_converter")
    parser.add_argument(
        "--expanded", action="store_true", help="take the tests that spell out a function instead"
    )
    parser.add_argument("--cache", type=Path, default=Path("build/node_tests"))
    arguments = parser.parse_args()
    cases = [
        case
        for case in load_cases(arguments.cache)
        if re.search(arguments.pattern, case.name)
        and ("_expanded" in case.name) == arguments.expanded
    ]
    cases = list(filter(None, map(FORMS[arguments.form], cases)))
    move: Mover = (
        by_version_converter if arguments.peer else partial(by_opcast, target=arguments.target)
    )
    totals = {opset: Counter[str]() for opset in arguments.opset}
    for opset, verdicts in totals.items():
        for case in cases:
            verdict, cause = judge(case, case.opset if opset == "own" else int(opset), move)
            verdicts[verdict] += 1
            if cause:
                print(opset, verdict, case.name, " ".join(cause.split())[:400], flush=True)
    for opset, verdicts in totals.items():
        print(
            f"opset {opset}: {verdicts['right']} of {len(cases)} right "
            f"({verdicts['right'] / max(len(cases), 1):.1%}), "
            f"{verdicts['refused']} refused, {verdicts['bad']} bad"
        )
    return int(any(verdicts["bad"] for verdicts in totals.values()))


if __name__ == "__main__":
    sys.exit(main())
