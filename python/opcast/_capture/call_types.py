"""Tells the TorchScript reader what a call returns, so that the call can stay with PyTorch.

src/binding/script_model.cpp asks, and reads these records.
"""

from __future__ import annotations

import contextlib
from typing import Any, NamedTuple

import torch
from torch._dynamo.source import ConstantSource
from torch._subclasses import FakeTensorMode
from torch.fx.experimental.symbolic_shapes import DimDynamic, ShapeEnv

from .patching import muted

_SCALAR_TYPES = {
    "bool": (bool, torch.SymBool),
    "int64": (int, torch.SymInt),
    "float64": (float, torch.SymFloat),
}


class Size(NamedTuple):
    """An integer that is known only at run time."""

    key: int
    example: int


class Operand(NamedTuple):
    """A tensor, or without a shape a Python number. A size is None if only a run can tell."""

    dtype: str
    shape: list[int | Size | None] | None


class _Trial:
    """One run of an op: on fake tensors with symbolic sizes, or else on random ones."""

    def __init__(self, *, is_fake: bool) -> None:
        self._shapes = ShapeEnv()
        self._is_fake = self._knows_sizes = is_fake
        self._symbols: dict[Size, Any] = {}

    def run(self, name: str, arguments: list[tuple[str, Any]]) -> tuple[str, list[Any]]:
        qualified, _, overload = name.partition(".")
        namespace, _, base = qualified.partition("::")
        packet = getattr(getattr(torch.ops, namespace), base)
        fake = FakeTensorMode(shape_env=self._shapes) if self._is_fake else contextlib.nullcontext()
        with torch.no_grad(), fake:
            args = [self._argument(value) for key, value in arguments if not key]
            kwargs = {key: self._argument(value) for key, value in arguments if key}
            overload = overload or torch._C._jit_resolve_packet(qualified, *args, **kwargs)
            op = getattr(packet, overload)
            result = op(*args, **kwargs)
        # A guard means that the sizes hold for the example, and perhaps not for others.
        self._knows_sizes &= not self._shapes.guards
        count = len(op._schema.returns)
        results = [result] if count == 1 else list(result or ())
        return str(op._schema), [self._result(each) for each in results]

    def _argument(self, value: Any) -> Any:
        if isinstance(value, list):
            return [self._argument(item) for item in value]
        if isinstance(value, Size):
            return self._symbol(value) if self._is_fake else value.example
        if not isinstance(value, Operand):
            return value
        if value.shape is None:
            self._knows_sizes = False
            return True if value.dtype == "bool" else 1.0
        dtype = getattr(torch, value.dtype)
        shape = self._argument(value.shape)
        if self._is_fake or not (dtype.is_floating_point or dtype.is_complex):
            return torch.zeros(shape, dtype=dtype)
        return torch.rand(shape, dtype=dtype, generator=torch.Generator())

    def _symbol(self, size: Size) -> Any:
        if size not in self._symbols:
            source = ConstantSource(f"size{size.key}")
            symbol = self._shapes.create_symbol(size.example, source, DimDynamic.DYNAMIC)
            self._symbols[size] = self._shapes.create_symintnode(symbol, hint=size.example)
            self._knows_sizes &= size.example > 1
        return self._symbols[size]

    def _size(self, size: Any) -> int | Size | None:
        if not self._knows_sizes:
            return None
        if isinstance(size, int):
            return size
        same = (key for key, symbol in self._symbols.items() if symbol.node.expr == size.node.expr)
        return next(same, None)

    def _result(self, value: Any) -> Any:
        if value is None:
            return None
        if isinstance(value, list | tuple):
            return [self._result(item) for item in value]
        if isinstance(value, torch.Tensor):
            dtype = str(value.dtype).removeprefix("torch.")
            return Operand(dtype, [self._size(size) for size in value.shape])
        (dtype, *_) = (name for name, kinds in _SCALAR_TYPES.items() if isinstance(value, kinds))
        return Operand(dtype, None)


def call_types(name: str, arguments: list[tuple[str, Any]]) -> tuple[str, list[Any]] | None:
    """The schema and the results, or None if PyTorch cannot make the call either."""
    for is_fake in (True, False):
        with contextlib.suppress(Exception), muted("torch._subclasses.fake_tensor"):
            return _Trial(is_fake=is_fake).run(name, arguments)
    return None
