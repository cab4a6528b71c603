"""Prints a line for each architecture that is not right, then a table by task."""

import argparse
import re
import sys
from collections import Counter, defaultdict
from functools import partial
from pathlib import Path

import onnx

from tools.scoreboard.sizes import largest_calls, print_largest
from tools.sweep import recommenders, transformer_models, vision_models
from tools.sweep.capture import capture
from tools.sweep.judge import judge

_VERDICTS = ("right", "refused", "wrong", "not captured")


def _print_table(counts: dict[str, Counter[str]]) -> None:
    print(f"| task | {' | '.join(_VERDICTS)} |\n|{'---|' * (len(_VERDICTS) + 1)}")
    total = sum(counts.values(), Counter[str]())
    for task, count in [*sorted(counts.items()), ("all", total)]:
        print(f"| {task} | {' | '.join(str(count[verdict]) for verdict in _VERDICTS)} |")


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m tools.sweep", description=__doc__)
    parser.add_argument("pattern", nargs="?", default="", help="a regular expression on names")
    parser.add_argument("--opset", type=int)
    parser.add_argument("--cache", type=Path, default=Path("build/sweep"), help="holds captures")
    parser.add_argument("--cached-only", action="store_true", help="capture nothing new")
    parser.add_argument("--verbose", action="store_true", help="list the right ones too")
    parser.add_argument("--largest", type=int, metavar="N", help="list the ops of the most nodes")
    arguments = parser.parse_args()

    sizes: dict[str, dict[str, int]] = {}

    def measure(name: str, model: Path) -> None:
        sizes[name] = largest_calls(onnx.load(model, load_external_data=False))

    counts: dict[str, Counter[str]] = defaultdict(Counter)
    for source in (vision_models, transformer_models, recommenders):
        for architecture in source.architectures():
            if not re.search(arguments.pattern, architecture.name):
                continue
            folder = arguments.cache / architecture.name
            if not (folder / "capture.json").exists():
                if arguments.cached_only:
                    continue
                capture(architecture, folder)
            verdict, details = judge(folder, arguments.opset, partial(measure, architecture.name))
            counts[architecture.task][verdict] += 1
            if arguments.verbose or verdict != "right":
                print(f"{architecture.name}: {verdict}: {details}", flush=True)
    if arguments.largest:
        print_largest(sizes.items(), arguments.largest)
    _print_table(counts)
    return int(not counts or any(count["wrong"] for count in counts.values()))


if __name__ == "__main__":
    sys.exit(main())
