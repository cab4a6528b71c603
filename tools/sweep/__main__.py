"""Prints a line for each architecture that is not plainly right, then a table by task."""

import argparse
import re
import sys
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path

from tools.scoreboard.isolation import Crash, isolated
from tools.scoreboard.sizes import print_largest
from tools.sweep import recommenders, transformer_models, vision_models
from tools.sweep.judge import VERDICTS, Outcome, judge_archive, judge_live


def _print_table(counts: dict[str, Counter[str]], columns: Sequence[str]) -> None:
    print(f"| task | {' | '.join(columns)} |\n|{'---|' * (len(columns) + 1)}")
    total = sum(counts.values(), Counter[str]())
    for task, count in [*sorted(counts.items()), ("all", total)]:
        print(f"| {task} | {' | '.join(str(count[column]) for column in columns)} |")


def _remarks(outcome: Outcome) -> list[str]:
    fallback = outcome.fallback and f"fell back: {outcome.fallback}"
    fixed = outcome.fixed_axis and f"with a fixed axis: {outcome.fixed_axis}"
    return [text for text in (outcome.details, fixed, fallback, *outcome.notes) if text]


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m tools.sweep", description=__doc__)
    parser.add_argument("pattern", nargs="?", default="", help="a regular expression on names")
    parser.add_argument("--opset", type=int)
    parser.add_argument("--archives", action="store_true", help="convert each model from a .pt2")
    parser.add_argument("--cache", type=Path, default=Path("build/sweep"), help="holds archives")
    parser.add_argument("--verbose", action="store_true", help="list the right ones too")
    parser.add_argument("--largest", type=int, metavar="N", help="list the ops of the most nodes")
    arguments = parser.parse_args()

    chosen = [
        architecture
        for source in (vision_models, transformer_models, recommenders)
        for architecture in source.architectures()
        if re.search(arguments.pattern, architecture.name)
    ]
    if not chosen:
        parser.error("no architecture matches")
    judge = partial(judge_live, opset=arguments.opset)
    if arguments.archives:
        judge = partial(judge_archive, opset=arguments.opset, cache=arguments.cache)

    counts: dict[str, Counter[str]] = defaultdict(Counter)
    sizes: dict[str, Mapping[str, int]] = {}
    for architecture, result in isolated(judge, chosen):
        outcome = Outcome("crashed", result.reason) if isinstance(result, Crash) else result
        count = counts[architecture.task]
        count[outcome.verdict] += 1
        count["fell back"] += bool(outcome.fallback)
        count["with a fixed axis"] += bool(outcome.fixed_axis)
        count["with a note"] += bool(outcome.notes)
        sizes[architecture.name] = outcome.largest_calls
        if arguments.verbose or _remarks(outcome):
            line = "\n    ".join([f"{architecture.name}: {outcome.verdict}", *_remarks(outcome)])
            print(line, flush=True)
    if arguments.largest:
        print_largest(sizes.items(), arguments.largest)
    columns = VERDICTS if arguments.archives else (*VERDICTS[:-1], "with a fixed axis", "fell back")
    _print_table(counts, (*columns, "with a note"))
    return int(any(count["bad"] or count["crashed"] for count in counts.values()))


if __name__ == "__main__":
    sys.exit(main())
