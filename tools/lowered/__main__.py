"""Exports models in a lower precision, and prints the error of each against eager PyTorch.

float16 results are rounded after every node. A tensorrt file must also build, and a qnn file runs
in Qualcomm's emulator. The exit status is 1 if any file is bad.
"""

from __future__ import annotations

import argparse
import contextlib
import random
import re
import statistics
import sys
from collections import Counter, defaultdict

from opcast._run.runner import Runner, builtin_command

from .judge import MOST_ERROR, VERDICTS, Outcome, judge
from .models import SUITES

_WITH_TOOLCHAIN = ("tensorrt", "qnn")


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="python -m tools.lowered", description=__doc__)
    add = parser.add_argument
    add("suite", choices=SUITES)
    add("--modes", nargs="+", default=["float16"], choices=MOST_ERROR)
    add("--targets", nargs="+", default=["onnxruntime-cuda"], metavar="TARGET")
    add("--only", default=".*", metavar="REGEX", help="matches whole names of models")
    add("--cases", type=int, default=1000, help="a seeded sample of at most so many (1000)")
    add("--verbose", action="store_true", help="list the close ones too")
    return parser


def _print_table(outcomes: dict[tuple[str, str], list[Outcome]]) -> None:
    print(f"| mode | target | {' | '.join(VERDICTS)} | median error |")
    print("|---" * (3 + len(VERDICTS)) + "|")
    for (mode, target), each in outcomes.items():
        count = Counter(outcome.verdict for outcome in each)
        errors = [outcome.error for outcome in each if outcome.error is not None]
        cells = " | ".join(str(count[verdict]) for verdict in VERDICTS)
        print(f"| {mode} | {target} | {cells} | {statistics.median(errors or [0]):.2%} |")


def main() -> int:
    options = _parser().parse_args()
    builders = SUITES[options.suite]()
    names = [name for name in builders if re.fullmatch(options.only, name)]
    random.Random(0).shuffle(names)
    outcomes: dict[tuple[str, str], list[Outcome]] = defaultdict(list)
    with contextlib.ExitStack() as stack:
        runners = {
            target: stack.enter_context(Runner(builtin_command(target), target))
            for target in options.targets
            if target in _WITH_TOOLCHAIN
        }
        for name in names[: options.cases]:
            model = builders[name]()
            for mode in options.modes:
                for target in options.targets:
                    outcome = judge(model, mode, target, runners.get(target))
                    outcomes[mode, target].append(outcome)
                    if options.verbose or outcome.verdict != "close":
                        print(f"{name} {mode} {target}: {outcome}", flush=True)
    _print_table(outcomes)
    verdicts = {outcome.verdict for each in outcomes.values() for outcome in each}
    return int(not verdicts or "bad" in verdicts)


if __name__ == "__main__":
    sys.exit(main())
