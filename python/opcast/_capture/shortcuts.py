"""Spares torch.export the work that opcast does not need.

Most of a capture goes into working out each result's symbolic sizes and strides, in Python. A model
repeats its layers, so most calls have been seen before with the same operand types.
"""

from __future__ import annotations

import contextlib
import gc
import sys
import threading
from collections.abc import Hashable, Iterator
from typing import Any

import torch
from torch._ops import OpOverload
from torch._subclasses.fake_tensor import FakeTensor
from torch.fx.experimental import proxy_tensor
from torch.fx.experimental.sym_node import SymNode

from .patching import wrapped

_ARITHMETIC = ("_add", "_sub", "_mul", "_eq", "_ne", "_lt", "_le", "_gt", "_ge", "_sym_max")
_LITERALS = (bool, int, str, type(None), torch.dtype, torch.device, torch.layout)


class _Unrepeatable(Exception):
    """A value that its type does not describe whole, such as one that depends on data."""


def _size(size: Any) -> Hashable:
    if type(size) is int:
        return size
    if size.node.hint is None:
        raise _Unrepeatable
    # In a tuple, since sympy's Integer(2) would equal 2.
    return (size.node._expr,)


def _type_of(value: Any, tensors: list[FakeTensor]) -> Hashable:
    """All that decides the type of a result. Appends the tensors in `value`."""
    kind: Any = type(value)
    if kind is FakeTensor:
        if value.constant is not None or value.layout != torch.strided or value.is_nested:
            raise _Unrepeatable
        tensors.append(value)
        sizes = tuple(map(_size, (*value.shape, *value.stride(), value.storage_offset())))
        flags = (value.is_conj(), value.is_neg())
        return (value.fake_mode, value.fake_device, value.dtype, sizes, flags)
    if kind in _LITERALS or kind is torch.memory_format:
        return (kind, value)
    if kind is float:
        return float.hex(value)
    if kind is torch.SymInt:
        return _size(value)
    if isinstance(value, list | tuple):
        return (list, *[_type_of(item, tensors) for item in value])
    raise _Unrepeatable


def _remembered(result: Any, operands: list[FakeTensor]) -> Any:
    """An operand that is returned as it is becomes its position."""
    if type(result) in (list, tuple):
        return type(result)(_remembered(item, operands) for item in result)
    if result is None:
        return None
    if type(result) is not FakeTensor:
        raise _Unrepeatable
    _type_of(result, [])
    positions = [position for position, operand in enumerate(operands) if operand is result]
    if len(positions) > 1:
        raise _Unrepeatable
    return positions[0] if positions else proxy_tensor.snapshot_fake(result)


def _recalled(result: Any, operands: list[FakeTensor]) -> Any:
    if type(result) in (list, tuple):
        return type(result)(_recalled(item, operands) for item in result)
    if result is None:
        return None
    return operands[result] if type(result) is int else proxy_tensor.snapshot_fake(result)


class ResultTypes:
    """Gives a repeated ATen call the result type of the first.

    The guards that the first call recorded hold for the rest. What a recalled result lacks is its
    place in memory. The graph does not record that, but PyTorch's checks on torch.cond's operands
    look at it, so a capture that fails with `recalls` above 0 is worth another try without.
    """

    def __init__(self) -> None:
        self.recalls = 0
        self._results: dict[Hashable, Any] = {}

    def call(self, op: OpOverload, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        operands: list[FakeTensor] = []
        with torch._C.DisableTorchFunction():
            key = self._key(op, args, kwargs, operands)
            if self.recalls and op._schema.is_mutable:
                _forget_values(args, kwargs)
            if key is not None and key in self._results:
                self.recalls += 1
                return _recalled(self._results[key], operands)
        result = op._op(*args, **kwargs)
        with torch._C.DisableTorchFunction(), contextlib.suppress(_Unrepeatable):
            # An op such as `unsqueeze_` changes the type of its operand.
            if key is not None and key == self._key(op, args, kwargs, []):
                self._results[key] = _remembered(result, operands)
        return result

    @staticmethod
    def _key(
        op: OpOverload, args: tuple[Any, ...], kwargs: dict[str, Any], operands: list[FakeTensor]
    ) -> Hashable:
        if op.namespace != "aten" or torch.is_grad_enabled() or torch._C._is_any_autocast_enabled():
            return None
        try:
            types = _type_of((args, *kwargs.items()), operands)
        except _Unrepeatable:
            return None
        return (op, types, torch.get_default_dtype()) if operands else None


def _forget_values(args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
    """A tensor keeps the symbol of its `item()` until it is written to, which it may now miss."""
    mode: Any = torch._guards.detect_fake_mode([*args, *kwargs.values()])
    if mode is not None:
        mode.epoch += 1


def _memoised(arithmetic: Any) -> Any:
    """For a method of SymNode. Checking one tensor's strides takes dozens of these calls."""
    results: dict[Hashable, SymNode] = {}

    def method(left: SymNode, right: SymNode) -> Any:
        if left.hint is None or right.hint is None or proxy_tensor.get_proxy_mode():
            return arithmetic(left, right)
        key = (left.shape_env, left.expr, left.pytype, right.expr, right.pytype)
        if key not in results:
            results[key] = arithmetic(left, right)
        return results[key]

    return method


@contextlib.contextmanager
def shortcuts(types: ResultTypes) -> Iterator[None]:
    thread, recorder = threading.get_ident(), proxy_tensor.proxy_call.__code__

    def recall(original: Any) -> Any:
        def call(op: OpOverload, /, *args: Any, **kwargs: Any) -> Any:
            if sys._getframe(1).f_code is recorder and threading.get_ident() == thread:
                return types.call(op, args, kwargs)
            return original(op, *args, **kwargs)

        return call

    def skip(original: Any) -> Any:
        return lambda *args: None if threading.get_ident() == thread else original(*args)

    with contextlib.ExitStack() as stack:
        if gc.isenabled():
            # Nearly all that a capture allocates stays alive, so collections would find nothing.
            gc.disable()
            stack.callback(gc.enable)
        stack.enter_context(wrapped(OpOverload, "__call__", recall))
        stack.enter_context(wrapped(proxy_tensor, "_extract_tensor_metadata", skip))
        for name in _ARITHMETIC:
            stack.enter_context(wrapped(SymNode, name, _memoised))
        # PyTorch's own cache of result types costs more to fill and read than it saves.
        stack.enter_context(torch._dynamo.config.patch(fake_tensor_cache_enabled=False))
        yield
