"""Captures an architecture with torch.export, and records what eager PyTorch computes."""

import json
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch.utils import _pytree as pytree

from tools.sweep.architecture import Architecture


def _symbolic_axes(architecture: Architecture, program: torch.export.ExportedProgram) -> list[str]:
    nodes = {node.name: node for node in program.graph.nodes}
    axes = {}
    for given, name in zip(architecture.inputs, program.graph_signature.user_inputs, strict=True):
        for axis, size in zip(given.shape, nodes[name].meta["val"].shape, strict=True):
            if isinstance(axis, str):
                axes[axis] = isinstance(size, torch.SymInt) and not size.node.expr.is_number
    return [axis for axis, is_symbolic in axes.items() if is_symbolic]


def _other_inputs(
    architecture: Architecture, program: torch.export.ExportedProgram
) -> tuple[list[str], tuple[torch.Tensor, ...]]:
    """New inputs, and the axes along which the captured program lets their sizes differ."""
    symbolic = _symbolic_axes(architecture, program)
    module = program.module()
    for varied in (symbolic, [axis for axis in symbolic if axis == "batch"], []):
        inputs = architecture.sample(1, varied)
        try:
            module(*inputs)
        except (AssertionError, RuntimeError):
            continue
        return varied, inputs
    raise RuntimeError("the captured program does not run")


def _capture(architecture: Architecture, folder: Path) -> dict[str, Any]:
    model, example = architecture.prepared()
    shapes = torch.export.ShapesCollection()
    for axes, tensor in zip(architecture.dynamic_shapes(), example, strict=True):
        shapes[tensor] = dict.fromkeys(axes, torch.export.Dim.AUTO)
    expected = pytree.tree_leaves(model(*example))
    try:
        program = torch.export.export(model, example, dynamic_shapes=shapes)
        varied, other = _other_inputs(architecture, program)
        torch.export.save(program, folder / "model.pt2")
    except Exception as error:
        return {"error": f"{type(error).__name__}: {error}".splitlines()[0]}
    runs = [(example, expected), (other, pytree.tree_leaves(model(*other)))]
    for index, (inputs, outputs) in enumerate(runs):
        np.savez(folder / f"inputs{index}.npz", *(tensor.numpy() for tensor in inputs))
        np.savez(folder / f"outputs{index}.npz", *(tensor.numpy() for tensor in outputs))
    return {"varied": varied}


def capture(architecture: Architecture, folder: Path) -> None:
    """Fills `folder`. Its `capture.json` comes last, and says whether PyTorch managed."""
    folder.mkdir(parents=True, exist_ok=True)
    record = {"task": architecture.task, **_capture(architecture, folder)}
    (folder / "capture.json").write_text(json.dumps(record))
