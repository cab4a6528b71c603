"""Sizes that a call needs to be equal, such as a linear layer's features and its weight's.

Knowing them settles later decisions, and shows which dynamic axes can have only one size.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable
from typing import Any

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


EQUAL_SIZES: dict[str, Callable[..., Pairs]] = {
    "aten::linear": lambda x, weight, *_, **__: [(x.shape[-1], weight.shape[-1])],
    **{f"aten::conv{n}d{form}": _convolution for n in (1, 2, 3) for form in ("", ".padding")},
    **dict.fromkeys(("aten::matmul", "aten::mm", "aten::bmm"), _product),
    **dict.fromkeys(("aten::batch_norm", "aten::instance_norm"), _channels),
    **dict.fromkeys(("aten::layer_norm", "aten::rms_norm"), _last_axes),
    **dict.fromkeys(("aten::reshape", "aten::view"), _reshape),
}
