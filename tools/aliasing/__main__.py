"""python -m tools.aliasing [--count N]: fails on a wrong export, or if under 95% are right."""

import argparse
import collections
import sys
import warnings

from .judge import judge
from .programs import generate

LEAST_RIGHT = 0.95


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--count", type=int, default=10_000)
    parser.add_argument("--first", type=int, default=0, help="the first seed")
    parser.add_argument("--only", choices=["eager", "scripted"])
    parser.add_argument("--show-refused", action="store_true")
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")

    tally: dict[str, collections.Counter[str]] = collections.defaultdict(collections.Counter)
    for seed in range(arguments.first, arguments.first + arguments.count):
        kind = "scripted" if seed & 1 else "eager"
        if arguments.only not in (None, kind):
            continue
        program = generate(seed)
        verdict, reason = judge(program)
        tally[f"{kind}, {'dynamic' if program.axes else 'static'}"][verdict] += 1
        if verdict == "wrong" or (verdict == "refused" and arguments.show_refused):
            print(f"seed {seed}, {kind} at {program.shapes}: {verdict}")
            print(f"{program.source}{reason[:500]}\n", flush=True)
    tally["all"] = total = sum(tally.values(), collections.Counter[str]())
    for kind, counts in sorted(tally.items()):
        print(f"{kind:18}", *(f"{counts[word]:6} {word}" for word in ("right", "refused", "wrong")))
    return int(total["wrong"] > 0 or total["right"] < LEAST_RIGHT * total.total())


if __name__ == "__main__":
    sys.exit(main())
