"""PyTorch's private names. If one that the walk needs is missing, the walk is not tried."""

from __future__ import annotations

import contextlib
import functools
import operator
import sys
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode, _disable_current_modes

from .patching import wrapped

_C: Any = torch._C
_NEEDED = (
    "_C._AutoDispatchBelowADInplaceOrView",
    "_C._DisableTorchDispatch",
    "_C.DisableTorchFunction",
    "_C._disabled_torch_function_impl",
    "Tensor._make_wrapper_subclass",
    "compiler._is_compiling_flag",
    "compiler._is_exporting_flag",
    "_ops.OpOverload._can_decompose",
    "_ops.HigherOrderOperator",
)

NO_TORCH_FUNCTION = getattr(_C, "_disabled_torch_function_impl", None)


@functools.cache
def missing_name() -> str | None:
    """The first name that this version of PyTorch lacks."""
    for name in _NEEDED:
        try:
            operator.attrgetter(name)(torch)
        except AttributeError:
            return f"torch.{name}"
    return None


class DispatchMode(TorchDispatchMode):
    """A dispatch mode that does not import torch._dynamo, which takes longer than an export."""

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False


def tensor_without_data(kind: Any, dtype: torch.dtype, device: torch.device) -> Any:
    """PyTorch's C++ has to ask Python for its sizes, so no read of one goes unseen."""
    return torch.Tensor._make_wrapper_subclass(
        kind, (), dtype=dtype, device=device, dispatch_sizes_strides_policy="sizes"
    )


def unobserved() -> Any:
    """A context in which the walk does not see reads of a tensor's properties."""
    return _C.DisableTorchFunction()


@contextlib.contextmanager
def computing() -> Iterator[None]:
    """Ops run on real data, unseen by the walk."""
    with _C.DisableTorchFunction(), _C._DisableTorchDispatch():
        yield


@contextlib.contextmanager
def whole_calls() -> Iterator[None]:
    """Composite ops reach a dispatch mode undecomposed, and libraries take their export paths."""
    with contextlib.ExitStack() as stack:
        if "torch._dynamo" in sys.modules:
            stack.enter_context(torch.compiler.set_stance("force_eager"))
        stack.enter_context(_C._AutoDispatchBelowADInplaceOrView())
        for flag in ("_is_compiling_flag", "_is_exporting_flag"):
            stack.enter_context(wrapped(torch.compiler, flag, lambda _: True))
        yield


def storage_key(tensor: torch.Tensor) -> int:
    key: int = tensor.untyped_storage()._cdata
    return key


def schema_of(op: Any) -> Any:
    return op._schema


def is_higher_order(function: Any) -> bool:
    return isinstance(function, torch._ops.HigherOrderOperator)


def decomposition_of(op: Any) -> Callable[..., Any] | None:
    from torch._decomp import decomposition_table

    function: Callable[..., Any] | None = decomposition_table.get(op)
    return op.decompose if op._can_decompose() else function


def members_of(module: torch.nn.Module) -> tuple[dict[str, Any], dict[str, Any]]:
    """The module's own tables of parameters and buffers."""
    return module._parameters, module._buffers


@contextlib.contextmanager
def outside_the_walk() -> Iterator[None]:
    """Unlike `computing`, this lets another dispatch mode be used."""
    with _disable_current_modes(), _C.DisableTorchFunction():
        yield


def op_name(target: Any) -> str:
    if isinstance(target, torch._ops.OpOverload):
        return str(target.name())
    if isinstance(target, torch._ops.HigherOrderOperator):
        return f"higher_order::{target.name()}"
    return f"python::{getattr(target, '__name__', target)}"


def overloads_of(op: Any) -> list[Any]:
    """Empty for something that is no op."""
    op = getattr(op, "_opoverload", op)  # what torch.library.custom_op returns
    if isinstance(op, torch._ops.OpOverloadPacket):
        return [getattr(op, name) for name in op.overloads()]
    return [op] if isinstance(op, torch._ops.OpOverload) else []


def exporting_to_onnx(is_export: bool) -> Any:
    """A context that sets what `torch.onnx.is_in_onnx_export()` answers."""
    from torch.onnx._internal.exporter import _flags

    return wrapped(_flags, "_is_onnx_exporting", lambda _: is_export)


def registered_symbolics() -> set[str]:
    """The ops given to `torch.onnx.register_custom_op_symbolic`, other than by torchvision."""
    module = sys.modules.get("torch.onnx._internal.torchscript_exporter.registration")
    with contextlib.suppress(AttributeError):
        groups = module.registry._registry  # type: ignore[union-attr]
        return {
            name
            for name, group in groups.items()
            for function in group._functions._overrides.values()
            if not str(getattr(function, "__module__", "")).startswith("torchvision.")
        }
    return set()


def symbol_of(size: Any) -> Any:
    """A size of torch.export's as sympy's expression, before any later replacement."""
    return size.node._expr


def example_of(env: Any, symbol: Any) -> Any:
    """None for a size that depends on the data. torch 2.9 has the older name."""
    return (env.backed_var_to_val if hasattr(env, "backed_var_to_val") else env.var_to_val).get(
        symbol
    )


def given_name(env: Any, symbol: Any) -> str:
    """The name of the `Dim` that a symbol stands for, or else its own."""
    name: str = symbol.name
    for source in env.var_to_sources.get(symbol, ()):
        key = source.name() if callable(source.name) else source.name  # a method in torch 2.9
        name = env.source_name_to_debug_name.get(key, name)
    return name


def always_holds(condition: Any, ranges: Mapping[Any, tuple[int, int | None]]) -> bool:
    """For a sympy condition, given the lowest and highest value of each symbol."""
    from torch.utils._sympy.numbers import int_oo
    from torch.utils._sympy.value_ranges import ValueRanges, bound_sympy

    bounds = {
        s: ValueRanges(low, int_oo if high is None else high) for s, (low, high) in ranges.items()
    }
    with contextlib.suppress(Exception):
        return bool(bound_sympy(condition, bounds).lower)
    return False


def each_of(method: str) -> Callable[..., Any]:
    """What `torch._foreach_<method>` does."""

    def apply(tensors: list[torch.Tensor], *args: Any, **kwargs: Any) -> Any:
        results = [
            getattr(tensor, method)(*(a[i] if isinstance(a, list) else a for a in args), **kwargs)
            for i, tensor in enumerate(tensors)
        ]
        return None if method.endswith("_") else results

    return apply
