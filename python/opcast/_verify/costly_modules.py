"""Finds the modules whose lower precision adds most to a file's error.

The model is compiled once more in float32. Each call in the file is then fed that copy's exact
tensors, which shows the error that the call adds by itself. Last, the copy runs with only one
module's errors added, which shows how much of them reaches the outputs.
"""

from __future__ import annotations

import math
import time
from collections import defaultdict
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from .. import _native
from .._options import PrecisionOptions, WriteOptions
from .._run import sessions
from .._run.program import Program
from .divergence import _call_of, _operands, _origin_of
from .edited_models import literal_session, load_proto
from .rounding import relative_error

# Compiles the model as it was for the file, but with these options.
Baseline = Callable[[PrecisionOptions], _native.Compiled]

_MOST_LISTED = 5
# Each module costs a run, so on a large model only the likeliest get one.
_FEWEST_TRIED = 8
_SECONDS_FOR_MORE = 20
_FLOAT_TYPES = (1, 10)  # TensorProto's float32 and float16
_OWN = "/own"


@dataclass(frozen=True)
class ModuleCost:
    module: str  # as `keep_precision` takes it
    error: float  # of the outputs, if no other module had a lower precision


class _Graph:
    def __init__(self, model: str | bytes) -> None:
        self.proto = load_proto(model, "finding the costly modules")
        graph = self.proto.graph
        self.outputs = [port.name for port in graph.output]
        self.types = {i.name: i.type.tensor_type for i in (*graph.value_info, *graph.output)}
        self.producers = {name: node for node in graph.node for name in node.output}
        self.results = self._results()

    def _results(self) -> dict[str, str]:
        """For each call, the last float tensor that it hands on and that depends on an input."""
        graph = self.proto.graph
        calls = [_call_of(_origin_of(node)) for node in graph.node]
        users = defaultdict(set)
        for node, call in zip(graph.node, calls, strict=True):
            for name in _operands(node):
                users[name].add(call)
        varying, results = {port.name for port in graph.input}, {}
        for node, call in zip(graph.node, calls, strict=True):
            if varying.isdisjoint(_operands(node)):
                continue
            varying.update(node.output)
            for name in node.output:
                leaves = name in self.outputs or users[name] - {call}
                is_float = name in self.types and self.types[name].elem_type in _FLOAT_TYPES
                if call and leaves and is_float:
                    results[call] = name
        return results

    def module_of(self, tensor: str) -> str:
        node = self.producers[tensor]
        # The rounding after an integer layer's Relu is that layer's doing.
        chain = [node]
        for kinds in (("DequantizeLinear",), ("QuantizeLinear",), ("Relu", "Clip")):
            if chain[-1].op_type in kinds and chain[-1].input[0] in self.producers:
                chain.append(self.producers[chain[-1].input[0]])
        origin = _origin_of(chain[-1] if len(chain) > 2 else node)
        return origin.module if origin else ""

    def cut(self, tensor: str) -> None:
        """The tensor's producer gives it under another name, as a new output."""
        node = self.producers[tensor]
        node.output[list(node.output).index(tensor)] = tensor + _OWN
        self.proto.graph.output.add(name=tensor + _OWN)

    def add_input(self, name: str, like: str) -> None:
        port = self.proto.graph.input.add(name=name)
        port.type.tensor_type.elem_type = self.types[like].elem_type


def _run(session: Any, feeds: Mapping[str, Any]) -> dict[str, Any]:
    names = (port.name for port in session.get_outputs())
    return dict(zip(names, sessions.run(session, feeds), strict=True))


def _may_agree(a: Any, b: Any) -> bool:
    sizes = [[size.dim_value for size in each.shape.dim] for each in (a, b)]
    return len(sizes[0]) == len(sizes[1]) and all(
        m == n or 0 in (m, n) for m, n in zip(*sizes, strict=True)
    )


def _own_errors(
    lowered: _Graph, pairs: Mapping[str, str], feeds: Mapping[str, Any], exact: Mapping[str, Any]
) -> dict[str, Any]:
    """What each call adds to exact operands, by the name of its result in the float32 copy."""
    given = dict(feeds)
    for tensor, twin in pairs.items():
        lowered.cut(tensor)
        lowered.add_input(tensor, tensor)
        given[tensor] = exact[twin + _OWN]
    own = _run(literal_session(lowered.proto), given)
    return {
        twin: np.where(value == given[tensor], 0, value - given[tensor]).astype(np.float32)
        for tensor, twin in pairs.items()
        if (value := own[tensor + _OWN]).shape == given[tensor].shape
    }


def costly_modules(
    model: str | bytes, baseline: Baseline, feeds: Mapping[str, Any]
) -> list[ModuleCost]:
    options = WriteOptions()
    with Program(baseline(PrecisionOptions("float32")), options)._as_loadable(options) as copy:
        lowered, wide = _Graph(model), _Graph(copy)
    pairs = {
        tensor: twin
        for call, tensor in lowered.results.items()
        if (twin := wide.results.get(call)) and _may_agree(lowered.types[tensor], wide.types[twin])
    }
    modules = {twin: lowered.module_of(tensor) for tensor, twin in pairs.items()}
    ports = zip(lowered.proto.graph.input, wide.proto.graph.input, strict=True)
    plain = {theirs.name: feeds.get(ours.name) for ours, theirs in ports}
    for twin in pairs.values():
        wide.cut(twin)
        wide.add_input(twin + "/error", twin)
        # onnxruntime sorts the nodes itself.
        wide.proto.graph.node.add(
            op_type="Add", input=[twin + _OWN, twin + "/error"], output=[twin]
        )
        plain[twin + "/error"] = np.zeros((), np.float32)

    session = literal_session(wide.proto)
    with np.errstate(all="ignore"):
        exact = _run(session, plain)
        by_module: dict[str, dict[str, Any]] = defaultdict(dict)
        own_error: dict[str, float] = defaultdict(float)
        for twin, error in _own_errors(lowered, pairs, feeds, exact).items():
            if modules[twin] and error.any():
                by_module[modules[twin]][twin + "/error"] = error
                own_error[modules[twin]] += relative_error(
                    exact[twin + _OWN] + error, exact[twin + _OWN]
                )
        costs: list[ModuleCost] = []
        deadline = time.monotonic() + _SECONDS_FOR_MORE
        for module in sorted(own_error, key=own_error.__getitem__, reverse=True):
            if len(costs) >= _FEWEST_TRIED and time.monotonic() > deadline:
                break
            outputs = _run(session, plain | by_module[module])
            errors = (_error_of(outputs[name], exact[name]) for name in wide.outputs)
            costs.append(ModuleCost(module, max(errors)))
    costs.sort(key=lambda cost: cost.error, reverse=True)
    return [cost for cost in costs[:_MOST_LISTED] if cost.error > 0]


def _error_of(actual: Any, expected: Any) -> float:
    if not isinstance(expected, np.ndarray):
        return 0.0
    return relative_error(actual, expected) if actual.shape == expected.shape else math.inf
