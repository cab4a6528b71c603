"""Nodes of the user's own domain, and the user's translations of an op."""

from __future__ import annotations

import inspect
from collections.abc import Mapping, Sequence
from typing import Any

import torch

from ... import _native
from ..custom import Translations
from ..functions import qualified_name
from .decisions import Decisions
from .opaque import Declared


def _schema_type(argument: Any) -> str:
    if isinstance(argument, list):
        return f"{_schema_type(argument[0]) if argument else 'int'}[]"
    if argument is None or isinstance(argument, _native.Ref):
        return "Tensor?"
    return "ScalarType" if isinstance(argument, torch.dtype) else type(argument).__name__


def record_node(
    decisions: Decisions,
    translations: Translations,
    name: str,
    arguments: Mapping[str, Any],
    results: Sequence[Declared],
) -> Any:
    """Calls a made-up op whose schema lists exactly the node's inputs and attributes."""
    parameters = ", ".join(f"{_schema_type(value)} {key}" for key, value in arguments.items())
    returns = ", ".join("Tensor[]" if each.kind == "list" else "Tensor" for each in results)
    signature = f"({parameters}) -> ({returns})"
    op = translations.op_for(name, signature)
    operator = decisions.tape.operator(op, op + signature)
    return decisions.tape.call(operator, [*arguments.values()], {}, decisions.place()[0], results)


def function_arguments(
    decisions: Decisions, function: Any, args: Sequence[Any], kwargs: Mapping[str, Any]
) -> dict[str, Any]:
    """An op's arguments, as the inputs and attributes of an onnxscript function."""
    signature, proto = inspect.signature(function.function), function.to_function_proto()
    try:
        arguments = dict(signature.bind(*args, **kwargs).arguments)
    except TypeError as error:
        reason = f"{qualified_name(function)} does not take the op's arguments: {error}"
        decisions.refuse(reason, "give it the op's parameters")
    tape = decisions.tape
    dtype = next((each.dtype for each in args if isinstance(each, _native.Ref)), "float32")
    for key, value in arguments.items():
        if key in proto.input and isinstance(value, int | float):
            op, options = tape.operator("aten::scalar_tensor", ""), {"dtype": getattr(torch, dtype)}
            arguments[key] = tape.call(op, [value], options, decisions.place()[0], None)
        elif signature.parameters[key].annotation in (float, "float") and type(value) is int:
            arguments[key] = float(value)
    return arguments


def require_same_types(
    decisions: Decisions, name: str, result: Any, declared: Sequence[Declared] | None
) -> None:
    """`result` comes from the user's translation of the op `name`."""
    tensors = result if isinstance(result, list | tuple) else [result]
    for tensor, wanted in zip(tensors, declared or (), strict=False):
        if not isinstance(tensor, torch.Tensor) or wanted.kind != "tensor":
            continue
        given = f"{str(tensor.dtype).removeprefix('torch.')} of rank {tensor.dim()}"
        expected = f"{wanted.dtype} of rank {len(wanted.shape)}"
        if given != expected:
            reason = f"the translation of {name} returns {given}, where the op gives {expected}"
            decisions.refuse(reason, "make the two agree")
