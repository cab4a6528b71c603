"""The steps of `compare.py` that need PyTorch or onnxruntime, each run in a process of its own.

A step reads and writes files in one folder, and leaves its figures there as STEP.json.
"""

from __future__ import annotations

import argparse
import json
import statistics
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

Figures = dict[str, float]


def _seconds(action: Callable[[], object]) -> float:
    start = time.perf_counter()
    action()
    return time.perf_counter() - start


def _try(figures: Figures, key: str, measure: Callable[[], float]) -> None:
    """A tool that fails on a model gets no figure for it."""
    try:
        figures[key] = measure()
    except Exception as error:
        print(f"{key} failed: {type(error).__name__}: {str(error)[:300]}")


def _named_axes(axes: list[dict[Any, str]]) -> dict[str, Any]:
    names = [f"input_{i}" for i in range(len(axes))]
    numbered = [{int(axis): name for axis, name in each.items()} for each in axes]
    return {"input_names": names, "dynamic_axes": dict(zip(names, numbered, strict=True))}


def _older_opset(opset: int) -> int:
    return min(opset, 20)  # the last that the older exporter has rules for


def prepare(folder: Path, options: argparse.Namespace) -> Figures:
    """Saves the model both ways."""
    import numpy as np
    import reference_models
    import torch

    reference = reference_models.build(options.model, small=options.small)
    example = reference.inputs[0]
    np.savez(folder / "inputs.npz", *(tensor.numpy() for tensor in example))
    (folder / "axes.json").write_text(json.dumps(reference.dynamic_shapes))
    shapes = reference.export_shapes()
    program = torch.export.export(reference.model, example, dynamic_shapes=shapes)
    torch.export.save(program, folder / "model.pt2")

    def save_trace() -> None:
        # With gradients, or attention takes a fused kernel that the older exporter lacks.
        traced = torch.jit.trace(reference.model, example, check_trace=False, strict=False)
        torch.jit.save(traced, folder / "model.pt")

    _try({}, "torch.jit.save", partial(_seconds, save_trace))
    return {}


def default(folder: Path, options: argparse.Namespace) -> Figures:
    import torch

    program = torch.export.load(folder / "model.pt2")
    torch.onnx.export(program, (), folder / "default.onnx", opset_version=options.opset)
    return {}


def older(folder: Path, options: argparse.Namespace) -> Figures:
    import numpy as np
    import torch

    torch.onnx.export(
        torch.jit.load(folder / "model.pt"),
        tuple(map(torch.from_numpy, np.load(folder / "inputs.npz").values())),
        folder / "older.onnx",
        dynamo=False,
        opset_version=_older_opset(options.opset),
        **_named_axes(json.loads((folder / "axes.json").read_text())),
    )
    return {}


def _count_nodes(graph: Any) -> int:
    nested = (item.g for node in graph.node for item in node.attribute if item.HasField("g"))
    return len(graph.node) + sum(map(_count_nodes, nested))


def nodes(folder: Path, options: argparse.Namespace) -> Figures:
    import onnx

    def slimmed(path: Path) -> float:
        import onnxslim

        return _count_nodes(onnxslim.slim(onnx.load(path)).graph)

    figures: Figures = {}
    for path in sorted(folder.glob("*.onnx")):
        figures[path.stem] = _count_nodes(onnx.load(path, load_external_data=False).graph)
        if options.slim:
            _try(figures, f"{path.stem} + onnxslim", partial(slimmed, path))
    return figures


def inference(folder: Path, options: argparse.Namespace) -> Figures:
    """The files take turns, so that a change in the machine's load touches them alike."""
    import numpy as np
    import onnxruntime

    inputs = list(np.load(folder / "inputs.npz").values())
    settings = onnxruntime.SessionOptions()
    settings.intra_op_num_threads = 1
    runs: dict[str, Callable[[], object]] = {}

    def load(path: Path) -> float:
        session = onnxruntime.InferenceSession(path, settings, ["CPUExecutionProvider"])
        # The older exporter drops the inputs that go unused, and its names say which are left.
        feed = {
            port.name: inputs[int(port.name.removeprefix("input_")) if path.stem == "older" else i]
            for i, port in enumerate(session.get_inputs())
        }
        first = _seconds(partial(session.run, None, feed))
        runs[path.stem] = partial(session.run, None, feed)
        return first

    for path in sorted(folder.glob("*.onnx")):
        _try({}, path.stem, partial(load, path))
    times: dict[str, list[float]] = {tool: [] for tool in runs}
    deadline = time.perf_counter() + (0.3 if options.small else 3)
    while runs and (time.perf_counter() < deadline or min(map(len, times.values())) < 5):
        for tool, run in runs.items():
            times[tool].append(_seconds(run))
    return {tool: 1000 * statistics.median(each) for tool, each in times.items()}


def main() -> None:
    steps = {step.__name__: step for step in (prepare, default, older, nodes, inference)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("step", choices=steps)
    parser.add_argument("folder", type=Path)
    parser.add_argument("options", type=lambda text: argparse.Namespace(**json.loads(text)))
    arguments = parser.parse_args()
    figures = steps[arguments.step](arguments.folder, arguments.options)
    (arguments.folder / f"{arguments.step}.json").write_text(json.dumps(figures))


if __name__ == "__main__":
    main()
