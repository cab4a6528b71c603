"""What a call needs of its operands' sizes.

Equal sizes, such as a linear layer's features and its weight's, settle later decisions and show
which dynamic axes can have only one size. Where the model catches PyTorch's error, each such need
is a decision.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import torch

Pairs = Iterable[tuple[Any, Any]]


def _convolution(x: Any, weight: Any, _: Any = None, *options: Any, **__: Any) -> Pairs:
    groups = options[3] if len(options) > 3 else 1
    if type(groups) is int:
        yield x.shape[1 - weight.dim()], weight.shape[1] * groups


def _product(x: Any, y: Any) -> Pairs:
    if x.dim() and y.dim():
        yield x.shape[-1], y.shape[-min(y.dim(), 2)]


def _channels(x: Any, *parameters: Any, **_: Any) -> Pairs:
    return [(x.shape[1], each.shape[0]) for each in parameters[:4] if hasattr(each, "shape")]


def _reshape(x: Any, sizes: Any) -> Pairs:
    if all(type(size) is int and size >= 0 for size in sizes):
        yield x.numel(), math.prod(sizes)


def _last_axes(x: Any, sizes: Any, *_: Any, **__: Any) -> Pairs:
    return zip(reversed(x.shape), reversed(sizes), strict=False)


_CONVOLUTIONS = [f"aten::conv{n}d{form}" for n in (1, 2, 3) for form in ("", ".padding")]
EQUAL_SIZES: dict[str, Callable[..., Pairs]] = {
    "aten::linear": lambda x, weight, *_, **__: [(x.shape[-1], weight.shape[-1])],
    **dict.fromkeys(_CONVOLUTIONS, _convolution),
    "aten::matmul": _product,
    "aten::mm": _product,
    "aten::bmm": _product,
    "aten::batch_norm": _channels,
    "aten::instance_norm": _channels,
    "aten::layer_norm": _last_axes,
    "aten::rms_norm": _last_axes,
    "aten::reshape": _reshape,
    "aten::view": _reshape,
}


def _fits(x: Any, sizes: Sequence[Any]) -> bool:
    given = [size for size in sizes if type(size) is not int or size != -1]
    count = math.prod(given)
    return bool(x.numel() == count if len(given) == len(sizes) else x.numel() % count == 0)


def _broadcasts(*operands: Any, **_: Any) -> bool:
    shapes = [each.shape for each in operands if isinstance(each, torch.Tensor)]
    return all(
        a == b or a == 1 or b == 1
        for index, first in enumerate(shapes)
        for second in shapes[:index]
        for a, b in zip(reversed(first), reversed(second), strict=False)
    )


def _expands(x: Any, sizes: Sequence[Any], **_: Any) -> bool:
    return all(a == b or a == 1 or b == -1 for a, b in zip(x.shape[::-1], sizes[::-1]))  # noqa: B905


def _joins(parts: Sequence[Any], dim: int = 0) -> bool:
    rank = max(part.dim() for part in parts)
    first, *rest = (part.shape for part in parts if part.dim() == rank)
    return all(s[i] == first[i] for s in rest for i in range(rank) if i != dim % rank)


def _has_elements(x: Any, dim: Any = None, *_: Any, **__: Any) -> bool:
    axes = [dim] if isinstance(dim, int) else dim or range(x.dim())
    return x.dim() == 0 or all(x.shape[axis] > 0 for axis in axes)


_EXTREMES = ("max", "min", "max.dim", "min.dim", "amax", "amin", "argmax", "argmin")
_CONDITIONS: dict[str, Callable[..., bool]] = {
    "aten::view": _fits,
    "aten::reshape": _fits,
    "aten::expand": _expands,
    "aten::copy_": lambda x, source, *_: _expands(source, x.shape),
    "aten::cat": _joins,
    "aten::stack": lambda parts, *_: all(part.shape == parts[0].shape for part in parts),
    "aten::select.int": lambda x, dim, index: -x.shape[dim] <= index < x.shape[dim],
    "aten::topk": lambda x, k, dim=-1, *_: x.dim() == 0 or k <= x.shape[dim],
    "aten::narrow": lambda x, dim, start, length: start + length <= x.shape[dim],
    "aten::unfold": lambda x, dim, size, _: x.dim() == 0 or size <= x.shape[dim],
    "aten::item": lambda x: x.numel() == 1,
    "aten::is_nonzero": lambda x: x.numel() == 1,
    **{f"aten::{name}": _has_elements for name in _EXTREMES},
}
# These raise on some values, such as those of a singular matrix.
FAIL_ON_DATA = frozenset(
    f"aten::{name}"
    for name in ("linalg_cholesky", "cholesky", "linalg_inv", "inverse", "linalg_solve")
)


def error_of(op: Any, name: str) -> type[Exception] | None:
    """What PyTorch raises if the sizes do not suit the op. None if no such case is known."""
    if name == "aten::select.int" or name.removeprefix("aten::") in _EXTREMES[2:]:
        return IndexError
    if name in FAIL_ON_DATA:
        error: type[Exception] = torch.linalg.LinAlgError
        return error
    is_known = name in _CONDITIONS or name in EQUAL_SIZES or torch.Tag.pointwise in op.tags
    return RuntimeError if is_known else None


def _conditions(name: str, args: Sequence[Any], kwargs: dict[str, Any]) -> Iterator[bool]:
    if name in _CONDITIONS:
        yield _CONDITIONS[name](*args, **kwargs)
    elif name in EQUAL_SIZES:
        yield from (a == b for a, b in EQUAL_SIZES[name](*args, **kwargs))
    else:
        yield _broadcasts(*args)


def raise_as_pytorch_would(
    name: str, error: type[Exception], args: Sequence[Any], kwargs: dict[str, Any]
) -> None:
    if not all(_conditions(name, args, kwargs)):
        raise error(f"the sizes of the operands do not suit {name}")
