"""Exports one subject for a target, and holds the file to the target's toolchain."""

from __future__ import annotations

import hashlib
import tempfile
import warnings
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnx
from onnx.checker import ValidationError
from onnx.shape_inference import InferenceError

import opcast
from opcast._run import sessions
from opcast._run.runner import Runner
from tools.scoreboard.cases import Arrays, Run
from tools.scoreboard.judge import difference, fault_in

from .subjects import Subject

# "beyond float16" is a difference that any runtime would show if it kept the tensors in float16.
VERDICTS = ("right", "refused", "beyond float16", "bad")

_HALF_TOLERANCE = 2e-2
_LARGEST_HALF = 65504


def _fits_float16(run: Run) -> bool:
    floats = (x for x in (*run.inputs, *run.outputs) if x.dtype.kind == "f")
    return all((np.abs(x) <= _LARGEST_HALF).all() for x in floats)


def _in_float32(run: Run) -> Run:
    """For a file that has float32 in the place of float64, and says so."""
    groups = (run.inputs, run.outputs)
    return Run(*([x.astype("f4") if x.dtype == "f8" else x for x in group] for group in groups))


def _half_fault(actual: Arrays, expected: Arrays) -> str:
    """An error is measured against the element, and against the typical size of its neighbours."""
    for got, wanted in zip(actual, expected, strict=True):
        if (got.dtype, got.shape) == (wanted.dtype, wanted.shape) and wanted.dtype.kind == "f":
            finite = wanted[np.abs(wanted) <= _LARGEST_HALF].astype(float)
            typical = max(1.0, float(np.sqrt(np.sum(finite**2) / max(finite.size, 1))))
            if np.allclose(got, wanted, _HALF_TOLERANCE, _HALF_TOLERANCE * typical):
                continue
            return f"off by {np.abs(got - wanted).max():.2g} in values of about {typical:.2g}"
        if problem := difference(got, wanted):
            return problem
    return ""


def _is_beyond_float16(path: Path, run: Run) -> bool:
    """Whether onnxruntime is wrong too, once every float tensor of the file is rounded."""
    if not _fits_float16(run):
        return True
    model = onnx.shape_inference.infer_shapes(onnx.load(path))
    graph, make_node = model.graph, onnx.helper.make_node
    types = {x.name: x.type.tensor_type.elem_type for x in (*graph.input, *graph.value_info)}
    nodes, rounded = [], set()
    for node in graph.node:
        for index, name in enumerate(node.input):
            if types.get(name) == onnx.TensorProto.FLOAT:
                if name not in rounded:
                    rounded.add(name)
                    nodes.append(
                        make_node("Cast", [name], [f"{name}#16"], to=onnx.TensorProto.FLOAT16)
                    )
                    nodes.append(
                        make_node("Cast", [f"{name}#16"], [f"{name}#32"], to=onnx.TensorProto.FLOAT)
                    )
                node.input[index] = f"{name}#32"
        nodes.append(node)
    graph.CopyFrom(
        onnx.helper.make_graph(nodes, "rounded", graph.input, graph.output, graph.initializer)
    )
    session = sessions.open_session(model.SerializeToString(), optimize=False, threads=1)
    feeds = {port.name: x for port, x in zip(graph.input, run.inputs, strict=True)}
    return bool(_half_fault(sessions.run(session, feeds)[: len(run.outputs)], run.outputs))


@dataclass
class Judge:
    """`known` is a file that lists the files found right, which are then not run again."""

    target: str
    runner: Runner
    static: bool = False
    in_float16: bool = False
    known: Path | None = None

    def verdict(self, subject: Subject) -> tuple[str, str]:
        """One of VERDICTS, and the details."""
        with tempfile.TemporaryDirectory() as folder, warnings.catch_warnings():
            warnings.simplefilter("ignore")
            path = Path(folder) / "model.onnx"
            try:
                program = subject.export(path, self.target, self.static)
            except opcast.UnsupportedError as error:
                return "refused", "; ".join(dict.fromkeys(r.reason for r in error.refusals))
            except opcast.Error as error:
                return "bad" if isinstance(error, opcast.InternalError) else "refused", str(error)
            key = hashlib.sha256(subject.name.encode() + path.read_bytes()).hexdigest()
            if self.known and self.known.exists() and key in self.known.read_text():
                return "right", ""
            narrows = any("float64" in note.message for note in program.notes)
            try:
                onnx.checker.check_model(path, full_check=True)
                for run in subject.runs[: 1 if self.static else None]:
                    run = _in_float32(run) if narrows else run
                    if fault := self._fault(subject, path, program.input_names, run):
                        is_beyond = self.in_float16 and _is_beyond_float16(path, run)
                        return "beyond float16" if is_beyond else "bad", fault
            except (opcast.RunError, ValidationError, InferenceError) as error:
                return "bad", str(error)
        if self.known:
            with self.known.open("a") as file:
                print(key, file=file)
        return "right", ""

    def _fault(self, subject: Subject, path: Path, names: list[str], run: Run) -> str:
        feeds = dict(zip(names, run.inputs, strict=True))
        actual = self.runner.run(str(path), feeds)
        if actual is None:
            # The toolchain built it, and onnxruntime says whether it means the right thing.
            actual = sessions.run(sessions.open_session(str(path), threads=1), feeds)
        actual = actual[: len(run.outputs)]  # Mutated inputs and buffers follow.
        if len(actual) < len(run.outputs):
            return f"there are {len(actual)} outputs"
        if self.in_float16:
            fault = _half_fault(actual, run.outputs)
            if fault and not _half_fault(actual, self._on_rounded_inputs(subject, path, run)):
                return ""
            return fault
        if subject.archive:
            return fault_in(actual, run, subject.archive)
        return next(filter(None, map(difference, actual, run.outputs)), "")

    def _on_rounded_inputs(self, subject: Subject, path: Path, run: Run) -> Arrays:
        """What the default export gives for the inputs as the toolchain sees them."""
        plain = path.with_name("plain.onnx")
        names = subject.export(plain, "onnxruntime", self.static).input_names
        rounded = [x.astype("f2").astype(x.dtype) if x.dtype.kind == "f" else x for x in run.inputs]
        session = sessions.open_session(str(plain), threads=1)
        return sessions.run(session, dict(zip(names, rounded, strict=True)))[: len(run.outputs)]
