"""Carries onnxscript's `@script` functions into the model as FunctionProtos."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Any

from .._errors import Refusal, refused
from .._options import WriteOptions
from .._run.sessions import require_module

_FIRST_IR_WITH_FUNCTIONS = 8
_FIRST_IR_WITH_ATTRIBUTE_DEFAULTS = 9


def qualified_name(function: Any) -> str:
    proto = function.to_function_proto()
    return f"{proto.domain}::{proto.name}"


def protos_of(functions: Iterable[Any]) -> list[Any]:
    """With the functions that they call, each once."""
    protos = {}
    for function in functions:
        called = function.function_ir.get_called_functions().values()
        for each in (*called, function):
            proto = each.to_function_proto() if hasattr(each, "to_function_proto") else each
            protos[proto.domain, proto.name] = proto
    return list(protos.values())


def written_opset(protos: Iterable[Any]) -> int | None:
    return max((i.version for p in protos for i in p.opset_import if not i.domain), default=None)


def _nodes(nodes: Iterable[Any]) -> Iterator[Any]:
    for node in nodes:
        yield node
        for attribute in node.attribute:
            yield from _nodes(attribute.g.node)


def _same_definition(op_type: str, written: int, wanted: int) -> bool:
    """Whether the op differs between two opsets by nothing but added types."""
    onnx = require_module("onnx", "an onnxscript function")
    if not onnx.defs.has(op_type, wanted, ""):
        return False
    old, new = (onnx.defs.get_schema(op_type, opset, "") for opset in (written, wanted))
    if old.since_version == new.since_version:
        return True
    defaults = [{k: str(a.default_value) for k, a in s.attributes.items()} for s in (old, new)]
    inputs = [[port.name for port in schema.inputs] for schema in (old, new)]
    keeps_defaults = defaults[0].items() <= defaults[1].items()
    return written < wanted and inputs[0] == inputs[1] and keeps_defaults and old.doc == new.doc


def _move_to_opset(proto: Any, opset: int) -> None:
    for entry in proto.opset_import:
        if entry.domain or entry.version == opset:
            continue
        for node in _nodes(proto.node):
            if not node.domain and not _same_definition(node.op_type, entry.version, opset):
                reason = (
                    f"the function '{proto.name}' is written for opset {entry.version}, and its "
                    f"{node.op_type} is not the same op at opset {opset}"
                )
                advice = f"export at opset {entry.version}, or write it with opset{opset}"
                raise refused(Refusal(reason, advice))
        entry.version = opset


def with_functions(options: WriteOptions, protos: list[Any], opset: int) -> WriteOptions:
    if not protos:
        return options
    for proto in protos:
        _move_to_opset(proto, opset)
    # Serialised messages merge when they are joined, so the writer appends this one.
    extra = require_module("onnx", "an onnxscript function").ModelProto(functions=protos)
    has_defaults = any(proto.attribute_proto for proto in protos)
    return replace(
        options,
        extra_model_bytes=extra.SerializeToString(),
        min_ir_version=(
            _FIRST_IR_WITH_ATTRIBUTE_DEFAULTS if has_defaults else _FIRST_IR_WITH_FUNCTIONS
        ),
    )
