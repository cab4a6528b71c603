"""Exports one model in one mode, and measures the file's error."""

from __future__ import annotations

import contextlib
import copy
import math
import tempfile
import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import onnx
import torch
from torch.utils import _pytree as pytree

import opcast
from opcast._run import sessions
from opcast._run.runner import Runner
from opcast._verify.edited_models import session_in_true_halves
from opcast._verify.rounding import relative_error

from .models import Model

# "as far as PyTorch" is a larger error, but at most twice that of PyTorch's own `model.half()`.
VERDICTS = ("close", "as far as PyTorch", "refused", "bad")
MOST_ERROR = {
    "float16": 0.01,
    "int8-weights": 0.1,
    "int4-weights": 0.5,
    "int8-dynamic": 0.2,
    "int8-static": 0.2,
}


@dataclass(frozen=True)
class Outcome:
    verdict: str
    details: str = ""
    error: float | None = None  # the largest among the outputs, relative and in the L2 norm

    def __str__(self) -> str:
        error = "" if self.error is None else f" {self.error:.3%}"
        return f"{self.verdict}{error} {' '.join(self.details.split())[:400]}".rstrip()


@torch.no_grad()
def _eager(module: torch.nn.Module, inputs: Sequence[torch.Tensor]) -> list[Any]:
    return [y.numpy() for y in pytree.tree_leaves(module(*inputs)) if y is not None]


def _error(actual: Sequence[Any], expected: Sequence[Any]) -> float:
    # Mutated inputs and buffers follow the model's own outputs.
    return max(
        relative_error(got, wanted) if got.shape == wanted.shape else math.inf
        for got, wanted in zip(actual[: len(expected)], expected, strict=True)
    )


def _error_of_pytorch(model: Model, expected: Sequence[Any]) -> float:
    inputs = [x.half() if x.is_floating_point() else x for x in model.test]
    try:
        return _error(_eager(copy.deepcopy(model.module).half(), inputs), expected)
    except RuntimeError:  # It lacks a float16 kernel, or the model mixes types.
        return math.inf


def _export(model: Model, mode: str, target: str, path: Path) -> opcast.Program:
    options: dict[str, Any] = {"precision" if mode == "float16" else "quantize": mode}
    if mode == "int8-static":
        options["calibration"] = model.calibration
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        export = partial(opcast.export, model.module, model.calibration[0], path, target=target)
        if target != "qnn":
            # A few models fix an axis, whatever the precision.
            with contextlib.suppress(opcast.UnsupportedError):
                return export(dynamic_shapes=model.dynamic_shapes, **options)
        return export(**options)


def _outputs(model: Model, mode: str, path: Path, runner: Runner | None) -> list[Any]:
    onnx.checker.check_model(path, full_check=True)
    session = (session_in_true_halves if mode == "float16" else sessions.open_session)(str(path))
    feeds = {
        port.name: sessions.as_feed(port, tensor)
        for port, tensor in zip(session.get_inputs(), model.test, strict=True)
    }
    # A toolchain that only builds gives no outputs.
    return (runner and runner.run(str(path), feeds)) or sessions.run(session, feeds)


def judge(model: Model, mode: str, target: str, runner: Runner | None) -> Outcome:
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "model.onnx"
        try:
            program = _export(model, mode, target, path)
            actual = _outputs(model, mode, path, runner)
        except opcast.UnsupportedError as error:
            return Outcome("refused", "; ".join(dict.fromkeys(r.reason for r in error.refusals)))
        except Exception as error:
            return Outcome("bad", f"{type(error).__name__}: {error}")
    expected = _eager(model.module, model.test)
    measured = _error(actual, expected)
    details = f"with {sum(node.op_type == 'Cast' for node in program.model_proto.graph.node)} Casts"
    if measured <= MOST_ERROR[mode]:
        return Outcome("close", details, measured)
    if mode == "float16":
        theirs = _error_of_pytorch(model, expected)
        details += f", and PyTorch is {theirs:.3%} off"
        if measured <= 2 * theirs < math.inf:
            return Outcome("as far as PyTorch", details, measured)
    return Outcome("bad", details, measured)
