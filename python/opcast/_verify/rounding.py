"""Judges a file that was given a lower precision, and so is not meant to agree within rounding."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from .._run.compare import Difference, compare
from .._run.sessions import to_array

# Past these errors the result is of no use, whatever was expected of the mode.
_MOST_ERROR_QUANTIZED = 0.5
_MOST_ERROR_FLOAT16 = 0.05
_MOST_ERROR_OTHERWISE = 0.1  # either the file or the model is in bfloat16
# Values from here down stand for minus infinity, and a half type has another such value.
_MASKED = -1e4


def most_error(record: Mapping[str, Any]) -> float:
    """`record` is the file's metadata under "opcast.precision"."""
    if record.get("quantize"):
        return _MOST_ERROR_QUANTIZED
    return _MOST_ERROR_FLOAT16 if record.get("precision") == "float16" else _MOST_ERROR_OTHERWISE


def relative_error(actual: Any, expected: Any) -> float:
    """In the L2 norm. For integers and bools, it is the share that differ."""
    if expected.dtype.kind != "f":
        return float(np.mean(actual != expected)) if expected.size else 0.0
    got, wanted = actual.astype(np.float64), expected.astype(np.float64)
    with np.errstate(all="ignore"):
        is_mask = (wanted <= _MASKED) & (got <= _MASKED) & (wanted < -1e3 * np.abs(got))
        same = (got == wanted) | (np.isnan(got) & np.isnan(wanted)) | is_mask
        error = np.linalg.norm(np.where(same, 0, got - wanted))
        size = np.linalg.norm(np.where(np.isfinite(wanted) & ~is_mask, wanted, 0))
    if error == 0:
        return 0.0
    return float(error / (size or math.sqrt(wanted.size))) if np.isfinite(error) else math.inf


def judge(actual: Any, expected: Any, limit: float) -> tuple[Difference, float]:
    """The difference, which is a problem only past `limit`, and the relative error."""
    got, wanted = to_array(actual), to_array(expected)
    if got.dtype.kind == wanted.dtype.kind == "f":
        got, wanted = got.astype(np.float64), wanted.astype(np.float64)
    exact = compare(got, wanted)
    if exact.problem.startswith(("the shape", "the dtype")):
        return exact, math.inf
    error = relative_error(got, wanted)
    problem = ""
    if math.isinf(error):
        problem = "it has values that are NaN or infinite where the model's are not"
    elif error > limit:
        problem = f"the error is above {limit:.0%}"
    return Difference(problem, exact.max_absolute_error, exact.max_relative_error), error
