"""`x[...]` as ATen calls. PyTorch's own indexing takes decisions on sizes that change no result."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from .recorder import Recorder

aten = torch.ops.aten
_MASKS = (torch.bool, torch.uint8)


def tensor_from(recorder: Recorder, data: Any, dtype: Any = None, device: Any = None) -> Any:
    """`torch.tensor(data)`, where nested lists may hold tensors and dynamic numbers."""

    def kind_of(value: Any) -> torch.dtype:
        if isinstance(value, list | tuple):
            kinds = [kind_of(item) for item in value] or [torch.get_default_dtype()]
            while len(kinds) > 1:
                kinds.append(torch.promote_types(kinds.pop(), kinds.pop()))
            return kinds[0]
        if isinstance(value, torch.Tensor):
            return value.dtype
        if isinstance(value, torch.SymInt | torch.SymFloat):
            return torch.int64 if isinstance(value, torch.SymInt) else torch.get_default_dtype()
        return torch.as_tensor(value).dtype

    def build(value: Any, *, is_item: bool) -> Any:
        if not is_dynamic(recorder, value):
            return torch.tensor(value, dtype=dtype, device=device)
        if isinstance(value, list | tuple):
            return recorder.call(aten.stack.default, [build(item, is_item=True) for item in value])
        if not isinstance(value, torch.Tensor):
            return recorder.call(aten.scalar_tensor.default, value, dtype=dtype, device=device)
        value = recorder.call(aten.to.dtype, value, dtype, False, True)
        return recorder.call(aten.reshape.default, value, []) if is_item else value

    dtype = dtype or kind_of(data)
    device = None if device is None else torch.device(device)
    return build(data, is_item=False)


def is_dynamic(recorder: Recorder, value: Any) -> bool:
    if isinstance(value, list | tuple):
        return any(type(item) not in (int, float) and is_dynamic(recorder, item) for item in value)
    if isinstance(value, torch.Tensor):
        return not recorder.is_known(value)
    return isinstance(value, torch.SymInt | torch.SymFloat)


def _bound(value: Any) -> Any:
    if isinstance(value, torch.Tensor):
        return value.item()
    return value if value is None or isinstance(value, int) else value.__index__()


def _items(recorder: Recorder, index: Any) -> list[Any]:
    """Each is None, an ellipsis, a slice, a bool, an integer or a tensor."""
    nested = (torch.Tensor, Sequence, np.ndarray, slice, type(None), type(...))
    is_tuple = isinstance(index, tuple) or (
        isinstance(index, list) and len(index) < 32 and any(isinstance(i, nested) for i in index)
    )
    items = []
    for item in index if is_tuple else [index]:
        if isinstance(item, np.generic):
            item = item.item()
        if isinstance(item, np.ndarray | Sequence):
            is_own = isinstance(item, list | tuple) and is_dynamic(recorder, item)
            item = tensor_from(recorder, item) if is_own else torch.tensor(item)
            item = item if item.dtype in _MASKS else item.long()
        elif isinstance(item, torch.Tensor) and item.dim() == 0:
            item = bool(item) if item.dtype in _MASKS else item.item()
        elif not isinstance(item, (int, *nested)):
            item = item.__index__()
        items.append(item)
    return items


def _axes_taken(item: Any) -> int:
    if item is None or item is ... or isinstance(item, bool):
        return 0
    return item.dim() if isinstance(item, torch.Tensor) and item.dtype in _MASKS else 1


def _view(recorder: Recorder, x: Any, index: Any) -> tuple[Any, list[Any]]:
    """The view that the plain indices pick, and the tensors that index it."""
    items = _items(recorder, index)
    rest = x.dim() - sum(map(_axes_taken, items))
    if rest < 0:
        raise IndexError(f"too many indices for tensor of dimension {x.dim()}")
    axis, tensors = 0, list[Any]()
    for item in items:
        if item is None or isinstance(item, bool):
            x = recorder.call(aten.unsqueeze.default, x, axis)
            tensors.append(None if item is None else torch.zeros(int(item), dtype=torch.int64))
            axis += 1
        elif item is ...:
            tensors += [None] * rest
            axis, rest = axis + rest, 0
        elif isinstance(item, slice):
            if not (item.start is None and item.stop is None and item.step is None):
                step = 1 if item.step is None else _bound(item.step)
                bounds = _bound(item.start), _bound(item.stop)
                x = recorder.call(aten.slice.Tensor, x, axis, *bounds, step)
            tensors.append(None)
            axis += 1
        elif isinstance(item, torch.Tensor):
            tensors.append(item)
            axis += _axes_taken(item)
        else:
            size = x.shape[axis]
            if type(item) is int and type(size) is int and not -size <= item < size:
                raise IndexError(f"index {item} is out of bounds for axis {axis} of size {size}")
            x = recorder.call(aten.select.int, x, axis, item)
    while tensors and tensors[-1] is None:
        tensors.pop()
    return x, tensors


def get_item(recorder: Recorder, x: Any, index: Any) -> Any:
    view, tensors = _view(recorder, x, index)
    if tensors:
        return recorder.call(aten.index.Tensor, view, tensors)
    return recorder.call(aten.alias.default, x) if view is x else view


def set_item(recorder: Recorder, x: Any, index: Any, value: Any) -> None:
    view, tensors = _view(recorder, x, index)
    if not isinstance(value, torch.Tensor):
        if not isinstance(value, int | float | complex | np.generic):
            raise TypeError(f"can't assign a {type(value).__name__} to a tensor")
        value = value.item() if isinstance(value, np.generic) else value
        if not tensors:
            recorder.call(aten.fill_.Scalar, view, value)
            return
        value = recorder.call(aten.scalar_tensor.default, value, dtype=x.dtype)
    if not tensors:
        recorder.call(aten.copy_.default, view, value)
        return
    while value.dim() > 0 and type(value.shape[0]) is int and value.shape[0] == 1:
        value = recorder.call(aten.squeeze.dim, value, 0)
    recorder.call(aten.index_put_.default, view, tensors, value)
