"""Compiles an architecture, and compares the file with what PyTorch computed."""

import json
import tempfile
import warnings
from collections.abc import Callable, Container, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime
from torch.export import Dim
from torch.utils import _pytree as pytree

import opcast
from tools.scoreboard.cases import Run
from tools.scoreboard.judge import fallback_of
from tools.scoreboard.sizes import largest_calls
from tools.sweep.architecture import Architecture
from tools.sweep.capture import capture

VERDICTS = ("right", "refused", "crashed", "bad", "not captured")

# The runs to check a file on, given the shapes of its inputs.
Runs = Callable[[Sequence[Sequence[Any]]], Sequence[Run]]


@dataclass(frozen=True)
class Outcome:
    """`verdict` is one of VERDICTS. `fixed_axis` says why not every axis could vary."""

    verdict: str
    details: str = ""
    fallback: str = ""
    notes: tuple[str, ...] = ()
    largest_calls: Mapping[str, int] = field(default_factory=dict)
    fixed_axis: str = ""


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


def _fault(model: Path, runs: Runs) -> str | None:
    onnx.checker.check_model(model, full_check=True)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    options.log_severity_level = 4
    session = onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])
    names = [port.name for port in session.get_inputs()]
    for run in runs([port.shape for port in session.get_inputs()]):
        # Mutated inputs and buffers follow the model's own outputs.
        actual = session.run(None, dict(zip(names, run.inputs, strict=True)))[: len(run.outputs)]
        for index, (got, wanted) in enumerate(zip(actual, run.outputs, strict=True)):
            if difference := _difference(got, wanted):
                return f"output {index} at {[list(x.shape) for x in run.inputs]}: {difference}"
    return None


def _judge(export: Callable[[Path], opcast.Program], runs: Runs) -> Outcome:
    with tempfile.TemporaryDirectory() as scratch, warnings.catch_warnings():
        warnings.simplefilter("ignore", opcast.ExportWarning)
        model = Path(scratch) / "model.onnx"
        try:
            program = export(model)
        except (opcast.UnsupportedError, opcast.FormatError) as error:
            return Outcome("refused", str(error))
        except Exception as error:
            return Outcome("crashed", repr(error))
        try:
            fault = _fault(model, runs)
        except Exception as error:
            fault = f"{type(error).__name__}: {error}"
        sizes = largest_calls(onnx.load(model, load_external_data=False))
    notes = tuple(map(str, program.notes))
    return Outcome("bad" if fault else "right", fault or "", fallback_of(program), notes, sizes)


def _flat_arrays(tensors: Any) -> list[Any]:
    return [tensor.numpy() for tensor in pytree.tree_leaves(tensors)]


def judge_live(architecture: Architecture, opset: int | None) -> Outcome:
    """Names the axes, so that each must vary. If that is refused, `Dim.AUTO` may fix some."""
    model, example = architecture.prepared()

    def runs(varied: Container[str] | None) -> list[Run]:
        samples = (example, architecture.sample(1, varied), architecture.sample(2, varied))
        return [Run(_flat_arrays(inputs), _flat_arrays(model(*inputs))) for inputs in samples]

    def exporter(shapes: Any) -> Callable[[Path], opcast.Program]:
        options: Any = {"opset_version": opset, "dynamic_shapes": shapes}
        return lambda path: opcast.export(model, example, path, **options)

    every_size = runs(None)
    named = _judge(exporter(architecture.dynamic_shapes()), lambda _: every_size)
    if named.verdict != "refused":
        return named
    automatic = tuple(dict.fromkeys(axes, Dim.AUTO) for axes in architecture.dynamic_shapes())
    outcome = _judge(exporter(automatic), lambda shapes: runs(architecture.dynamic_in(shapes)))
    return named if outcome.verdict == "refused" else replace(outcome, fixed_axis=named.details)


def judge_archive(architecture: Architecture, opset: int | None, cache: Path) -> Outcome:
    """Converts what torch.export captures, and keeps the capture in `cache`."""
    folder = cache / architecture.name
    if not (folder / "capture.json").exists():
        capture(architecture, folder)
    record = json.loads((folder / "capture.json").read_text())
    if "error" in record:
        return Outcome("not captured", record["error"])
    runs = [
        Run(_arrays(folder / f"inputs{run}.npz"), _arrays(folder / f"outputs{run}.npz"))
        for run in range(2)
    ]
    archive = folder / "model.pt2"
    return _judge(lambda path: opcast.convert(archive, path, opset_version=opset), lambda _: runs)
