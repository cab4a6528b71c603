"""`custom_translation_table`: the user's own meaning for an op."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch.fx import GraphModule, Node

from .._errors import Refusal, UsageError, first_line, refused
from . import functions
from .exporting import Capture
from .fx import Invocation, Tagged, Value, op_name
from .rescue import trace_in_place_of


@dataclass(frozen=True)
class CustomNode:
    """Makes an op one ONNX node of your own domain.

    The op's tensor arguments are the node's inputs, and the others its attributes, under their
    names in the op's schema.
    """

    domain: str
    op_type: str
    version: int = 1

    def __post_init__(self) -> None:
        if self.domain in ("", "ai.onnx") or not self.op_type:
            raise UsageError("a CustomNode needs an op type, and a domain other than ONNX's own")


def _overloads(key: Any) -> list[Any]:
    key = getattr(key, "_opoverload", key)  # what torch.library.custom_op returns
    if isinstance(key, str):
        namespace, _, path = key.partition("::")
        target: Any = torch.ops
        for part in (namespace, *path.split(".")):
            target = getattr(target, part, None)
        key = target or key
    if isinstance(key, torch._ops.OpOverloadPacket):
        return [getattr(key, name) for name in key.overloads()]
    if isinstance(key, torch._ops.OpOverload):
        return [key]
    raise UsageError(
        f"custom_translation_table: {key!r} is not an op like torch.ops.aten.add.Tensor"
    )


def _is_name(argument: Any) -> bool:
    return isinstance(argument, Tagged) and argument.tag == "name"


def _schema_type(argument: Any) -> str:
    if isinstance(argument, list):
        return f"{_schema_type(argument[0]) if argument else 'int'}[]"
    if argument is None or _is_name(argument):
        return "Tensor?" if argument is None else "Tensor"
    return "ScalarType" if isinstance(argument, Tagged) else type(argument).__name__


class Translations:
    def __init__(self, table: Mapping[Any, Any] | None) -> None:
        self.functions: dict[Any, Callable[..., Any]] = {}  # written in torch ops
        self.nodes: dict[str, str] = {}  # as the native option `custom_nodes`
        self.versions: dict[str, int] = {}  # by domain
        self.onnx_functions: dict[Any, Any] = {}
        self._made_up: dict[tuple[str, str], str] = {}
        for key, value in (table or {}).items():
            if isinstance(value, list | tuple) and len(value) == 1:
                value = value[0]
            for op in _overloads(key):
                self._add(op, value)

    def _add(self, op: Any, value: Any) -> None:
        if isinstance(value, CustomNode):
            self.nodes[op_name(op)] = f"{value.domain}::{value.op_type}"
            self.versions[value.domain] = value.version
        elif hasattr(value, "to_function_proto"):
            self.onnx_functions[op] = value
        elif callable(value):
            self.functions[op] = self.functions[op.overloadpacket] = value
        else:
            raise UsageError(
                f"custom_translation_table: map {op} to one function or opcast.CustomNode, "
                f"not to {value!r}"
            )

    def op_for(self, node: str, signature: str) -> str:
        """The name of a made-up op that becomes the node `domain::type`."""
        op = self._made_up.setdefault((node, signature), f"opcast::node{len(self._made_up)}")
        self.nodes[op] = node
        return op

    def nodes_by_op(self) -> dict[str, str]:
        """For TorchScript, where a function can only take the op's arguments as they are."""
        return self.nodes | {
            op_name(op): functions.qualified_name(function)
            for op, function in self.onnx_functions.items()
        }

    def require_no_functions(self) -> None:
        if self.functions:
            raise UsageError(
                "custom_translation_table: a function in torch ops cannot replace an op inside "
                "TorchScript; export the module before it is scripted, or use opcast.CustomNode"
            )

    def replacements(self, capture: Capture) -> dict[Node, GraphModule]:
        modules = capture.program.graph_module.modules() if self.functions else ()
        return {
            node: self._traced(node)
            for module in modules
            if isinstance(module, GraphModule)
            for node in module.graph.nodes
            if node.op == "call_function" and node.target in self.functions
        }

    def _traced(self, node: Node) -> GraphModule:
        subject = f"the translation of {op_name(node.target)}"
        try:
            module = trace_in_place_of(node, self.functions[node.target], high_level=True)
        except Exception as error:
            advice = "write it in torch ops, or decorate it with @onnxscript.script()"
            raise refused(Refusal(f"{subject} failed: {first_line(error)}", advice)) from error
        results = module.graph.output_node().all_input_nodes
        got, wanted = (_types(v) for v in ([n.meta.get("val") for n in results], node.meta["val"]))
        if len(got) == len(wanted) and got != wanted:
            reason = f"{subject} returns {', '.join(got)}, where the op gives {', '.join(wanted)}"
            raise refused(Refusal(reason, "make the two agree"))
        return module

    def custom_calls(self, node: Node, call: Invocation) -> list[Invocation]:
        if node.target in self.onnx_functions:
            return self._function_call(node, call, self.onnx_functions[node.target])
        if call.op.startswith("onnx_symbolic::") and node.kwargs.get("domain"):
            return [self._symbolic_call(node, call)]
        return [call]

    def _as_node(self, call: Invocation, name: str, arguments: dict[str, Any]) -> Invocation:
        """A call of a made-up op whose schema lists exactly the node's inputs and attributes."""
        parameters = ", ".join(f"{_schema_type(value)} {key}" for key, value in arguments.items())
        returns = ", ".join("Tensor[]" if r.kind == "list" else "Tensor" for r in call.results)
        signature = f"({parameters}) -> ({returns})"
        op = self.op_for(name, signature)
        return call._replace(op=op, arguments=list(arguments.items()), schema=op + signature)

    def _function_call(self, node: Node, call: Invocation, function: Any) -> list[Invocation]:
        signature = inspect.signature(function.function)
        try:
            bound = signature.bind(
                *(value for key, value in call.arguments if not key),
                **{key: value for key, value in call.arguments if key},
            )
        except TypeError as error:
            reason = f"the translation of {call.op} does not take the op's arguments: {error}"
            raise refused(Refusal(reason, origin=call.origin)) from None
        proto, calls, arguments = function.to_function_proto(), [], dict(bound.arguments)
        values = [operand.meta["val"] for operand in node.all_input_nodes]
        dtype = next((v.dtype for v in values if isinstance(v, torch.Tensor)), torch.float32)
        for key, value in arguments.items():
            if key in proto.input and isinstance(value, int | float):
                like = Value(
                    "tensor", f"{call.origin.name}.{key}", str(dtype).removeprefix("torch.")
                )
                operands = [("", value), ("dtype", Tagged("dtype", like.dtype))]
                origin = replace(call.origin, name=like.name)
                calls.append(Invocation("aten::scalar_tensor", operands, [like], "", origin))
                arguments[key] = Tagged("name", like.name)
            elif signature.parameters[key].annotation in (float, "float") and type(value) is int:
                arguments[key] = float(value)
        return [*calls, self._as_node(call, functions.qualified_name(function), arguments)]

    def _symbolic_call(self, node: Node, call: Invocation) -> Invocation:
        """torch.onnx.ops.symbolic, which packs its attributes into one list for each type."""
        options: Mapping[str, Any] = node.kwargs
        pools = {"i": options["attr_ints"], "f": options["attr_floats"], "s": options["attr_strs"]}
        arguments = {f"input{i}_": value for i, value in enumerate(call.arguments[0][1])}
        described = (options[key] for key in ("attr_keys", "attr_types", "attr_pos"))
        for key, kind, (start, end) in zip(*described, strict=True):
            values = list(pools[kind[0]][start:end])
            arguments[key] = values if len(kind) > 1 else values[0]
        self.versions[options["domain"]] = options.get("version") or 1
        return self._as_node(call, f"{options['domain']}::{node.args[1]}", arguments)


def _types(values: Any) -> list[str]:
    return [
        f"{str(value.dtype).removeprefix('torch.')} of rank {value.dim()}"
        for value in torch.utils._pytree.tree_leaves(values)
        if isinstance(value, torch.Tensor)
    ]
