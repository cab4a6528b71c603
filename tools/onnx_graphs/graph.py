"""Builds a graph a node at a time, in the spelling of one opset."""

from __future__ import annotations

import random
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper


class Graph:
    def __init__(self, seed: int) -> None:
        self.random = random.Random(seed)
        self.arrays = np.random.default_rng(seed)
        self.opset = self.pick(7, 9, 10, 11, 11, 12, 13, 13, 14, 17, 18, 19, 21, 23)
        self.shortest_side = 0  # of the newest images, over all inputs
        self.nodes: list[onnx.NodeProto] = []
        self.weights: list[onnx.TensorProto] = []

    def pick(self, *choices: Any) -> Any:
        return self.random.choice(choices)

    def picks(self, count: int, *choices: Any) -> list[Any]:
        return self.random.choices(choices, k=count)

    def constant(self, value: Any, dtype: Any = np.int64) -> str:
        name = f"w{len(self.weights)}"
        self.weights.append(numpy_helper.from_array(np.array(value, dtype), name))
        return name

    def floats(self, value: Any) -> str:
        return self.constant(value, np.float32)

    def weight(self, *shape: int) -> str:
        return self.floats(self.arrays.normal(0, 0.5, shape))

    def several(self, count: int, op: str, *inputs: str, **attributes: Any) -> list[str]:
        outputs = [f"v{len(self.nodes)}_{i}" for i in range(count)]
        self.nodes.append(helper.make_node(op, inputs, outputs, **attributes))
        return outputs

    def __call__(self, op: str, *inputs: str, **attributes: Any) -> str:
        return self.several(1, op, *inputs, **attributes)[0]

    def since(self, opset: int, value: Any) -> Any:
        """An attribute's value, or None where the opset lacks it."""
        return value if self.opset >= opset else None

    def with_axes(self, op: str, x: str, axes: list[int], **attributes: Any) -> str:
        if self.opset >= (18 if op.startswith("Reduce") and op != "ReduceSum" else 13):
            return self(op, x, self.constant(axes), **attributes)
        return self(op, x, axes=axes, **attributes)

    def model(self, shape: list[int | str], output: str) -> onnx.ModelProto:
        graph = helper.make_graph(
            self.nodes,
            "random",
            [helper.make_tensor_value_info("x", onnx.TensorProto.FLOAT, shape)],
            [helper.make_tensor_value_info(output, onnx.TensorProto.FLOAT, None)],
            self.weights,
        )
        opsets = [helper.make_opsetid("", self.opset)]
        return helper.make_model(graph, opset_imports=opsets, ir_version=10)
