"""Compiles a case, runs the file on onnxruntime, and compares it with PyTorch."""

from __future__ import annotations

import enum
import functools
import tempfile
import warnings
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime
from numpy.typing import NDArray

import opcast

from .cases import Arrays, Cache, Case, Run
from .sizes import largest_calls

# (rtol, atol). Everything else must be equal.
_TOLERANCES = {"float16": (1e-2, 1e-2), "float32": (1e-3, 1e-4), "float64": (1e-5, 1e-6)}

# The model in PyTorch: its archive, or a function from the inputs to the flat results.
Reference = Path | Callable[..., Sequence[Any]]


class Verdict(enum.Enum):
    """BAD is success reported on a file that is invalid or wrong."""

    RIGHT = "right"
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
    arguments: str = ""
    fallback: str = ""
    largest_calls: dict[str, int] = field(default_factory=dict)


@dataclass(frozen=True)
class Subject:
    """A case on one route to ONNX. `runs` is given the shapes that the file's inputs have."""

    case: Case
    arguments: str
    export: Callable[[Path, int | None], opcast.Program]
    runs: Callable[[Sequence[Sequence[Any]]], Sequence[Run]]
    reference: Reference


def score(case: Case, opset: int | None, cache: Cache) -> Score:
    """Converts the case's archive. The case must be in the cache, and not left out."""
    archive, recording = cache.archive(case), cache.load(case)

    def convert(path: Path, opset: int | None) -> opcast.Program:
        return opcast.convert(archive, path, opset_version=opset)

    subject = Subject(case, recording.text, convert, lambda _: recording.runs, archive)
    return score_subject(subject, opset)


def score_subject(subject: Subject, opset: int | None) -> Score:
    scored = functools.partial(Score, subject.case, opset, arguments=subject.arguments)
    with tempfile.TemporaryDirectory() as folder, warnings.catch_warnings():
        warnings.simplefilter("ignore")
        path = Path(folder) / "case.onnx"
        try:
            program = subject.export(path, opset)
        except opcast.UnsupportedError as error:
            reasons = dict.fromkeys(place.reason for place in error.refusals)
            return scored(Verdict.REFUSED, "; ".join(reasons))
        except opcast.FormatError as error:
            return scored(Verdict.REFUSED, str(error))
        except Exception as error:
            return scored(Verdict.CRASHED, repr(error))
        model = onnx.load(path)
    try:
        session = _checked_session(model, opset)
        runs = subject.runs([port.shape for port in session.get_inputs()])
        faults = [_fault(subject.reference, session, run) for run in runs]
    except Exception as error:
        faults = [str(error) or repr(error)]
    detail = next(filter(None, faults), "")
    verdict = Verdict.BAD if detail else Verdict.RIGHT
    return scored(
        verdict, detail, fallback=fallback_of(program), largest_calls=largest_calls(model)
    )


def fallback_of(program: opcast.Program) -> str:
    """Why opcast's own capture left a live model to PyTorch's, or empty if it did not."""
    source: Any = program._source
    return str(source.job.fallback.reason) if source and source.job.fallback else ""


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


def _fault(reference: Reference, session: onnxruntime.InferenceSession, run: Run) -> str:
    names = [entry.name for entry in session.get_inputs()]
    # Inputs that the operator changed follow its own results.
    actual = session.run(None, dict(zip(names, run.inputs, strict=True)))[: len(run.outputs)]
    return fault_in(actual, run, reference)


def fault_in(actual: Arrays, run: Run, reference: Reference) -> str:
    """Empty if the outputs are those recorded, or others that PyTorch allows."""
    fault = _first_difference(actual, run.outputs)
    if fault and any(
        not _first_difference(actual, v) for v in _valid_outputs(actual, run, reference)
    ):
        return ""
    return fault


def _first_difference(actual: Arrays, expected: Arrays) -> str:
    problems = (difference(*pair) for pair in zip(actual, expected, strict=True))
    return next((f"output {i}: {problem}" for i, problem in enumerate(problems) if problem), "")


def _valid_outputs(actual: Arrays, run: Run, reference: Reference) -> Iterator[Arrays]:
    """With the file's choices among ties if they are valid, and with half types in float64."""
    import torch  # takes seconds, and most runs never need it

    from opcast._verify.open_results import closest_valid_results

    model = torch.export.load(reference).module() if isinstance(reference, Path) else reference

    def call() -> list[torch.Tensor]:
        with torch.no_grad():
            return [torch.as_tensor(y) for y in model(*map(torch.tensor, run.inputs))]

    # A model that does not repeat the recording says nothing about what else is valid.
    if _first_difference([y.numpy() for y in call()], run.outputs):
        return
    for results in closest_valid_results(call, actual):
        yield [result.value for result in results]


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
