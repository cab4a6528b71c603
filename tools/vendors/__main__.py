"""Exports a suite of models for a target, and runs each file in that target's real toolchain.

The exit status is 1 if any file is bad.
"""

from __future__ import annotations

import argparse
import contextlib
import shlex
import sys
from collections import Counter
from collections.abc import Iterator, Mapping
from pathlib import Path

from opcast._run.runner import Runner, builtin_command

from . import subjects
from .judge import VERDICTS, Judge


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="python -m tools.vendors", description=__doc__)
    add = parser.add_argument
    add("suite", choices=("scoreboard", "sweep", "reference"))
    add("targets", nargs="+", metavar="TARGET", help="a name, or a profile with --runner")
    add("--runner", metavar="COMMAND", help="in place of each target's built-in one")
    add("--packages", type=Path, metavar="FOLDER", help="holds another release of the toolchain")
    add("--only", default=".*", metavar="REGEX", help="matches whole names of ops or models")
    add("--cases", type=int, default=1000, help="a seeded sample of at most so many (1000)")
    add("--dtype", default="float32", help="of the scoreboard's cases, as in float32,int64")
    add("--static", action="store_true", help="export no dynamic axes, as for qnn")
    add("--small", action="store_true", help="use the reference models' small configurations")
    add("--known", type=Path, metavar="FOLDER", help="remembers right files, to skip them later")
    add("--refusals", action="store_true", help="list refusals too")
    return parser


def _subjects(options: argparse.Namespace) -> Iterator[subjects.Subject]:
    if options.suite == "scoreboard":
        return subjects.scoreboard_cases(options.only, options.cases, options.dtype.split(","))
    if options.suite == "sweep":
        return subjects.sweep_models(options.only, options.cases)
    return subjects.reference_models(options.only, small=options.small)


def _print_table(counts: Mapping[str, Counter[str]]) -> None:
    print(f"| target | cases | share right | {' | '.join(VERDICTS)} |")
    print("|---" * (3 + len(VERDICTS)) + "|")
    for target, count in counts.items():
        share = count["right"] / max(count.total(), 1)
        cells = " | ".join(str(count[verdict]) for verdict in VERDICTS)
        print(f"| {target} | {count.total()} | {share:.1%} | {cells} |")


def main() -> int:
    options = _parser().parse_args()
    counts = {target: Counter[str]() for target in options.targets}
    with contextlib.ExitStack() as stack:
        judges = {}
        for target in options.targets:
            name = target.partition("@")[0]
            command = shlex.split(options.runner) if options.runner else builtin_command(name)
            if options.packages:
                command = ["env", f"PYTHONPATH={options.packages.resolve()}", *command]
            judges[target] = Judge(
                target,
                stack.enter_context(Runner(command, name, patience=300)),
                static=options.static or name == "qnn",
                in_float16=name == "qnn",
                known=options.known and options.known / f"{Path(target).name}.txt",
            )
        for subject in _subjects(options):
            for target, judge in judges.items():
                verdict, details = judge.verdict(subject)
                counts[target][verdict] += 1
                if verdict != "right" and (verdict != "refused" or options.refusals):
                    details = " ".join(details.split())[:400]
                    print(f"{target} {verdict} {subject.name}: {details}", flush=True)
    _print_table(counts)
    return int(any(count["bad"] or not count for count in counts.values()))


if __name__ == "__main__":
    sys.exit(main())
