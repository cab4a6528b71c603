"""Walks an FX graph into the plain records that the native module reads.

The records mirror src/aten/exported_program.h, and src/binding/fx_program.cpp reads them.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import torch
from torch.fx import GraphModule, Node

from .. import _native
from .._errors import Origin, Refusal, refused
from .exporting import Capture
from .internals import op_name
from .sizes import SizeNames
from .source import origin_of_stack_text
from .subclasses import unwraps, wrapper_weights


class Value(NamedTuple):
    kind: str
    name: str = ""
    dtype: str = "float32"
    shape: Sequence[int | str] = ()
    strides: Sequence[int] = ()
    items: Sequence[Value] = ()


class Tagged(NamedTuple):
    """An argument that is not a Python literal: a "name", a "dtype" or a "graph"."""

    tag: str
    payload: Any


class Invocation(NamedTuple):
    op: str
    arguments: list[tuple[str, Any]]
    results: list[Value]
    schema: str
    origin: Origin


class Input(NamedTuple):
    kind: str  # "user", "parameter", "buffer", "constant_tensor" or "baked"
    name: str
    value: Any = None


class Output(NamedTuple):
    kind: str  # "user", "mutation" or "ignored"
    name: str = ""


class Graph(NamedTuple):
    inputs: list[Value]
    calls: list[Invocation]
    outputs: list[Any]


# Calls to replace by the graph of a function, which takes the call's node arguments in order.
Replacements = Mapping[Node, GraphModule]
# Returns a call as it is, or as the user's own ONNX node.
Customiser = Callable[[Node, Invocation], list[Invocation]]


def _without_torch(value: Any) -> str:
    return str(value).removeprefix("torch.")


class Walker:
    """`nodes` maps the name in each call's origin back to its node."""

    def __init__(self, capture: Capture, replacements: Replacements, customise: Customiser) -> None:
        self._customise = customise
        self._prefix = capture.prefix
        self._replacements = replacements
        self._constants: list[tuple[Value, str, torch.Tensor]] = []
        self._wrappers = wrapper_weights(capture)
        self._capture = capture
        self.sizes = SizeNames(capture)
        self.nodes: dict[str, Node] = {}

    def model(self, input_names: Sequence[str]) -> _native.Model:
        program = self._capture.program
        graph = self._graph(program.graph_module, "")
        names = iter(input_names)
        weights = self._capture.weights()
        inputs: list[Input] = []
        position = 0
        for index, spec in enumerate(program.graph_signature.input_specs):
            kind, value = spec.kind.name, graph.inputs[index]
            if kind == "USER_INPUT" and hasattr(spec.arg, "value"):
                graph.inputs[index] = Value("none", value.name)
                inputs.append(Input("baked", value.name, self._argument(spec.arg.value, {})))
            elif kind == "USER_INPUT":
                shape = self.sizes.declared(position, value.shape)
                graph.inputs[index] = value._replace(shape=shape)
                inputs.append(Input("user", next(names, value.name)))
                position += 1
            elif value.name in self._wrappers:
                inputs.append(Input("baked", value.name))
            elif kind in ("PARAMETER", "BUFFER", "CONSTANT_TENSOR") and spec.target is not None:
                name = spec.target.removeprefix(self._prefix)
                inputs.append(Input(kind.lower(), name, _weight(name, weights[spec.target])))
            else:
                inputs.append(Input("baked", value.name))
        for value, name, tensor in self._constants:
            graph.inputs.append(value)
            inputs.append(Input("constant_tensor", name, tensor))

        placeholders = {s.target: s.arg.name for s in program.graph_signature.input_specs}
        outputs = []
        for result, argument in zip(
            program.graph_signature.output_specs, graph.outputs, strict=True
        ):
            if result.kind.name.endswith("MUTATION"):
                outputs.append(Output("mutation", placeholders.get(result.target, result.target)))
            elif result.kind.name == "USER_OUTPUT" and not isinstance(argument, str | None):
                outputs.append(Output("user"))
            else:
                outputs.append(Output("ignored"))
        return _native.fx_model(graph, inputs, outputs, self.sizes.symbols, self.sizes.metadata())

    def _graph(self, module: GraphModule, scope: str) -> Graph:
        placeholders = module.graph.find_nodes(op="placeholder")
        inputs = [self._value(node.meta.get("val"), node.name) for node in placeholders]
        calls: list[Invocation] = []
        names = [Tagged("name", node.name) for node in placeholders]
        outputs = self._walk(module, names, calls, scope, None)
        return Graph(inputs, calls, outputs if isinstance(outputs, list) else [outputs])

    def _walk(
        self,
        module: GraphModule,
        inputs: Sequence[Any],
        calls: list[Invocation],
        scope: str,
        caller: Origin | None,
    ) -> Any:
        """Appends the module's calls. Those of a replacement take the origin of its `caller`."""
        known = dict(zip(module.graph.find_nodes(op="placeholder"), inputs, strict=True))
        for node in module.graph.nodes:
            if node.op == "output":
                return self._argument(node.args[0], known)
            if node.op == "get_attr":
                known[node] = self._attribute(module, node, scope)
            elif node.target is operator.getitem and isinstance(known[node.args[0]], list):
                known[node] = known[node.args[0]][node.args[1]]
            elif not scope and unwraps(node) and node.args[0].name in self._wrappers:
                name, wrapper = self._wrappers[node.args[0].name]
                name, inner = f"{name}.{node.args[1]}", getattr(wrapper, node.args[1])
                self._constants.append((self._value(inner, node.name), name, _weight(name, inner)))
                known[node] = Tagged("name", node.name)
            elif node.op == "call_function":
                name = scope + node.name
                origin = replace(caller or origin_of(node, self._prefix), name=name)
                self.nodes[name] = node
                if (body := self._replacements.get(node)) is not None:
                    operands = [known[operand] for operand in node.all_input_nodes]
                    known[node] = self._walk(body, operands, calls, f"{name}.", origin)
                else:
                    calls += self._customise(node, self._call(node, origin, known))
        return None

    def _attribute(self, module: GraphModule, node: Node, scope: str) -> Any:
        value = operator.attrgetter(str(node.target))(module)
        if isinstance(value, GraphModule):
            return Tagged("graph", self._graph(value, f"{scope}{node.name}."))
        if isinstance(value, torch.Tensor):
            self._constants.append(
                (self._value(value, scope + node.name), scope + node.name, value)
            )
            return Tagged("name", scope + node.name)
        return str(value)

    def _call(self, node: Node, origin: Origin, known: dict[Node, Any]) -> Invocation:
        arguments = [("", self._argument(argument, known)) for argument in node.args]
        arguments += [(key, self._argument(value, known)) for key, value in node.kwargs.items()]
        schema = getattr(node.target, "_schema", None)
        value = self._value(node.meta.get("val"), origin.name)
        known[node] = _reference(value)
        count = len(schema.returns) if schema else None
        if count == 0 or (count is None and value.kind == "none"):
            results = []
        else:
            results = list(value.items) if count != 1 and value.kind == "list" else [value]
        op = op_name(node.target)
        text = str(schema) if schema and not op.startswith("aten::") else ""
        return Invocation(op, arguments, results, text, origin)

    def _argument(self, value: Any, known: Mapping[Node, Any]) -> Any:
        if isinstance(value, Node):
            return known[value]
        if value is None or isinstance(value, bool | int | float | complex | str):
            return value
        if isinstance(value, list | tuple):
            return [self._argument(item, known) for item in value]
        if isinstance(value, torch.dtype):
            return Tagged("dtype", _without_torch(value))
        return _without_torch(value)

    def _value(self, value: Any, name: str) -> Value:
        if isinstance(value, torch.Tensor):
            shape = [self.sizes.text(size) for size in value.shape]
            strides = value.stride() if value.layout == torch.strided else ()
            hints = [s if isinstance(s, int) else s.node.hint for s in strides]
            known = () if None in hints else [int(hint) for hint in hints]
            return Value("tensor", name, _without_torch(value.dtype), shape, known)
        if isinstance(value, bool | torch.SymBool):
            return Value("bool", name, "bool")
        if isinstance(value, int | torch.SymInt):
            return Value("int", name, "int64", [self.sizes.text(value)])
        if isinstance(value, float | torch.SymFloat):
            return Value("float", name, "float64")
        if isinstance(value, list | tuple):
            items = [self._value(item, f"{name}#{index}") for index, item in enumerate(value)]
            return Value("list", name, items=items)
        return Value("none", name)


def origin_of(node: Node, prefix: str) -> Origin:
    place = origin_of_stack_text(node.meta.get("stack_trace") or "") or Origin()
    path, kind = next(reversed(node.meta.get("nn_module_stack", {}).values()), ("", ""))
    path = f"{path}.".removeprefix(prefix).removesuffix(".")
    return replace(
        place, op=op_name(node.target), name=node.name, module=path, module_class=str(kind)
    )


def _reference(value: Value) -> Any:
    if value.kind == "list":
        return [_reference(item) for item in value.items]
    return None if value.kind == "none" else Tagged("name", value.name)


def _weight(name: str, tensor: torch.Tensor) -> torch.Tensor:
    if tensor.is_meta or isinstance(tensor, torch._subclasses.FakeTensor):
        raise refused(Refusal(f"the weight '{name}' has no data", "load the weights first"))
    if tensor.layout != torch.strided or hasattr(tensor, "__tensor_flatten__"):
        reason = f"the weight '{name}' is a sparse tensor or a tensor subclass"
        raise refused(Refusal(reason, "replace it with a plain dense tensor"))
    return tensor
