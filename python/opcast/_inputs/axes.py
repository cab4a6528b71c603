"""Reads `dynamic_shapes` and `dynamic_axes` into one description of the inputs' axes."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch.export import dynamic_shapes as torch_shapes

from .._errors import UsageError
from .caches import is_cache
from .structure import Call, Tree


@dataclass(frozen=True)
class Axis:
    """A dynamic axis, whose size is `scale * name + offset`. Equal names are equal sizes."""

    name: str
    low: int = 0
    high: int | None = None
    scale: int = 1
    offset: int = 0
    is_named: bool = True  # by the user
    may_be_static: bool = False  # Dim.AUTO
    step: int = 1  # between the values that the name takes, from `low` on
    may_be_empty: bool = False  # by the user's own word

    def size(self, root: Any) -> Any:
        return self.scale * root + self.offset

    def root(self, size: Any) -> Any:
        return (size - self.offset) // self.scale


# By position among the flattened inputs, then by axis.
Axes = dict[int, dict[int, Axis]]


def _bound(value: Any) -> int | None:
    return value if isinstance(value, int) and value < 2**62 else None


def _axis(spec: Any, fallback_name: str) -> Axis | None:
    if spec is None or isinstance(spec, int | torch_shapes._StaticDim):
        return None
    if isinstance(spec, str) and spec:
        return Axis(spec)
    if isinstance(spec, torch_shapes._DimHint):
        if spec.type.name == "STATIC":
            return None
        hint = Axis(fallback_name, spec.min or 0, _bound(spec.max), is_named=False)
        return replace(hint, may_be_static=spec.type.name == "AUTO")
    if isinstance(spec, torch_shapes._DerivedDim):
        root, linear = spec.root, spec.fn
        scale, offset = int(linear(1) - linear(0)), int(linear(0))
        return Axis(root.__name__, int(root.min), _bound(root.max), scale, offset)
    if isinstance(spec, torch.export.Dim):
        return Axis(spec.__name__, int(spec.min), _bound(spec.max))
    raise UsageError(f"{spec!r} does not describe an axis; use a name, a torch.export.Dim or None")


def _is_tensor_spec(spec: Any) -> bool:
    entries = spec.values() if isinstance(spec, Mapping) else spec
    keys = spec if isinstance(spec, Mapping) else ()
    return all(isinstance(key, int) for key in keys) and not any(
        isinstance(entry, Mapping | list | tuple) for entry in entries
    )


def _tensor_axes(spec: Any, tensor: torch.Tensor, name: str) -> dict[int, Axis]:
    if not isinstance(spec, Mapping | list | tuple) or not _is_tensor_spec(spec):
        raise UsageError(f"the axes of '{name}' must be like {{0: 'batch'}}, not {spec!r}")
    axes, rank = {}, tensor.dim()
    for index, entry in spec.items() if isinstance(spec, Mapping) else enumerate(spec):
        if not -rank <= index < rank:
            raise UsageError(f"'{name}' has {rank} axes, so axis {index} cannot be dynamic")
        if axis := _axis(entry, f"{name}_dim{index % rank}"):
            axes[index % rank] = axis
    return axes


def _cache_specs(spec: Any, tree: Tree) -> list[Any]:
    """One spec for all tensors, one for each, a list for each layer, or [keys, values]."""
    count = len(tree.children)
    if _is_tensor_spec(spec):
        return [spec] * count
    entries = list(spec.values() if isinstance(spec, Mapping) else spec)
    if all(entry is None or _is_tensor_spec(entry) for entry in entries):
        return entries
    if len(entries) == 2 and len(entries[0]) * 2 == count and entries[0] != entries[1]:
        # With two layers this could also be read layer by layer, where the two are alike.
        return [entry for pair in zip(*entries, strict=False) for entry in pair]
    return [entry for group in entries for entry in group]


def _match(spec: Any, tree: Tree, found: dict[int, Any]) -> None:
    """Walks a spec beside the value that it describes."""
    if spec is None:
        return
    if tree.is_leaf:
        found[id(tree)] = spec
    elif type(tree.value) is int:
        tree.is_leaf = _axis(spec, tree.name) is not None
    elif not tree.children:
        return
    elif not isinstance(spec, Mapping | list | tuple):
        raise UsageError(f"dynamic_shapes for '{tree.name}' must be nested as the argument is")
    elif isinstance(spec, Mapping) and not is_cache(tree.value):
        for key, entry in spec.items():
            if key not in tree.children:
                raise UsageError(f"dynamic_shapes names {key!r}, which '{tree.name}' does not have")
            _match(entry, tree.children[key], found)
    else:
        entries = _cache_specs(spec, tree) if is_cache(tree.value) else spec
        if len(entries) != len(tree.children):
            raise UsageError(
                f"dynamic_shapes has {len(entries)} entries for '{tree.name or 'the arguments'}', "
                f"but there are {len(tree.children)}"
            )
        for entry, child in zip(entries, tree.children.values(), strict=True):
            _match(entry, child, found)


def _match_by_name(
    spec: Mapping[str, Any], call: Call, names: Sequence[str], found: dict[int, Any]
) -> None:
    known = dict(zip(names, call.tree.leaves(), strict=False)) | call.tree.children
    kinds = {parameter.name: parameter.kind.name for parameter in call.parameters}
    for key, entry in spec.items():
        if key in known:
            _match(entry, known[key], found)
        elif kinds.get(key) == "VAR_KEYWORD":
            _match_by_name(entry or {}, call, names, found)
        elif kinds.get(key) == "VAR_POSITIONAL":
            _match_by_name({f"{key}_{i}": e for i, e in enumerate(entry or ())}, call, names, found)
        elif entry is not None:
            raise UsageError(f"dynamic_shapes names '{key}'; the inputs are {', '.join(known)}")


def from_dynamic_shapes(spec: Any, call: Call, get_names: Callable[[], list[str]]) -> Axes:
    """An int argument that `spec` makes dynamic becomes a leaf of `call`."""
    found: dict[int, Any] = {}
    if isinstance(spec, torch.export.ShapesCollection):
        found = {id(leaf): spec._shapes.get(id(leaf.value), {}) for leaf in call.tree.leaves()}
    elif isinstance(spec, Mapping):
        _match_by_name(spec, call, get_names(), found)
    elif isinstance(spec, list | tuple):
        packed = [p.kind is p.VAR_POSITIONAL for p in call.parameters[:1]] == [True]
        if packed and len(spec) == 1 and spec[0] and not _is_tensor_spec(spec[0]):
            spec = spec[0] if len(spec[0]) == len(call.tree.children) else spec
        leaves = call.tree.leaves()
        if len(spec) == len(leaves) != len(call.tree.children):
            found = {id(leaf): entry or {} for leaf, entry in zip(leaves, spec, strict=True)}
        else:
            _match(spec, call.tree, found)
    else:
        raise UsageError(f"dynamic_shapes must be a dict, tuple or list, not {type(spec).__name__}")
    return {
        position: _tensor_axes(found[id(leaf)], leaf.value, name)
        for position, (leaf, name) in enumerate(zip(call.tree.leaves(), get_names(), strict=True))
        if id(leaf) in found
    }


def from_dynamic_axes(spec: Mapping[str, Any], call: Call, names: Sequence[str]) -> Axes:
    """Entries that name no input are left for the outputs."""
    axes = {}
    for position, (tensor, name) in enumerate(zip(call.tensors(), names, strict=True)):
        if name in spec:
            entry = spec[name]
            if not isinstance(entry, Mapping):
                entry = dict.fromkeys(entry, torch.export.Dim.DYNAMIC)
            axes[position] = _tensor_axes(entry, tensor, name)
    return axes


def cache_positions(call: Call) -> dict[int, str]:
    """The inputs that belong to a cache, with their names."""
    caches = [tree for tree in call.tree.walk() if is_cache(tree.value)]
    members = {id(child) for cache in caches for child in cache.children.values()}
    return {i: leaf.name for i, leaf in enumerate(call.tree.leaves()) if id(leaf) in members}


def add_cache_axes(axes: Axes, call: Call) -> None:
    """Where other inputs are dynamic, a cache that was not described grows with them."""
    if not any(axes.values()):
        return
    batch = next((entry[0] for entry in axes.values() if 0 in entry), None)
    tensors = call.tensors()
    for position, name in cache_positions(call).items():
        if position not in axes:
            length = "encoder_sequence_length" if ".encoder." in name else "past_sequence_length"
            axes[position] = {0: batch} if batch else {}
            axes[position][tensors[position].dim() - 2] = Axis(length, is_named=False)


def _as_range(name: str, value: Any) -> range:
    is_pair = isinstance(value, tuple | list) and len(value) in (2, 3)
    if is_pair and all(isinstance(each, int) for each in value) and all(value[2:]):
        value = range(value[0], value[1] + 1, *value[2:])
    if not isinstance(value, range) or value.step < 0 or not value or value.start < 0:
        raise UsageError(
            f"axis_ranges: the sizes of '{name}' must be a rising range that is not empty, such as "
            f"range(64, 2049, 8), not {value!r}"
        )
    return value


def apply_ranges(axes: Axes, ranges: Mapping[str, Any]) -> None:
    """Narrows the named axes to the sizes that `axis_ranges` gives them."""
    if not isinstance(ranges, Mapping):
        raise UsageError(f"axis_ranges must be like {{'height': range(64, 2049)}}, not {ranges!r}")
    known = by_name(axes)
    for name, value in ranges.items():
        if name not in known:
            choices = f"the dynamic axes are {', '.join(known)}" if known else "no axis is dynamic"
            raise UsageError(f"axis_ranges names '{name}', but {choices}")
        sizes, old = _as_range(name, value), known[name]
        sizes = sizes[max(-((sizes.start - old.low) // sizes.step), 0) :]
        if old.high is not None:
            sizes = range(sizes.start, min(sizes.stop, old.high + 1), sizes.step)
        if not sizes:
            raise UsageError(f"axis_ranges leaves '{name}' no size that its Dim allows")
        limits = {"low": sizes[0], "high": _bound(sizes[-1]), "step": sizes.step}
        limits["may_be_empty"] = sizes[0] == 0
        for entry in axes.values():
            for index, axis in entry.items():
                if axis.name == name:
                    entry[index] = replace(axis, **limits)  # type: ignore[arg-type]


def example_sizes(axes: Axes, tensors: Sequence[torch.Tensor]) -> dict[str, int]:
    """The value of each name in the example, which has to agree with what was declared."""
    sizes: dict[str, int] = {}
    for position, entry in axes.items():
        for index, axis in entry.items():
            size = tensors[position].shape[index]
            root = sizes.setdefault(axis.name, axis.root(size))
            if axis.size(root) != size:
                raise UsageError(
                    f"the axis '{axis.name}' is {root} in the example, so axis {index} of input "
                    f"{position} should have size {axis.size(root)}, but it has {size}"
                )
            is_outside = root < axis.low or (axis.high is not None and root > axis.high)
            if is_outside or (root - axis.low) % axis.step:
                raise UsageError(f"the example's '{axis.name}' is {root}, outside its range")
    return sizes


def by_name(axes: Axes) -> dict[str, Axis]:
    return {axis.name: axis for entry in axes.values() for axis in entry.values()}


def resized(tensor: torch.Tensor, index: int, size: int) -> torch.Tensor:
    """Repeats or cuts the example, so that indices stay valid and masks stay masks."""
    if tensor.shape[index] == size:
        return tensor
    if tensor.shape[index] == 0:
        return tensor.new_ones([size if i == index else n for i, n in enumerate(tensor.shape)])
    picks = torch.arange(size, device=tensor.device) % tensor.shape[index]
    return tensor[(slice(None),) * index + (picks,)].contiguous()


class Sizer:
    """Makes inputs like the example at other sizes of the dynamic axes."""

    def __init__(self, axes: Axes, call: Call) -> None:
        self.axes = axes
        self.tensors = call.tensors()
        self.example = example_sizes(axes, self.tensors)
        self.sums = self._mask_length(call)
        self.may_be_empty = {
            axis.name
            for position, name in cache_positions(call).items()
            for index, axis in axes.get(position, {}).items()
            if index > 0 and ".encoder." not in name
        } | {name for name, axis in by_name(axes).items() if axis.may_be_empty}

    def _mask_length(self, call: Call) -> dict[str, tuple[str | int, str | int]]:
        """Beside a cache, an attention mask is as long as the cache and the new tokens together."""
        positions = {name: position for position, name in enumerate(call.names())}
        past = next(iter(cache_positions(call)), None)
        prefix = "decoder_" if "decoder_input_ids" in positions else ""
        new = positions.get(f"{prefix}input_ids", positions.get(f"{prefix}inputs_embeds"))
        mask = positions.get(f"{prefix}attention_mask")
        if past is None or new is None or mask is None or 1 not in self.axes.get(mask, {}):
            return {}

        def term(position: int, index: int) -> str | int:
            axis = self.axes.get(position, {}).get(index)
            return axis.name if axis else self.tensors[position].shape[index]

        terms = (term(past, self.tensors[past].dim() - 2), term(new, 1))
        total = self.axes[mask][1].name
        if total in terms:
            # The two are equal only while the cache is empty.
            self.axes[mask][1] = Axis("total_sequence_length", is_named=False)
            total = "total_sequence_length"
            self.example[total] = self.tensors[mask].shape[1]
        return {total: terms}

    def pin(self, names: set[str]) -> None:
        """Makes these axes static."""
        for position, entry in self.axes.items():
            self.axes[position] = {i: axis for i, axis in entry.items() if axis.name not in names}

    def completed(self, changes: Mapping[str, int]) -> dict[str, int]:
        """The size of each axis. One that has a step goes to the next size that it can take."""
        sizes = self.example | dict(changes)
        for name, axis in by_name(self.axes).items():
            sizes[name] += (axis.low - sizes[name]) % axis.step
        for total, terms in self.sums.items():
            sizes[total] = sum(sizes[term] if isinstance(term, str) else term for term in terms)
        return sizes

    def inputs(self, changes: Mapping[str, int]) -> list[torch.Tensor]:
        sizes = self.completed(changes)
        tensors = [tensor.detach() for tensor in self.tensors]
        for position, entry in self.axes.items():
            for index, axis in entry.items():
                tensors[position] = resized(tensors[position], index, axis.size(sizes[axis.name]))
        return tensors
