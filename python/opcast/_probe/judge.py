"""Puts models to a runner, and keeps the verdicts so that a probe can go on where it stopped."""

from __future__ import annotations

import hashlib
import json
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
import onnx

from .._errors import RunError, WriteError
from .._run.runner import Runner
from .samples import Array

_JOURNAL_VERSION = 1
_HALF_TOLERANCE = 2e-2


def _agrees(got: Array, wanted: Array, tolerance: float | None) -> bool:
    if got.shape != wanted.shape or got.dtype != wanted.dtype:
        return False
    if tolerance is None or wanted.dtype.kind != "f":
        return tolerance is None or np.array_equal(got, wanted)
    return bool(np.allclose(got, wanted, tolerance, tolerance, equal_nan=True))


class Judge:
    """`journal` is a file of verdicts. Those of another `subject`, or a torn last one, are void."""

    def __init__(self, runner: Runner, journal: Path | None = None, subject: str = "") -> None:
        self.computes_in_float16 = False
        self.has_run = False
        self.last_failure = ""
        self._runner, self._journal = runner, journal
        self._verdicts: dict[str, str] = {}
        header = json.dumps({"version": _JOURNAL_VERSION, "subject": subject})
        known = journal.read_text(errors="replace") if journal and journal.is_file() else ""
        if known.startswith(header + "\n"):
            rows = (line.split() for line in known.split("\n")[1:-1])
            self._verdicts = {row[0]: row[1] for row in rows if len(row) == 2}
        self._write("w", [header, *map(" ".join, self._verdicts.items())])

    def passes(
        self,
        model: onnx.ModelProto,
        feeds: Mapping[str, Array],
        wanted: Sequence[Array],
        tolerance: float | None = 1e-4,
    ) -> bool:
        """Without a tolerance, only shapes and dtypes count. Compiling is enough if that is all."""
        if tolerance is not None and self.computes_in_float16:
            tolerance = max(tolerance, _HALF_TOLERANCE)
        text = model.SerializeToString()
        parts = [text, str(tolerance).encode(), *(array.tobytes() for array in feeds.values())]
        key = hashlib.sha256(b"".join(parts)).hexdigest()[:20]
        if key not in self._verdicts:
            self._verdicts[key] = self._verdict(text, feeds, wanted, tolerance)
            self._write("a", [f"{key} {self._verdicts[key]}"])
        self.has_run |= self._verdicts[key] in ("right", "wrong")
        return self._verdicts[key] in ("right", "compiled")

    def _verdict(
        self,
        model: bytes,
        feeds: Mapping[str, Array],
        wanted: Sequence[Array],
        tolerance: float | None,
    ) -> str:
        try:
            got = self._runner.run(model, feeds)
        except RunError as error:
            self.last_failure = str(error)
            return "failed"
        if got is None:
            return "compiled"
        pairs = zip(got, wanted, strict=False)
        if len(got) == len(wanted) and all(_agrees(*pair, tolerance) for pair in pairs):
            return "right"
        self.last_failure = f"{self._runner.name} gave wrong results"
        return "wrong"

    def _write(self, mode: str, lines: Sequence[str]) -> None:
        if self._journal is None:
            return
        try:
            with self._journal.open(mode) as file:
                file.writelines(line + "\n" for line in lines)
        except OSError as error:
            raise WriteError(f"cannot write {self._journal}: {error.strerror}") from error
