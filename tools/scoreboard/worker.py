"""Scores cases in another process, so that a crash or a hang costs one case and not the run."""

from __future__ import annotations

import multiprocessing
import os
from collections import deque
from collections.abc import Iterator, Sequence
from multiprocessing.connection import Connection

from .cases import Cache, Case
from .judge import Score, Verdict, score

_PATIENCE_SECONDS = 120

Job = tuple[Case, int | None]


def _work(jobs: Sequence[Job], cache: Cache, results: Connection) -> None:
    os.environ["OPCAST_VERIFY_IR"] = "1"
    for case, opset in jobs:
        results.send(score(case, opset, cache))


def score_all(jobs: Sequence[Job], cache: Cache) -> Iterator[Score]:
    """One score for each (case, opset), in order."""
    context = multiprocessing.get_context("spawn")
    pending = deque(jobs)
    while pending:
        receiver, sender = context.Pipe(duplex=False)
        worker = context.Process(target=_work, args=(list(pending), cache, sender), daemon=True)
        worker.start()
        sender.close()
        try:
            while pending:
                case, opset = pending.popleft()
                if not receiver.poll(_PATIENCE_SECONDS):
                    yield Score(case, opset, Verdict.CRASHED, "it did not finish")
                    break
                yield receiver.recv()
        except EOFError:
            yield Score(case, opset, Verdict.CRASHED, "the process died")
        finally:
            worker.kill()
            worker.join()
