"""One graph of an exported folder, and how it is compiled."""

from __future__ import annotations

import bisect
import contextlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from fnmatch import fnmatchcase
from typing import Any

import torch

from .. import _native
from .._errors import InternalError, UsageError
from .._run.program import Program

BATCH, SEQUENCE, PAST = "batch_size", "sequence_length", "past_sequence_length"
Tensors = dict[str, torch.Tensor]
Exporter = Callable[..., Program]


@dataclass(frozen=True)
class Input:
    name: str
    dtype: torch.dtype
    shape: tuple[int | str, ...]
    """A fixed size, or the name of an axis."""


@dataclass(frozen=True)
class Part:
    name: str
    """The file's path in the folder, without its ending."""
    model: torch.nn.Module
    compute: Callable[[Tensors], Tensors]
    inputs: Sequence[Input]
    sizes: Mapping[str, int]
    """An example of each axis."""
    ranges: Mapping[str, range] = field(default_factory=dict)

    def example(self) -> tuple[torch.Tensor, ...]:
        return tuple(
            torch.ones([self.sizes[s] if isinstance(s, str) else s for s in i.shape], dtype=i.dtype)
            for i in self.inputs
        )

    def axes(self) -> set[str]:
        return {size for given in self.inputs for size in given.shape if isinstance(size, str)}

    def limited(self, ranges: Mapping[str, range]) -> Part:
        """The same with these ranges for its axes, and an example inside them."""
        own = {name: ranges[name] for name in self.axes() & ranges.keys()}
        inside = {
            name: sizes[min(bisect.bisect_left(sizes, self.sizes[name]), len(sizes) - 1)]
            for name, sizes in own.items()
        }
        return replace(self, sizes={**self.sizes, **inside}, ranges={**self.ranges, **own})

    def pinned(self, sizes: Mapping[str, int | str]) -> Part:
        """The same with these axes fixed, or renamed."""
        inputs = [
            replace(
                given,
                shape=tuple(sizes.get(s, s) if isinstance(s, str) else s for s in given.shape),
            )
            for given in self.inputs
        ]
        names = {old: new for old in self.sizes if isinstance(new := sizes.get(old, old), str)}
        return replace(
            self,
            inputs=inputs,
            sizes={new: self.sizes[old] for old, new in names.items()},
            ranges={new: self.ranges[old] for old, new in names.items() if old in self.ranges},
        )


class _Flat(torch.nn.Module):
    """Takes the part's inputs in order. It shares the model's children, to keep their paths."""

    def __init__(self, part: Part) -> None:
        super().__init__()
        model = part.model
        self._modules.update(model._modules)
        self._parameters.update(model._parameters)
        self._buffers.update(model._buffers)
        self._part = part
        self.training = False

    def forward(self, *tensors: torch.Tensor) -> Tensors:
        names = [given.name for given in self._part.inputs]
        return self._part.compute(dict(zip(names, tensors, strict=True)))


def compile_part(part: Part, export: Exporter, **options: Any) -> Program:
    return export(
        _Flat(part),
        part.example(),
        input_names=[given.name for given in part.inputs],
        dynamic_axes={
            given.name: {axis: s for axis, s in enumerate(given.shape) if isinstance(s, str)}
            for given in part.inputs
        },
        axis_ranges={name: part.ranges[name] for name in part.axes() & part.ranges.keys()},
        **options,
    )


def output_shapes(part: Part, export: Exporter) -> dict[str, list[Any]]:
    """At the example's sizes. No weight is read."""
    program = compile_part(part.pinned(part.sizes), export, target="onnx", optimize=False)
    return {port.name: port.shape for port in program._compiled.outputs()}


def rejection(part: Part, export: Exporter) -> Exception | None:
    """Why the model does not take the part's example, if it does not."""
    try:
        output_shapes(part, export)
    except InternalError:
        raise
    except Exception as error:
        return error
    return None


def needs_any(part: Part, weights: Sequence[str], export: Exporter) -> bool:
    """Whether the part reads one of these weights, which is found by taking their data away."""
    with contextlib.ExitStack() as undo:
        for path in weights:
            owner, _, name = path.rpartition(".")
            module = part.model.get_submodule(owner)
            weight = getattr(module, name)
            undo.callback(setattr, module, name, weight)
            empty = torch.empty_like(weight, device="meta")
            is_parameter = isinstance(weight, torch.nn.Parameter)
            setattr(module, name, torch.nn.Parameter(empty, False) if is_parameter else empty)
        return rejection(part, export) is not None


def _modules_run(part: Part, export: Exporter) -> set[str]:
    paths: set[str] = set()
    with contextlib.ExitStack() as hooks:
        for path, module in part.model.named_modules():
            hook = module.register_forward_pre_hook(lambda *_, path=path: paths.add(path))
            hooks.enter_context(hook)
        output_shapes(part, export)
    return paths


def share_patterns(
    parts: Sequence[Part], patterns: Sequence[str], export: Exporter
) -> list[list[str]]:
    """The patterns of module paths for each part. One that fits no part goes to the first."""
    if len(parts) == 1 or not patterns:
        return [list(patterns) for _ in parts]
    shares = [
        [p for p in patterns if any(fnmatchcase(f"{path}.", f"{p}.*") for path in paths)]
        for paths in (_modules_run(part, export) for part in parts)
    ]
    shares[0] += [p for p in patterns if not any(p in share for share in shares)]
    return shares


def sizes_from_specs(parts: Sequence[Part], texts: Sequence[str]) -> dict[str, int | str]:
    """What `--input` says of each axis. It holds wherever that axis occurs."""
    inputs = {given.name: given for part in reversed(parts) for given in part.inputs}
    sizes: dict[str, int | str] = {}
    for position, spec in enumerate(_native.parse_input_specs(list(texts))):
        unnamed = parts[0].inputs[position:][:1] if not spec.name else ()
        given = next(iter(unnamed), None) or inputs.get(spec.name)
        if given is None:
            known = ", ".join(name for name in inputs if not name.startswith("past_key_values."))
            raise UsageError(f"there is no input {spec.name!r}; the inputs are {known}")
        dtype = str(given.dtype).removeprefix("torch.")
        fits = len(spec.shape) == len(given.shape) and all(
            isinstance(own, str) or own == asked
            for own, asked in zip(given.shape, spec.shape, strict=True)
        )
        if not fits or spec.dtype not in (None, dtype):
            shape = ",".join(map(str, given.shape))
            raise UsageError(f"{texts[position]!r} does not fit {given.name}:{dtype}[{shape}]")
        for own, asked in zip(given.shape, spec.shape, strict=True):
            if isinstance(own, str) and asked != "" and sizes.setdefault(own, asked) != asked:
                raise UsageError(f"the axis {own} is given as both {sizes[own]} and {asked}")
    return sizes
