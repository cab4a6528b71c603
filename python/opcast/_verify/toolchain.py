"""Runs the file under test on a vendor's toolchain, and finds where that goes wrong."""

from __future__ import annotations

import os
import tempfile
from collections.abc import Mapping
from dataclasses import dataclass
from types import SimpleNamespace
from typing import Any

from .._errors import FormatError, RunError, first_line
from .._run import sessions
from .._run.compare import compare
from .._run.runner import Runner
from .divergence import Divergence, _all_tensors, _operands, _origin_of


@dataclass(frozen=True)
class _Port:
    name: str
    type: str
    shape: list[int | str | None]


def _port(onnx: Any, info: Any) -> _Port:
    kind = info.type.WhichOneof("value")
    if kind != "tensor_type":
        raise RunError(f"'{info.name}' is no plain tensor, which only onnxruntime can be given")
    tensor = info.type.tensor_type
    shape = [
        d.dim_value if d.HasField("dim_value") else d.dim_param or None for d in tensor.shape.dim
    ]
    dtype = onnx.TensorProto.DataType.Name(tensor.elem_type).lower()
    return _Port(info.name, f"tensor({dtype})", shape)


class ToolchainSession:
    """Stands in for an onnxruntime session. `dtype` is the one that floats are computed in, if not
    their own. Where the toolchain can only compile, onnxruntime gives the values."""

    def __init__(self, path: str, runner: Runner, dtype: str = "") -> None:
        self._onnx = sessions.require_module("onnx", "verify --runtime")
        self._path, self._runner, self.dtype = path, runner, dtype
        self.only_compiles = False
        try:
            self._proto = self._onnx.load(path, "protobuf", load_external_data=False)
        except Exception as error:
            raise FormatError(f"cannot read {path}: {first_line(error)}") from error
        weights = {weight.name for weight in self._proto.graph.initializer}
        self._inputs = [
            _port(self._onnx, x) for x in self._proto.graph.input if x.name not in weights
        ]

    def get_inputs(self) -> list[_Port]:
        return self._inputs

    def get_outputs(self) -> list[_Port]:
        return [_port(self._onnx, info) for info in self._proto.graph.output]

    def get_overridable_initializers(self) -> list[_Port]:
        return []

    def get_modelmeta(self) -> Any:
        entries = {entry.key: entry.value for entry in self._proto.metadata_props}
        return SimpleNamespace(custom_metadata_map=entries)

    def run(self, unused_names: None, feeds: Mapping[str, Any]) -> list[Any]:
        outputs = self._runner.run(self._path, feeds)
        if outputs is None:
            self.only_compiles = True
            return sessions.run(sessions.open_session(self._path), feeds)
        if len(outputs) != len(self._proto.graph.output):
            raise RunError(f"{self._runner.name} gave {len(outputs)} outputs")
        return outputs

    def first_wrong_node(self, given: Mapping[str, Any]) -> Divergence | None:
        """The first that the toolchain rejects, or on which it differs from onnxruntime.

        Exposing inner tensors would stop its optimiser from making the mistake. So the graph is
        cut short after one node at a time, which is found by bisection.
        """
        graph, tensors = _all_tensors(self._path, given)
        feeds = {port.name: sessions.as_feed(port, given[port.name]) for port in self._inputs}
        producers = {name: node for node in graph.node for name in node.output}
        order = {name: index for index, name in enumerate(producers)}

        def ancestors(name: str) -> set[str]:
            found, pending = set[str](), [name]
            while pending:
                if (each := pending.pop()) in producers and each not in found:
                    found.add(each)
                    pending += _operands(producers[each])
            return found

        def fault(name: str) -> str:
            return self._fault(graph, ancestors(name), name, tensors[name], feeds)

        outputs = (port.name for port in self._proto.graph.output if port.name in producers)
        culprit, problem = next(((n, p) for n in outputs if (p := fault(n))), ("", ""))
        cleared = {name for name in producers if not hasattr(tensors.get(name), "shape")}
        while suspects := sorted(ancestors(culprit) - cleared - {culprit}, key=order.__getitem__):
            middle = suspects[len(suspects) // 2]
            if found := fault(middle):
                culprit, problem = middle, found
            else:
                cleared |= ancestors(middle)
        if not problem:
            return None
        node = producers[culprit]
        return Divergence(node.name or culprit, node.op_type, problem, _origin_of(node))

    def _fault(
        self, graph: Any, kept: set[str], name: str, wanted: Any, feeds: Mapping[str, Any]
    ) -> str:
        """What goes wrong in the part of the graph that computes `name`."""
        helper = self._onnx.helper
        nodes = [node for node in graph.node if kept.intersection(node.output)]
        used = {operand for node in nodes for operand in _operands(node)}
        if not used & feeds.keys():
            return ""  # Some toolchains take no model without inputs.
        result = helper.make_tensor_value_info(
            name, helper.np_dtype_to_tensor_dtype(wanted.dtype), [None] * wanted.ndim
        )
        inputs = [port for port in graph.input if port.name in used & feeds.keys()]
        weights = [weight for weight in self._weights() if weight.name in used]
        part = helper.make_model(
            helper.make_graph(nodes, "part", inputs, [result], weights),
            opset_imports=self._proto.opset_import,
            ir_version=self._proto.ir_version,
        )
        with tempfile.TemporaryDirectory(prefix="opcast-") as folder:
            path = os.path.join(folder, "part.onnx")
            self._onnx.save(part, path, save_as_external_data=True, location="part.onnx.data")
            try:
                got = self._runner.run(path, {port.name: feeds[port.name] for port in inputs})
            except RunError as error:
                return str(error)
        difference = compare(got[0], wanted, self.dtype) if got else None
        if difference is None or not difference.problem:
            return ""
        return f"{difference.problem}, by up to {difference.max_absolute_error:.3g}"

    def _weights(self) -> Any:
        self._onnx.load_external_data_for_model(self._proto, os.path.dirname(self._path))
        return self._proto.graph.initializer
