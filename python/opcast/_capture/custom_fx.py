"""Applies `custom_translation_table` to a graph from torch.export."""

from __future__ import annotations

import inspect
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import torch
from torch.fx import GraphModule, Node

from .._errors import Refusal, first_line, refused
from . import functions
from .custom import Translations
from .exporting import Capture
from .fx import Invocation, Tagged, Value
from .internals import op_name
from .rescue import trace_in_place_of


def _is_name(argument: Any) -> bool:
    return isinstance(argument, Tagged) and argument.tag == "name"


def _schema_type(argument: Any) -> str:
    if isinstance(argument, list):
        return f"{_schema_type(argument[0]) if argument else 'int'}[]"
    if argument is None or _is_name(argument):
        return "Tensor?" if argument is None else "Tensor"
    return "ScalarType" if isinstance(argument, Tagged) else type(argument).__name__


class FxTranslations:
    def __init__(self, table: Translations) -> None:
        self._table = table

    def replacements(self, capture: Capture) -> dict[Node, GraphModule]:
        modules = capture.program.graph_module.modules() if self._table.functions else ()
        return {
            node: self._traced(node)
            for module in modules
            if isinstance(module, GraphModule)
            for node in module.graph.nodes
            if node.op == "call_function" and node.target in self._table.functions
        }

    def _traced(self, node: Node) -> GraphModule:
        subject = f"the translation of {op_name(node.target)}"
        try:
            module = trace_in_place_of(node, self._table.functions[node.target], high_level=True)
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
        if node.target in self._table.onnx_functions:
            return self._function_call(node, call, self._table.onnx_functions[node.target])
        if call.op.startswith("onnx_symbolic::") and node.kwargs.get("domain"):
            return [self._symbolic_call(node, call)]
        return [call]

    def _as_node(self, call: Invocation, name: str, arguments: dict[str, Any]) -> Invocation:
        """A call of a made-up op whose schema lists exactly the node's inputs and attributes."""
        parameters = ", ".join(f"{_schema_type(value)} {key}" for key, value in arguments.items())
        returns = ", ".join("Tensor[]" if r.kind == "list" else "Tensor" for r in call.results)
        signature = f"({parameters}) -> ({returns})"
        op = self._table.op_for(name, signature)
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
        self._table.versions[options["domain"]] = options.get("version") or 1
        return self._as_node(call, f"{options['domain']}::{node.args[1]}", arguments)


def _types(values: Any) -> list[str]:
    return [
        f"{str(value.dtype).removeprefix('torch.')} of rank {value.dim()}"
        for value in torch.utils._pytree.tree_leaves(values)
        if isinstance(value, torch.Tensor)
    ]
