"""Exports one program, and compares the file with eager PyTorch at each of its shapes."""

import warnings
from typing import Any, Literal

import numpy as np
import onnxruntime
import torch
from numpy.typing import NDArray

import opcast

from .programs import Program, input_of

Verdict = Literal["right", "refused", "wrong"]


class _Eager(torch.nn.Module):
    def __init__(self, program: Program) -> None:
        super().__init__()
        self.function = program.function()

    def forward(self, x: torch.Tensor) -> tuple[torch.Tensor, ...]:
        return self.function(x)


def _session(model: bytes) -> onnxruntime.InferenceSession:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    options.log_severity_level = 4
    return onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])


def _compare(got: NDArray[Any], wanted: NDArray[Any]) -> None:
    # Nearly all results are equal, which is far quicker to see.
    if got.dtype != wanted.dtype or not np.array_equal(got, wanted):
        np.testing.assert_allclose(got, wanted, rtol=1e-6, strict=True)


def judge(program: Program) -> tuple[Verdict, str]:
    """The verdict and its reason. Under `strict` no note can excuse a difference."""
    eager = _Eager(program).eval()
    model = torch.jit.CompilationUnit(program.source).program if program.scripted else eager
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            exported = opcast.export(
                model,
                (input_of(program.shapes[0], 0),),
                input_names=["x"],
                dynamic_axes={"x": program.axes},
                strict=True,
            )
    except opcast.UnsupportedError as error:
        return "refused", str(error)
    try:
        session = _session(exported.model_proto.SerializeToString())
        for seed, shape in enumerate(program.shapes * 2):
            x = input_of(shape, seed)
            for got, wanted in zip(session.run(None, {"x": x.numpy()}), eager(x), strict=True):
                _compare(got, wanted.numpy())
    except Exception as error:  # onnxruntime's errors have no common class
        return "wrong", str(error)
    return "right", ""
