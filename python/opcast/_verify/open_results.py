"""Finds the valid result that is closest to a file's, where PyTorch leaves the result open.

PyTorch does not say which of several equal elements `topk` and its kin pick, nor when a half type
is rounded. So a file that differs from PyTorch gets a second run of the model. That run takes over
the file's choices among ties, after checking each, and follows each half value in float64 too.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch.utils import _pytree as pytree
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils.weak import WeakIdKeyDictionary

from .._run.sessions import to_array

_aten = torch.ops.aten
_FREE_TO_BREAK_TIES = (
    _aten.topk.default,
    _aten.sort.default,
    _aten.sort.stable,
    _aten.kthvalue.default,
    _aten.mode.default,
    _aten.median.dim,
    _aten.nanmedian.dim,
)
_HALF_TYPES = (torch.bfloat16, torch.float16)  # the coarser one first
_MOST_RUNS = 4


@dataclass(frozen=True)
class ValidResult:
    """`dtype` is the coarsest that went into the value, and so sets the tolerance."""

    value: Any  # an array
    dtype: str


class _Mode(TorchDispatchMode):
    supports_higher_order_operators = True

    def __init__(self) -> None:
        super().__init__()  # type: ignore[no-untyped-call]


def _is_valid_choice(
    indices: torch.Tensor, source: torch.Tensor, values: torch.Tensor, dim: int, in_order: bool
) -> bool:
    """Whether the indices are distinct, and pick PyTorch's values."""
    if indices.min() < 0 or indices.max() >= source.shape[dim]:
        return False
    if not indices.sort(dim).values.diff(dim=dim).all():
        return False
    picked = source.gather(dim, indices)
    if not in_order:
        picked, values = picked.sort(dim).values, values.sort(dim).values
    return bool(((picked == values) | (picked.isnan() & values.isnan())).all())


def _by_lowest_index(source: torch.Tensor, given: dict[str, Any], count: int) -> torch.Tensor:
    """What ONNX's TopK picks. It stands in where the file's choice is hidden, as within a Loop."""
    descending = bool(given.get("largest") or given.get("descending"))
    order = source.sort(stable=True, dim=given["dim"], descending=descending).indices
    return order.narrow(given["dim"], given.get("k", count) - count, count)


class _Ties(_Mode):
    """Gives each call the `preference`-th of the offered index tensors that are valid for it."""

    def __init__(self, offered: Callable[[], Sequence[Any]], preference: int) -> None:
        super().__init__()
        self._offered, self._preference = offered, preference
        self.has_more_choices = False

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **(kwargs or {}))
        if func not in _FREE_TO_BREAK_TIES:
            return result
        defaults = {each.name: each.default_value for each in func._schema.arguments}
        given = defaults | dict(zip(defaults, args, strict=False)) | (kwargs or {})
        source, dim = given["self"], given["dim"]
        if given.get("stable") or source.dim() == 0 or result[0].numel() == 0:
            return result
        values = result[0] if result[0].dim() == source.dim() else result[0].unsqueeze(dim)
        candidates = [
            torch.from_numpy(array.astype(np.int64)).reshape(values.shape).to(source.device)
            for array in self._offered()
            if isinstance(array, np.ndarray)
            and array.dtype.kind == "i"
            and array.size == values.numel()
        ]
        choices: list[torch.Tensor] = []
        for indices in (*candidates, _by_lowest_index(source, given, values.shape[dim])):
            is_new = not any(torch.equal(indices, other) for other in choices)
            if is_new and _is_valid_choice(indices, source, values, dim, given.get("sorted", True)):
                choices.append(indices)
        if not choices:
            return result
        self.has_more_choices |= len(choices) > self._preference + 1
        indices = choices[min(self._preference, len(choices) - 1)]
        return tuple(x.reshape(result[0].shape) for x in (source.gather(dim, indices), indices))


def _tensors_in(value: Any) -> list[torch.Tensor]:
    return [leaf for leaf in pytree.tree_leaves(value) if isinstance(leaf, torch.Tensor)]


class _Float64Twins(_Mode):
    """Repeats in float64 each call that depends on a half type. The model sees only its own run."""

    def __init__(self) -> None:
        super().__init__()
        self._twins: Any = WeakIdKeyDictionary()
        self._sources: Any = WeakIdKeyDictionary()

    def half_type(self, tensors: Sequence[torch.Tensor]) -> torch.dtype | None:
        """The coarsest half type that any of them has, or was computed from."""
        seen = {dtype for x in tensors for dtype in (x.dtype, self._sources.get(x))}
        return next((dtype for dtype in _HALF_TYPES if dtype in seen), None)

    def twin(self, value: Any) -> Any:
        if isinstance(value, torch.dtype):
            return torch.float64 if value.is_floating_point else value
        if not isinstance(value, torch.Tensor):
            return value
        if value in self._twins:
            return self._twins[value]
        twin = value.to(self.twin(value.dtype), copy=True)
        # A twin that is kept sees later writes through its views. Weights would take too much room.
        if not isinstance(value, torch.nn.Parameter):
            self._twins[value] = twin
        return twin

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        call = (args, kwargs or {})
        operands = _tensors_in(call)
        is_repeatable = (
            isinstance(func, torch._ops.OpOverload)
            and func is not _aten.view.dtype
            and torch.Tag.nondeterministic_seeded not in func.tags
        )
        # The twins are taken first, since the call may write to its operands.
        is_followed = self.half_type(operands) or any(x in self._twins for x in operands)
        twins = pytree.tree_map(self.twin, call) if is_repeatable and is_followed else None
        result = func(*call[0], **call[1])
        results = _tensors_in(result)
        half = self.half_type(operands + results)
        if twins is None and half and func is _aten._to_copy.default:
            twins = pytree.tree_map(self.twin, call)
        try:
            exact = _tensors_in(func(*twins[0], **twins[1])) if twins else []
        except (RuntimeError, IndexError):  # without a twin, the float64 run goes on from `result`
            exact = []
        for position, tensor in enumerate(results):
            self._sources[tensor] = half
            self._twins.pop(tensor, None)
            if position < len(exact) and exact[position].shape == tensor.shape:
                self._twins[tensor] = exact[position]
        return result


def _distance(a: Any, b: Any) -> Any:
    with np.errstate(all="ignore"):
        gap = np.abs(a.astype(np.float64) - b.astype(np.float64))
    is_same = (a == b) | ((a != a) & (b != b))
    return np.where(is_same, -1.0, np.where(np.isnan(gap), np.inf, gap))


def _closest(actual: Any, result: Any, twins: _Float64Twins) -> ValidResult:
    """Element by element, PyTorch's own result or that of the float64 run."""
    own, half = to_array(result), twins.half_type(_tensors_in(result))
    if half is None or np.shape(actual) != own.shape:
        return ValidResult(own, str(getattr(result, "dtype", "")))
    exact = to_array(twins.twin(result).to(result.dtype))
    is_closer = _distance(actual, exact) < _distance(actual, own)
    return ValidResult(np.where(is_closer, exact, own), str(half))


def closest_valid_results(
    run: Callable[[], Sequence[Any]],
    actual: Sequence[Any],
    inner_tensors: Callable[[], Sequence[Any]] = tuple,
) -> Iterator[list[ValidResult]]:
    """Yields one result for each array in `actual`, and again for each other choice among ties.

    `run` calls the model in PyTorch, and gives the counterparts of `actual`. The file's choices are
    looked for in `actual`, and then in its `inner_tensors`.
    """
    offered = functools.cache(lambda: [*actual, *inner_tensors()])
    for preference in range(_MOST_RUNS):
        with _Ties(offered, preference) as ties, _Float64Twins() as twins:
            results = run()
        yield [_closest(*pair, twins) for pair in zip(actual, results, strict=True)]
        if not ties.has_more_choices:
            return
