"""Captures an architecture with torch.export, and records what eager PyTorch computes."""

import json
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import nn
from torch.utils import _pytree as pytree

from tools.sweep.architecture import Architecture, Sizes


def _inputs(architecture: Architecture, sizes: Sizes) -> tuple[torch.Tensor, ...]:
    return tuple(given.sample(sizes) for given in architecture.inputs)


def _prepared(architecture: Architecture, example: tuple[torch.Tensor, ...]) -> nn.Module:
    """A model in which every layer shows in the output, as it would after training."""
    model = architecture.build().eval().requires_grad_(False)
    for parameter in model.parameters():
        if parameter.numel() > 1 and parameter.is_floating_point() and parameter.std() == 0:
            parameter.add_(0.1 * torch.randn_like(parameter))
    norms = [m for m in model.modules() if isinstance(m, nn.modules.batchnorm._BatchNorm)]
    for norm in norms:
        norm.momentum = 1.0
        norm.training = True
    if norms:
        model(*example)
    for norm in norms:
        if norm.running_var is not None:
            norm.running_var.add_(norm.running_var.mean())
    return model.eval()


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
        sizes = {axis: both[axis in varied] for axis, both in architecture.sizes.items()}
        inputs = _inputs(architecture, sizes)
        try:
            module(*inputs)
        except (AssertionError, RuntimeError):
            continue
        return varied, inputs
    raise RuntimeError("the captured program does not run")


def _capture(architecture: Architecture, folder: Path) -> dict[str, Any]:
    torch.manual_seed(0)
    example = _inputs(architecture, {axis: both[0] for axis, both in architecture.sizes.items()})
    model = _prepared(architecture, example)
    shapes = torch.export.ShapesCollection()
    for given, tensor in zip(architecture.inputs, example, strict=True):
        named = [i for i, axis in enumerate(given.shape) if isinstance(axis, str)]
        shapes[tensor] = dict.fromkeys(named, torch.export.Dim.AUTO)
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
