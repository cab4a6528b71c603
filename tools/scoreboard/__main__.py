"""Runs PyTorch's operator database through opcast and onnxruntime, and counts the outcomes.

The exit status is 1 if any file is bad or anything crashed.
"""

from __future__ import annotations

import argparse
import contextlib
import functools
import sys
from collections import Counter
from collections.abc import Callable, Sequence
from pathlib import Path

from .cases import DTYPES, Cache, Case, choose_cases, default_cache_folder
from .isolation import Crash, isolated
from .judge import Score, Verdict, score
from .sizes import print_largest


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
    add("--archives", action="store_true", help="convert each case from a .pt2, which is cached")
    add("--cache", type=Path, default=default_cache_folder(), help="(default: %(default)s)")
    add("--refusals", action="store_true", help="list refusals and fallbacks too")
    add("--largest", type=int, metavar="N", help="list the N ops whose calls took the most nodes")
    add("--all", action="store_true", help="list each case, not one for each op and outcome")
    return parser


def _score_archive(cache: Cache, case: Case, opsets: Sequence[int | None]) -> list[Score] | str:
    if not cache.has(case):
        from .capture import capture  # imports PyTorch, which takes seconds

        capture(case, cache)
    recording = cache.load(case)
    return [score(case, opset, cache) for opset in opsets] if recording.runs else recording.text


def _scorer(options: argparse.Namespace, cache: Cache) -> Callable[[Case], list[Score] | str]:
    """A function that gives a case's scores, or the reason to leave it out."""
    if options.archives:
        return functools.partial(_score_archive, cache, opsets=options.opset)
    from .live import score_live  # imports PyTorch, which takes seconds

    return functools.partial(score_live, opsets=options.opset)


def _score_all(options: argparse.Namespace) -> list[Score]:
    cache = Cache(options.cache)
    candidates = choose_cases(
        cache.operators(),
        options.op,
        options.dtype,
        options.samples,
        dynamic=options.dynamic,
        seed=options.seed,
    )
    scores: list[Score] = []
    left_out: Counter[str] = Counter()
    with contextlib.closing(isolated(_scorer(options, cache), candidates)) as outcomes:
        for case, outcome in outcomes:
            if isinstance(outcome, str):
                left_out[outcome] += 1
            elif isinstance(outcome, Crash):
                scores += [Score(case, n, Verdict.CRASHED, outcome.reason) for n in options.opset]
            else:
                scores += outcome
            if options.cases and len(scores) == options.cases * len(options.opset):
                break
    reasons = ", ".join(f"{reason} {count}" for reason, count in left_out.most_common())
    print(f"left out: {reasons or 'none'}", file=sys.stderr)
    return scores


def _list_findings(findings: Sequence[tuple[str, str, Score]], *, each: bool) -> None:
    """A finding is its kind, its details and its score."""
    groups: dict[tuple[str, str], list[Score]] = {}
    details: dict[tuple[str, str], str] = {}
    for kind, detail, one in findings:
        key = kind, f"{one.case} {one.opset}" if each else one.case.op
        groups.setdefault(key, []).append(one)
        details.setdefault(key, detail)
    for key, group in sorted(groups.items()):
        opsets = ",".join(sorted({str(one.opset or "default") for one in group}))
        dtypes = ",".join(sorted({one.case.dtype for one in group}))
        print(f"{key[0]} {group[0].case} x{len(group)} [{dtypes} at {opsets}]")
        print(f"    {group[0].arguments[:160]}")
        print(f"    {' '.join(details[key].split())[:300]}")


def _print_table(scores: Sequence[Score], opsets: Sequence[int | None]) -> None:
    print("| opset | cases | share right |", " | ".join(v.value for v in Verdict), "| fell back |")
    print("|---" * (4 + len(Verdict)) + "|")
    for opset in opsets:
        own = [each for each in scores if each.opset == opset]
        counts = Counter(each.verdict for each in own)
        share = counts[Verdict.RIGHT] / len(own)
        cells = " | ".join(str(counts[verdict]) for verdict in Verdict)
        fell_back = sum(bool(each.fallback) for each in own)
        print(f"| {opset or 'default'} | {len(own)} | {share:.1%} | {cells} | {fell_back} |")


def main() -> int:
    """Returns the exit status."""
    parser = _parser()
    options = parser.parse_args()
    scores = _score_all(options)
    if not scores:
        parser.error("no case matches")
    faults = {Verdict.BAD, Verdict.CRASHED}
    listed = set(Verdict) - {Verdict.RIGHT} if options.refusals else faults
    findings = [(one.verdict.value, one.detail, one) for one in scores if one.verdict in listed]
    if options.refusals:
        findings += [("fell back", one.fallback, one) for one in scores if one.fallback]
    _list_findings(findings, each=options.all)
    if options.largest:
        print_largest(((str(one.case), one.largest_calls) for one in scores), options.largest)
    _print_table(scores, options.opset)
    return int(any(one.verdict in faults for one in scores))


if __name__ == "__main__":
    sys.exit(main())
