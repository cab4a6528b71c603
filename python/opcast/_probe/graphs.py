"""Small float32 graphs, whose right results onnxruntime gives with its optimiser off."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx
from onnx import defs, helper, numpy_helper

from .._errors import RunError
from .._run import sessions
from .judge import Judge
from .models import described, model_of
from .samples import Array

Shape = tuple[int, ...]


class Graph:
    """With `dynamic`, the first and the last axis of the first input have no fixed size."""

    def __init__(self, opset: int, *, dynamic: bool = False) -> None:
        self.opset, self._dynamic = opset, dynamic
        self._random = np.random.default_rng(0)
        self._nodes: list[onnx.NodeProto] = []
        self._weights: list[onnx.TensorProto] = []
        self._feeds: dict[str, Array] = {}

    def values(self, shape: Shape, low: float = -2, high: float = 2) -> Array:
        """Evenly spread and shuffled, so that no two are so close that rounding could swap them."""
        spread = np.linspace(low, high, math.prod(shape) + 3, dtype=np.float32)[1:-2]
        return self._random.permutation(spread).reshape(shape)

    def input(self, array: Array) -> str:
        name = f"x{len(self._feeds)}"
        self._feeds[name] = array
        return name

    def constant(self, values: Any, dtype: Any = None) -> str:
        name = f"w{len(self._weights)}"
        self._weights.append(numpy_helper.from_array(np.asarray(values, dtype), name))
        return name

    def computed(self, values: Any) -> str:
        """Integers that follow from the first input's size, as a dynamic model's do."""
        size = self.add("Gather", [self.add("Shape", ["x0"])[0], self.constant(0)])[0]
        offsets = np.asarray(values) - self._feeds["x0"].shape[0]
        return self.add("Add", [size, self.constant(offsets)])[0]

    def add(self, op: str, inputs: Sequence[str], outputs: int = 1, **attributes: Any) -> list[str]:
        """Takes the operands of opset 18, and makes attributes of those that were ones before."""
        inputs = list(inputs)
        if defs.has(op, self.opset):
            known = defs.get_schema(op, self.opset).attributes
            name = next((name for name in ("axes", "split") if name in known), None)
            weights = {weight.name: weight for weight in self._weights}
            if name and len(inputs) == 2 and inputs[1] in weights:
                attributes[name] = numpy_helper.to_array(weights[inputs.pop()]).tolist()
        names = [f"y{len(self._nodes)}_{index}" for index in range(outputs)]
        self._nodes.append(helper.make_node(op, inputs, names, **attributes))
        return names

    def model(self, outputs: Sequence[str]) -> onnx.ModelProto:
        inputs = [described(*feed) for feed in self._feeds.items()]
        axes = inputs[0].type.tensor_type.shape.dim
        if self._dynamic and axes:
            axes[-1].dim_param, axes[0].dim_param = "last", "first"
        ports = map(helper.make_empty_tensor_value_info, outputs)
        used = {name for node in self._nodes for name in node.input}
        weights = [weight for weight in self._weights if weight.name in used]
        return model_of(
            helper.make_graph(self._nodes, "probe", inputs, [*ports], weights), self.opset
        )

    def results(self, outputs: Sequence[str]) -> list[Array] | None:
        """None for a graph that makes no sense, or that the opset cannot say."""
        try:
            model = self.model(outputs).SerializeToString()
            session = sessions.open_session(model, optimize=False, threads=1)
            return sessions.run(session, self._feeds)
        except RunError:
            return None

    def fails(self, outputs: Sequence[str], judge: Judge, tolerance: float = 1e-3) -> bool:
        wanted = self.results(outputs)
        if wanted is None:
            return False
        model = self.model(outputs)
        for port, array in zip(model.graph.output, wanted, strict=True):
            port.CopyFrom(described(port.name, array))
            for axis, size in enumerate(port.type.tensor_type.shape.dim if self._dynamic else ()):
                size.dim_param = f"{port.name}_{axis}"
        return not judge.passes(model, self._feeds, wanted, tolerance)
