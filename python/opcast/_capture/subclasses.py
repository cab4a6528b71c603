"""Weights of a tensor subclass that wraps plain tensors, as torchao's quantised weights do."""

from __future__ import annotations

import torch
from torch.fx import Node

from .exporting import Capture


def unwraps(node: Node) -> bool:
    """Whether the call takes one of the plain tensors out of its wrapper."""
    return str(node.target) == "export.access_subclass_inner_tensor.default"


def wrapper_weights(capture: Capture) -> dict[str, tuple[str, torch.Tensor]]:
    """Those that the graph only unwraps, with their PyTorch names, by their names in the graph."""
    weights = capture.weights()
    targets = {spec.arg.name: spec.target for spec in capture.program.graph_signature.input_specs}
    return {
        node.name: (target.removeprefix(capture.prefix), weights[target])
        for node in capture.program.graph.find_nodes(op="placeholder")
        if (target := targets.get(node.name))
        and hasattr(weights.get(target), "__tensor_flatten__")
        and all(map(unwraps, node.users))
    }
