"""Asks PyTorch for the types of a call that opcast cannot compute, so that the walk can go on."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch

from ... import _native
from .. import internals
from .decisions import Decisions


class Declared(NamedTuple):
    """The type of a result. A size is an int, a Ref, or None if only a run can tell."""

    kind: str
    dtype: str = "float32"
    shape: Sequence[Any] = ()
    items: Sequence[Declared] = ()


def declared_results(
    decisions: Decisions, name: str, args: Sequence[Any], kwargs: dict[str, Any]
) -> list[Declared] | None:
    """The arguments are those of the tape. None if PyTorch cannot make the call either."""
    from ..call_types import Operand, Size, call_types

    tape = decisions.tape
    sizes: dict[str, tuple[Size, _native.Ref]] = {}

    def size(value: Any) -> Any:
        if not isinstance(value, _native.Ref):
            return value
        example = Size(len(sizes), max(tape.example(value) or 0, 2))
        return sizes.setdefault(tape.text(value), (example, value))[0]

    def argument(value: Any) -> Any:
        if isinstance(value, list):
            return [argument(item) for item in value]
        if isinstance(value, torch.device):
            return torch.device("cpu")
        if not isinstance(value, _native.Ref):
            return value
        if value.is_tensor:
            return Operand(value.dtype, [size(each) for each in value.shape])
        return size(value) if value.dtype == "int64" else Operand(value.dtype, None)

    def result(value: Any) -> Declared:
        if value is None:
            return Declared("none")
        if isinstance(value, list):
            return Declared("list", items=[result(item) for item in value])
        if value.shape is None:
            return Declared(value.dtype.removesuffix("64"), value.dtype)
        refs = dict(sizes.values())
        return Declared("tensor", value.dtype, [refs.get(each, each) for each in value.shape])

    arguments = [("", argument(each)) for each in args]
    arguments += [(key, argument(each)) for key, each in kwargs.items()]
    with internals.outside_the_walk():
        answer = call_types(name if "." in name else f"{name}.default", arguments)
    return None if answer is None else [result(each) for each in answer[1]]
