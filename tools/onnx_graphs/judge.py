"""Grows one graph from a seed, converts it, and compares the two at several sizes."""

from __future__ import annotations

import tempfile
import warnings
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime

import opcast

from .graph import Graph
from .steps import STEPS

_MOST_ELEMENTS = 20_000


def _results(model: bytes, inputs: list[Any]) -> list[Any]:
    """Without onnxruntime's optimiser, which has faults of its own."""
    options = onnxruntime.SessionOptions()
    options.log_severity_level, options.intra_op_num_threads = 4, 1
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    session = onnxruntime.InferenceSession(model, options, ["CPUExecutionProvider"])
    return [session.run(None, {"x": x})[0] for x in inputs]


def _grow(g: Graph, shape: list[int | str], inputs: list[Any]) -> tuple[onnx.ModelProto, list[Any]]:
    """Keeps the steps that onnxruntime can run on every input."""
    x, expected = g("Neg", "x"), [-each for each in inputs]
    for step in g.picks(g.pick(2, 4, 6), *STEPS):
        kept = len(g.nodes)
        g.shortest_side = min(side for each in expected for side in each.shape[2:])
        try:
            y = step(g, x, expected[0].shape[1])
            results = _results(g.model(shape, y).SerializeToString(), inputs)
        except Exception:
            results = []
        if results and all(0 < r.size < _MOST_ELEMENTS and np.abs(r).max() < 1e3 for r in results):
            x, expected = y, results
        else:
            del g.nodes[kept:]
    return g.model(shape, x), expected


def judge(seed: int, target: str = "onnxruntime", kept: Path | None = None) -> tuple[str, str]:
    """Returns "right", "refused" or "bad", and the cause. `kept` gets the two files."""
    g = Graph(seed)
    shapes = [[2, 4, *g.picks(2, 5, 6, 8, 9)]]
    shape: list[int | str] = [*shapes[0]]
    if g.pick(False, True):
        shapes.append([1, 4, *g.picks(2, 4, 7, 10, 12)])
        shape = ["batch", 4, "height", "width"]
    inputs = [g.arrays.normal(size=each).astype(np.float32) for each in shapes]
    model, expected = _grow(g, shape, inputs)
    opset = g.pick(g.opset, 9, 11, 11, 13, 17, 23)
    with tempfile.TemporaryDirectory() as scratch, warnings.catch_warnings():
        warnings.simplefilter("ignore", opcast.ExportWarning)
        source, result = (Path(kept or scratch, name) for name in ("source.onnx", "result.onnx"))
        onnx.save(model, source)
        move = f"from opset {g.opset} to {opset}"
        try:
            opcast.convert(source, result, opset_version=opset, target=target)
            onnx.checker.check_model(result, full_check=True)
            for got, wanted in zip(_results(result.read_bytes(), inputs), expected, strict=True):
                scale = max(1.0, float(np.abs(wanted).max()))
                np.testing.assert_allclose(got, wanted, 1e-3, 1e-4 * scale, strict=True)
        except opcast.UnsupportedError as refusal:
            return "refused", f"{move}: {refusal}"
        except Exception as error:
            return "bad", f"{move}: {error}"
    return "right", ""
