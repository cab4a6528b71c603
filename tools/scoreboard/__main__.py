"""Runs PyTorch's operator database through opcast and onnxruntime, and counts the outcomes.

Captured cases are cached, so a later run is quick. The exit status is 1 if any file is
bad or anything crashed.
"""

from __future__ import annotations

import argparse
import sys
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from .cases import DTYPES, Cache, Case, choose_cases, default_cache_folder
from .judge import Score, Verdict
from .sizes import print_largest
from .worker import score_all


def _opsets(text: str) -> list[int | None]:
    return [None if word == "default" else int(word) for word in text.split(",")]


def _dtypes(text: str) -> list[str]:
    if unknown := set(text.split(",")) - set(DTYPES):
        raise argparse.ArgumentTypeError(f"{min(unknown)} is not one of {', '.join(DTYPES)}")
    return text.split(",")


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="python -m tools.scoreboard", description=__doc__)
    add = parser.add_argument
    add("--op", default=".*", metavar="REGEX", help="matches whole names, as in 'linalg.*|sum'")
    add("--dtype", type=_dtypes, default=DTYPES, help="as in float32,int64 (default: all nine)")
    add("--opset", type=_opsets, default=[None], help="as in 9,13,default")
    add("--samples", type=int, default=1, help="of each op and dtype (default: 1)")
    add("--cases", type=int, help="score only a random sample of so many")
    add("--seed", type=int, default=0, help="of that sample")
    add("--dynamic", action="store_true", help="export dynamic axes, and check a second size")
    add("--cache", type=Path, default=default_cache_folder(), help="(default: %(default)s)")
    add("--cached-only", action="store_true", help="skip cases that are not captured yet")
    add("--capture-only", action="store_true", help="fill the cache, and score nothing")
    add("--refusals", action="store_true", help="list refusals too")
    add("--largest", type=int, metavar="N", help="list the N ops whose calls took the most nodes")
    add("--all", action="store_true", help="list each case, not one for each op and outcome")
    return parser


def _usable_cases(options: argparse.Namespace, cache: Cache) -> list[Case]:
    candidates = choose_cases(
        cache.operators(),
        options.op,
        options.dtype,
        options.samples,
        dynamic=options.dynamic,
        seed=options.seed,
    )
    cases: list[Case] = []
    left_out: Counter[str] = Counter()
    for case in candidates:
        if len(cases) == options.cases:
            break
        if not cache.has(case):
            if options.cached_only:
                continue
            from .capture import capture  # imports PyTorch, which takes seconds

            capture(case, cache)
        recording = cache.load(case)
        if recording.runs:
            cases.append(case)
        else:
            left_out[recording.text] += 1
    reasons = ", ".join(f"{reason} {count}" for reason, count in left_out.most_common())
    print(f"{len(cases)} cases; left out: {reasons or 'none'}", file=sys.stderr)
    return cases


def _list_findings(scores: Sequence[Score], cache: Cache, *, each: bool) -> None:
    groups: dict[tuple[str, str], list[Score]] = {}
    for score in scores:
        subject = f"{score.case} {score.opset}" if each else score.case.op
        groups.setdefault((score.verdict.value, subject), []).append(score)
    for (verdict, _), group in sorted(groups.items()):
        first = group[0]
        opsets = ",".join(sorted({str(score.opset or "default") for score in group}))
        dtypes = ",".join(sorted({score.case.dtype for score in group}))
        print(f"{verdict} {first.case} x{len(group)} [{dtypes} at {opsets}]")
        print(f"    {cache.load(first.case).text[:160]}")
        print(f"    {' '.join(first.detail.split())[:300]}")


def _print_table(scores: Sequence[Score], opsets: Sequence[int | None]) -> None:
    print("| opset | cases | share right |", " | ".join(v.value for v in Verdict), "|")
    print("|---" * (3 + len(Verdict)) + "|")
    for opset in opsets:
        counts = Counter(score.verdict for score in scores if score.opset == opset)
        share = counts[Verdict.RIGHT] / counts.total()
        cells = " | ".join(str(counts[verdict]) for verdict in Verdict)
        print(f"| {opset or 'default'} | {counts.total()} | {share:.1%} | {cells} |")


def main() -> int:
    """Returns the exit status."""
    parser = _parser()
    options = parser.parse_args()
    cache = Cache(options.cache)
    cases = _usable_cases(options, cache)
    if not cases:
        parser.error("no case matches")
    if options.capture_only:
        return 0
    scores = list(score_all([(case, opset) for case in cases for opset in options.opset], cache))
    faults = {Verdict.BAD, Verdict.CRASHED}
    listed = set(Verdict) - {Verdict.RIGHT} if options.refusals else faults
    _list_findings([score for score in scores if score.verdict in listed], cache, each=options.all)
    if options.largest:
        print_largest(((str(score.case), score.largest_calls) for score in scores), options.largest)
    _print_table(scores, options.opset)
    return int(any(score.verdict in faults for score in scores))


if __name__ == "__main__":
    sys.exit(main())
