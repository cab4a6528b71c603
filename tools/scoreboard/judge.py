"""Compiles a captured case, runs the file on onnxruntime, and compares it with PyTorch."""

from __future__ import annotations

import enum
import tempfile
import warnings
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime
from numpy.typing import NDArray

import opcast

from .cases import Arrays, Cache, Case, Run

# (rtol, atol). Everything else must be equal.
_TOLERANCES = {"float16": (1e-2, 1e-2), "float32": (1e-3, 1e-4), "float64": (1e-5, 1e-6)}

# PyTorch documents that these may give the index of any one of several equal elements.
_FREE_TO_BREAK_TIES = ("topk", "kthvalue", "mode")


class Verdict(enum.Enum):
    """Only RIGHT counts as right. BAD is success reported on a file that is invalid or wrong."""

    RIGHT = "right"
    TIE = "tie"
    REFUSED = "refused"
    CRASHED = "crashed"
    BAD = "bad"


@dataclass(frozen=True)
class Score:
    """What became of one case at one opset; None is the default opset."""

    case: Case
    opset: int | None
    verdict: Verdict
    detail: str = ""


def score(case: Case, opset: int | None, cache: Cache) -> Score:
    """The case must be in the cache, and not left out."""
    with tempfile.TemporaryDirectory() as folder, warnings.catch_warnings():
        warnings.simplefilter("ignore")
        path = Path(folder) / "case.onnx"
        try:
            opcast.convert(cache.archive(case), path, opset_version=opset)
        except opcast.UnsupportedError as error:
            reasons = dict.fromkeys(place.reason for place in error.refusals)
            return Score(case, opset, Verdict.REFUSED, "; ".join(reasons))
        except opcast.FormatError as error:
            return Score(case, opset, Verdict.REFUSED, str(error))
        except Exception as error:
            return Score(case, opset, Verdict.CRASHED, repr(error))
        model = onnx.load(path)
    try:
        session = _checked_session(model, opset)
        findings = [_judge_run(case, session, run) for run in cache.load(case).runs]
    except Exception as error:
        return Score(case, opset, Verdict.BAD, str(error))
    verdict, detail = max(findings, key=lambda finding: list(Verdict).index(finding[0]))
    return Score(case, opset, verdict, detail)


def _checked_session(model: onnx.ModelProto, opset: int | None) -> onnxruntime.InferenceSession:
    written = next(entry.version for entry in model.opset_import if not entry.domain)
    if opset not in (None, written):
        raise ValueError(f"the file is at opset {written}")
    onnx.checker.check_model(model, full_check=True)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    options.log_severity_level = 4
    return onnxruntime.InferenceSession(
        model.SerializeToString(), options, providers=["CPUExecutionProvider"]
    )


def _judge_run(case: Case, session: onnxruntime.InferenceSession, run: Run) -> tuple[Verdict, str]:
    names = [entry.name for entry in session.get_inputs()]
    # Inputs that the operator changed follow its own results.
    actual = session.run(None, dict(zip(names, run.inputs, strict=True)))[: len(run.outputs)]
    for position, (got, expected) in enumerate(zip(actual, run.outputs, strict=True)):
        if problem := difference(got, expected):
            is_tie = case.op in _FREE_TO_BREAK_TIES and position == 1 and _is_tie(run, actual)
            return Verdict.TIE if is_tie else Verdict.BAD, f"output {position}: {problem}"
    return Verdict.RIGHT, ""


def difference(got: NDArray[Any], expected: NDArray[Any]) -> str:
    """Empty if the two agree."""
    if (got.dtype, got.shape) != (expected.dtype, expected.shape):
        return f"{got.dtype}{list(got.shape)}, not {expected.dtype}{list(expected.shape)}"
    if tolerance := _TOLERANCES.get(expected.dtype.name):
        wide = got.astype(np.float64), expected.astype(np.float64)
        wrong = ~np.isclose(*wide, *tolerance, equal_nan=True)
    else:
        wrong = got != expected
    if not wrong.any():
        return ""
    return f"{wrong.sum()} of {wrong.size} differ: {got[wrong][:3]}, not {expected[wrong][:3]}"


def _is_tie(run: Run, actual: Arrays) -> bool:
    """Whether the indices are distinct and pick PyTorch's values along some axis of the input."""
    source, (values, expected), indices = run.inputs[0], run.outputs, actual[1]
    if (indices.dtype, indices.shape) != (expected.dtype, expected.shape):
        return False

    def pick_values(index: NDArray[Any], axis: int) -> bool:
        if index.ndim < source.ndim:
            index = np.expand_dims(index, axis)
        try:
            picked = np.take_along_axis(source, index, axis)
        except IndexError:
            return False
        is_distinct = np.diff(np.sort(index, axis), axis=axis).all()
        return bool(is_distinct) and np.array_equal(picked.ravel(), values.ravel())

    axes = range(source.ndim)
    return any(pick_values(expected, axis) and pick_values(indices, axis) for axis in axes)
