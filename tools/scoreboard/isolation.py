"""Works in another process, so that a crash or a hang costs one item and not the whole run."""

from __future__ import annotations

import multiprocessing
import os
from collections import deque
from collections.abc import Callable, Generator, Sequence
from dataclasses import dataclass
from multiprocessing.connection import Connection
from typing import TypeVar

_PATIENCE_SECONDS = 600

Item = TypeVar("Item")
Result = TypeVar("Result")


@dataclass(frozen=True)
class Crash:
    reason: str


def _work(function: Callable[[Item], Result], items: Sequence[Item], results: Connection) -> None:
    os.environ["OPCAST_VERIFY_IR"] = "1"
    for item in items:
        results.send(function(item))


def isolated(
    function: Callable[[Item], Result], items: Sequence[Item]
) -> Generator[tuple[Item, Result | Crash], None, None]:
    """Each item with its result, in order. The process is forked, so run no model before this."""
    context = multiprocessing.get_context("fork")
    pending = deque(items)
    while pending:
        receiver, sender = context.Pipe(duplex=False)
        worker = context.Process(target=_work, args=(function, pending, sender), daemon=True)
        worker.start()
        sender.close()
        try:
            while pending:
                item = pending.popleft()
                if not receiver.poll(_PATIENCE_SECONDS):
                    yield item, Crash("it did not finish")
                    break
                yield item, receiver.recv()
        except EOFError:
            yield item, Crash("the process died")
        finally:
            worker.kill()
            worker.join()
