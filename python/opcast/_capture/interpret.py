"""Runs a captured graph node by node in PyTorch."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch.fx import Interpreter, Node

from .exporting import Capture
from .model_state import as_result

Observer = Callable[[Node, Any], None]


class _WithoutAssertions(Interpreter):
    """The ONNX model has no assertions either."""

    observe: Observer | None = None

    def run_node(self, node: Node) -> Any:
        if str(node.target).startswith(("aten._assert", "aten.sym_constrain")):
            return None
        value = super().run_node(node)
        if self.observe and node.op == "call_function":
            self.observe(node, value)
        return value


def interpret(
    capture: Capture, inputs: Sequence[Any], observe: Observer | None = None
) -> tuple[list[torch.Tensor], dict[str | int, torch.Tensor]]:
    """The flat outputs, and the final value of each input (by position) and buffer (by name)."""
    signature, weights = capture.program.graph_signature, capture.weights()
    placeholders = capture.program.graph.find_nodes(op="placeholder")
    remaining = iter(enumerate(inputs))
    operands, keys = [], dict[str, str | int]()
    for spec, node in zip(signature.input_specs, placeholders, strict=True):
        if hasattr(spec.arg, "value"):
            value = spec.arg.value
        elif spec.kind.name == "USER_INPUT":
            keys[node.name], value = next(remaining)
            value = value.clone() if isinstance(node.meta["val"], torch.Tensor) else int(value)
        else:
            value = weights.get(spec.target or "")
            if spec.kind.name != "PARAMETER" and isinstance(value, torch.Tensor):
                keys[node.name] = (spec.target or "").removeprefix(capture.prefix)
                value = value.clone()
        operands.append(value)
    finals = {
        keys[n.name]: v for n, v in zip(placeholders, operands, strict=True) if n.name in keys
    }

    interpreter = _WithoutAssertions(capture.program.graph_module)
    interpreter.observe, interpreter.extra_traceback = observe, False
    with torch.no_grad(), torch.random.fork_rng(devices=[]):
        results = interpreter.run(*operands, enable_io_processing=False)
    outputs = []
    for output, value in zip(signature.output_specs, results, strict=True):
        if output.kind.name.endswith("MUTATION") and output.target:
            finals[keys.get(output.target, output.target.removeprefix(capture.prefix))] = value
        elif output.kind.name == "USER_OUTPUT" and value is not None:
            outputs.append(as_result(value))
    return outputs, finals
