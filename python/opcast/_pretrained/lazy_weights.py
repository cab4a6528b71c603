"""Weights that stay in their safetensors files.

The model's own library loads `LazyWeight`s, so its renaming, tying and converting are the real
ones. Moving elements about only extends a weight's recipe, which the writer later streams.
"""

from __future__ import annotations

import os
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import torch
from torch.utils._pytree import tree_map_only

from .. import _native
from .._errors import FormatError
from .source import read_json

aten = torch.ops.aten

# Small tensors get their data, since a model's Python may look at them.
_LARGEST_LOADED = 256


class NotLazy(Exception):
    """The loader writes into a weight, so the weights have to be in memory."""


class LazyWeight(torch.Tensor):
    recipe: _native.Tensor

    @staticmethod
    def __new__(cls, recipe: _native.Tensor) -> LazyWeight:
        weight: LazyWeight = torch.Tensor._make_wrapper_subclass(
            cls, recipe.shape, dtype=getattr(torch, recipe.dtype), device=torch.device("cpu")
        )
        weight.recipe = recipe
        return weight

    def __repr__(self, *, tensor_contents: Any = None) -> str:  # type: ignore[override]
        return f"LazyWeight({self.recipe.dtype}{self.recipe.shape})"

    def loaded(self) -> torch.Tensor:
        if self.numel() == 0:
            return torch.empty(self.shape, dtype=self.dtype)
        return torch.frombuffer(self.recipe.read(), dtype=self.dtype).reshape(self.shape)

    def without_data(self) -> torch.Tensor:
        """What capture takes: a meta tensor that knows where its data is."""
        return torch.empty(self.shape, dtype=self.dtype, device="meta")

    @classmethod
    def __torch_dispatch__(  # type: ignore[override]
        cls, op: Any, types: Any, args: Sequence[Any] = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        kwargs = kwargs or {}
        operands = args[0] if isinstance(args[0], list) else [args[0]]
        if op._schema.is_mutable and any(isinstance(x, cls) for x in operands):
            raise NotLazy(str(op))
        if op in _MOVES and all(isinstance(x, cls) for x in operands):
            return tree_map_only(_native.Tensor, cls, _MOVES[op](*args, **kwargs))
        args, kwargs = tree_map_only(cls, cls.loaded, (args, kwargs))
        return op(*args, **kwargs)


def _unchanged(x: LazyWeight, **_: Any) -> _native.Tensor:
    return x.recipe


def _converted(x: LazyWeight, dtype: torch.dtype | None = None, **_: Any) -> _native.Tensor:
    return x.recipe.cast(str(dtype or x.dtype).removeprefix("torch."))


def _reshaping(op: Any) -> Callable[..., _native.Tensor]:
    return lambda x, *args: x.recipe.reshaped(op(x.without_data(), *args).shape)


def _permuted(x: LazyWeight, order: Sequence[int]) -> _native.Tensor:
    return x.recipe.permuted([axis % x.dim() for axis in order])


def _transposed(x: LazyWeight, first: int = 0, second: int = -1) -> _native.Tensor:
    order = list(range(x.dim()))
    order[first], order[second] = order[second], order[first]
    return x.recipe.permuted(order)


def _sliced(
    x: LazyWeight, axis: int = 0, start: int | None = None, end: int | None = None, step: int = 1
) -> _native.Tensor:
    taken = range(x.shape[axis])[start:end:step]
    return x.recipe.sliced(axis % x.dim(), taken.start if taken else 0, len(taken), step)


def _split(x: LazyWeight, sizes: int | Sequence[int], axis: int = 0) -> list[_native.Tensor]:
    pieces, start = [], 0
    for piece in x.without_data().split(sizes, axis):
        pieces.append(_sliced(x, axis, start, start := start + piece.shape[axis]))
    return pieces


def _joined(parts: Sequence[LazyWeight], axis: int = 0) -> _native.Tensor:
    whole = torch.cat([part.without_data() for part in parts], axis)
    recipes = [_converted(part, whole.dtype) for part in parts]
    return _native.Tensor.concatenated(recipes, axis % whole.dim())


_MOVES: dict[Any, Callable[..., Any]] = {
    **dict.fromkeys((aten.detach.default, aten.alias.default, aten.clone.default), _unchanged),
    **{
        op: _reshaping(op)
        for op in (aten.view.default, aten._unsafe_view.default, aten.unsqueeze.default)
    },
    aten.squeeze.dim: _reshaping(aten.squeeze.dim),
    aten._to_copy.default: _converted,
    aten.permute.default: _permuted,
    aten.transpose.int: _transposed,
    aten.t.default: _transposed,
    aten.slice.Tensor: _sliced,
    aten.split.Tensor: _split,
    aten.split_with_sizes.default: _split,
    aten.cat.default: _joined,
    aten.stack.default: lambda parts, axis=0: _joined([p.unsqueeze(axis) for p in parts], axis),
}


def _checkpoint_files(folder: Path, stem: str) -> list[Path]:
    single, index = folder / f"{stem}.safetensors", folder / f"{stem}.safetensors.index.json"
    if single.exists():
        return [single]
    if not index.exists():
        return []
    try:
        names = sorted(set(read_json(index)["weight_map"].values()))
    except (KeyError, TypeError, AttributeError) as error:
        raise FormatError(f"{index} does not map weights to files") from error
    for name in names:
        if not isinstance(name, str) or os.path.basename(name) != name:
            raise FormatError(f"{index} names {name!r}, which is not a file beside it")
    return [folder / name for name in names]


def read_checkpoint(folder: Path, stem: str = "model") -> dict[str, torch.Tensor]:
    """The weights of all shards, or nothing if they are not in safetensors files."""
    return {
        name: LazyWeight(recipe)
        for path in _checkpoint_files(folder, stem)
        for name, recipe in _native.read_safetensors(os.fsencode(path)).items()
    }


def prepare_for_capture(model: torch.nn.Module) -> None:
    """Replaces each LazyWeight of the model. Tied weights stay one tensor."""
    replacements: dict[torch.Tensor, torch.Tensor] = {}
    for module in model.modules():
        own = [
            *module.named_parameters(recurse=False, remove_duplicate=False),
            *module.named_buffers(recurse=False, remove_duplicate=False),
        ]
        for name, weight in own:
            if not isinstance(weight, LazyWeight):
                continue
            if weight not in replacements:
                replacements[weight] = _replacement(weight)
            setattr(module, name, replacements[weight])


def _replacement(weight: LazyWeight) -> torch.Tensor:
    is_small = weight.numel() <= _LARGEST_LOADED
    tensor = weight.loaded() if is_small else weight.without_data()
    if isinstance(weight, torch.nn.Parameter):
        tensor = torch.nn.Parameter(tensor, requires_grad=False)
    if not is_small:
        vars(tensor)["_opcast_recipe"] = weight.recipe
    return tensor
