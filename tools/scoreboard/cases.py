"""The choice of cases, and the cache that lets a captured case be scored without PyTorch."""

from __future__ import annotations

import importlib.metadata
import json
import os
import random
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

DTYPES = ("bool", "uint8", "int8", "int16", "int32", "int64", "float16", "float32", "float64")

Arrays = list[NDArray[Any]]


@dataclass(frozen=True, order=True)
class Case:
    """The `draw`-th sample of one operator and dtype, in a seeded order."""

    op: str
    dtype: str
    draw: int
    dynamic: bool = False

    def __str__(self) -> str:
        return f"{self.op}:{self.dtype}:{self.draw}" + (":dynamic" if self.dynamic else "")


@dataclass(frozen=True)
class Run:
    """Inputs, and what eager PyTorch made of them."""

    inputs: Arrays
    outputs: Arrays


@dataclass(frozen=True)
class Recording:
    """A captured case. It has no runs if it is left out, and then `text` says why."""

    text: str
    runs: Sequence[Run] = ()


def default_cache_folder() -> Path:
    """One for each version of PyTorch, since the samples change."""
    root = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    return root / "opcast" / f"scoreboard-torch-{importlib.metadata.version('torch')}"


class Cache:
    """A folder with an archive and a recording for each case. Several runs may share it."""

    def __init__(self, folder: Path) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        self._folder = folder

    def archive(self, case: Case) -> Path:
        """Where the case's exported program lies."""
        return self._path(case, "pt2")

    def has(self, case: Case) -> bool:
        """Whether the case has been captured, or found to be left out."""
        return self._path(case, "npz").exists()

    def store(self, case: Case, recording: Recording) -> None:
        """Call this once the archive is in place."""
        arrays: dict[str, Any] = {"text": np.array(recording.text)}
        for number, run in enumerate(recording.runs):
            arrays |= {f"in{number}_{i}": array for i, array in enumerate(run.inputs)}
            arrays |= {f"out{number}_{i}": array for i, array in enumerate(run.outputs)}
        unfinished = self._path(case, f"{os.getpid()}.npz")
        np.savez(unfinished, **arrays)
        unfinished.replace(self._path(case, "npz"))

    def load(self, case: Case) -> Recording:
        """The recording that `store` was given."""
        with np.load(self._path(case, "npz")) as arrays:

            def group(prefix: str) -> Arrays:
                return [arrays[name] for name in arrays.files if name.startswith(prefix)]

            count = sum(re.fullmatch(r"out\d+_0", name) is not None for name in arrays.files)
            runs = [Run(group(f"in{number}_"), group(f"out{number}_")) for number in range(count)]
            return Recording(str(arrays["text"]), runs)

    def operators(self) -> dict[str, list[str]]:
        """The dtypes of each operator in the database."""
        index = self._folder / "operators.json"
        if not index.exists():
            from .samples import supported_dtypes  # imports PyTorch, which takes seconds

            unfinished = index.with_suffix(f".{os.getpid()}")
            unfinished.write_text(json.dumps(supported_dtypes()))
            unfinished.replace(index)
        operators: dict[str, list[str]] = json.loads(index.read_text())
        return operators

    def _path(self, case: Case, extension: str) -> Path:
        return self._folder / f"{str(case).replace(':', '-')}.{extension}"


def choose_cases(
    operators: dict[str, list[str]],
    pattern: str,
    dtypes: Sequence[str],
    draws: int,
    *,
    dynamic: bool,
    seed: int,
) -> list[Case]:
    """Shuffled, so that any prefix is a random sample in which each (op, dtype) weighs the same."""
    cases = [
        Case(op, dtype, draw, dynamic)
        for op, supported in sorted(operators.items())
        if re.fullmatch(pattern, op)
        for dtype in supported
        if dtype in dtypes
        for draw in range(draws)
    ]
    random.Random(seed).shuffle(cases)
    return cases
