"""Decides whether two results are the same within rounding."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from .sessions import to_array

# (rtol, atol) by dtype; integers and bools are exact.
_TOLERANCES = {"float16": (1e-2, 1e-2), "bfloat16": (5e-2, 5e-2)}
_DEFAULT_TOLERANCE = (1e-3, 1e-4)
_MASK_MAGNITUDE = 1e4  # values from here on stand for infinity, and say nothing of the others
_NARROWED = {("int64", "int32"), ("float64", "float32")}


@dataclass(frozen=True)
class Difference:
    """`problem` is empty if the two agree."""

    problem: str = ""
    max_absolute_error: float = 0.0
    max_relative_error: float = 0.0


def compare(actual: Any, expected: Any, dtype: str = "") -> Difference:
    """Takes tensors or arrays. `dtype` is the one that `expected` was computed in, if another."""
    if isinstance(actual, list) and isinstance(expected, list):
        return _compare_sequences(actual, expected, dtype)
    dtype = dtype or str(getattr(expected, "dtype", ""))
    rtol, atol = _TOLERANCES.get(dtype.removeprefix("torch."), _DEFAULT_TOLERANCE)
    got, wanted = to_array(actual), to_array(expected)
    if got.shape != wanted.shape:
        return Difference(f"the shape is {list(got.shape)}, not {list(wanted.shape)}")
    if got.dtype != wanted.dtype and (wanted.dtype.name, got.dtype.name) not in _NARROWED:
        return Difference(f"the dtype is {got.dtype}, not {wanted.dtype}")
    if np.array_equal(got, wanted):
        return Difference()
    with np.errstate(all="ignore"):
        same = (got == wanted) | ((got != got) & (wanted != wanted))
        size = np.abs(wanted.astype(np.float64))
        error = np.where(same, 0.0, np.abs(got.astype(np.float64) - wanted))
        error = np.where(np.isnan(error), math.inf, error)
        relative = np.where(np.isinf(error), math.inf, error / np.fmax(size, atol))
        if wanted.dtype.kind == "f":
            # Rounding errors grow with the values around, and a sum near zero keeps them.
            finite = size[size < _MASK_MAGNITUDE]
            scale = max(1.0, float(np.median(finite))) if finite.size else 1.0
            same |= np.isfinite(error) & (error <= atol * scale + rtol * size)
    wrong = int(np.size(same) - np.count_nonzero(same))
    problem = f"{wrong} of {np.size(same)} values differ" if wrong else ""
    return Difference(problem, float(error.max(initial=0)), float(relative.max(initial=0)))


def _compare_sequences(actual: list[Any], expected: list[Any], dtype: str) -> Difference:
    if len(actual) != len(expected):
        return Difference(f"it has {len(actual)} items, not {len(expected)}")
    items = (compare(got, wanted, dtype) for got, wanted in zip(actual, expected, strict=True))
    return max(items, key=lambda d: (bool(d.problem), d.max_absolute_error), default=Difference())


def agree(actual: Sequence[Any], expected: Sequence[Any]) -> bool:
    pairs = zip(actual, expected, strict=False)
    return len(actual) == len(expected) and not any(compare(*pair).problem for pair in pairs)
