"""Converts a captured architecture and compares the file with what PyTorch computed."""

import json
import tempfile
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime

import opcast


def _arrays(path: Path) -> list[Any]:
    with np.load(path) as saved:
        return [saved[name] for name in saved.files]


def _difference(got: Any, wanted: Any) -> str | None:
    if (got.dtype, got.shape) != (wanted.dtype, wanted.shape):
        return f"{got.dtype}{list(got.shape)} for {wanted.dtype}{list(wanted.shape)}"
    if wanted.dtype.kind != "f":
        return None if np.array_equal(got, wanted) else "the integers differ"
    if np.allclose(got, wanted, rtol=1e-3, atol=1e-4):
        return None
    return f"off by {np.abs(got - wanted).max():.2g} in values up to {np.abs(wanted).max():.2g}"


def _fault(model: Path, folder: Path) -> str | None:
    onnx.checker.check_model(model, full_check=True)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    options.log_severity_level = 4
    session = onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])
    names = [port.name for port in session.get_inputs()]
    for run, label in enumerate(("example", "other")):
        feeds = dict(zip(names, _arrays(folder / f"inputs{run}.npz"), strict=True))
        expected = _arrays(folder / f"outputs{run}.npz")
        # Mutated inputs and buffers follow the model's own outputs.
        actual = session.run(None, feeds)[: len(expected)]
        for index, (got, wanted) in enumerate(zip(actual, expected, strict=True)):
            if difference := _difference(got, wanted):
                return f"output {index} on the {label} inputs: {difference}"
    return None


def judge(
    folder: Path, opset: int | None, inspect: Callable[[Path], None] = lambda _: None
) -> tuple[str, str]:
    """One of "right", "refused", "wrong" and "not captured", and the details.

    `inspect` is shown the file, if there is one.
    """
    record = json.loads((folder / "capture.json").read_text())
    if "error" in record:
        return "not captured", record["error"]
    with tempfile.TemporaryDirectory() as scratch, warnings.catch_warnings():
        warnings.simplefilter("ignore", opcast.ExportWarning)
        model = Path(scratch) / "model.onnx"
        try:
            program = opcast.convert(folder / "model.pt2", model, opset_version=opset)
        except opcast.Error as error:
            return "refused", str(error)
        inspect(model)
        try:
            fault = _fault(model, folder)
        except Exception as error:
            fault = f"{type(error).__name__}: {error}"
    if fault:
        return "wrong", fault
    notes = "".join(f"; note: {note.message}" for note in program.notes)
    return "right", f"varied {', '.join(record['varied']) or 'no size'}{notes}"
