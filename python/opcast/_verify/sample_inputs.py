"""Makes inputs for an ONNX file from its declared shapes."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from .._run.sessions import element_type
from .verification import Feeds, floats_like

# Nothing says which integers a model takes, so ever fewer are tried until PyTorch accepts them.
INTEGER_RANGES = ((0, 999), (0, 99), (0, 9), (1, 3), (0, 1), (1, 1), (0, 0))
_LINEAR = re.compile(r"(?:(\d+)\*)?([^\W\d]\w*)(?: ?([+-]) ?(\d+))?")


@dataclass(frozen=True)
class _Size:
    """`scale * name + offset`."""

    name: str
    scale: int = 1
    offset: int = 0


def _size(dimension: Any, fallback_name: str) -> int | _Size:
    if isinstance(dimension, int):
        return dimension
    if parts := _LINEAR.fullmatch(dimension or ""):
        return _Size(parts[2], int(parts[1] or 1), int(parts[3] + parts[4]) if parts[3] else 0)
    return _Size(dimension or fallback_name)


class Sampler:
    """Seeded. `sizes` has a starting value for each dynamic axis."""

    def __init__(
        self,
        ports: Sequence[Any],
        examples: Feeds,
        example_shapes: Mapping[str, Sequence[int | None]],
        value_ranges: Mapping[str, tuple[int, int]],
    ) -> None:
        self._ports, self._examples, self._value_ranges = ports, examples, value_ranges
        self._random = np.random.default_rng(0)
        self._shapes = {
            port.name: [_size(n, f"{port.name}_dim{i}") for i, n in enumerate(port.shape)]
            for port in ports
        }
        self.sizes: dict[str, int] = {}
        for name, shape in self._shapes.items():
            for size, known in zip(shape, example_shapes.get(name, ()), strict=False):
                if isinstance(size, _Size) and known is not None:
                    self.sizes.setdefault(size.name, (known - size.offset) // size.scale)
        dynamic = (s for shape in self._shapes.values() for s in shape if isinstance(s, _Size))
        self.guessed = list(dict.fromkeys(s.name for s in dynamic if s.name not in self.sizes))
        self.sizes |= {name: 2 + index for index, name in enumerate(self.guessed)}

    def has_free_integers(self) -> bool:
        return any(
            "int" in element_type(port) and port.name not in {*self._examples, *self._value_ranges}
            for port in self._ports
        )

    def shape(self, name: str, sizes: Mapping[str, int]) -> tuple[int, ...]:
        return tuple(
            size if isinstance(size, int) else size.scale * sizes[size.name] + size.offset
            for size in self._shapes[name]
        )

    def inputs(self, changes: Mapping[str, int], integers: tuple[int, int]) -> Feeds:
        sizes = self.sizes | dict(changes)
        return {
            port.name: self._values(port, self.shape(port.name, sizes), integers)
            for port in self._ports
        }

    def _values(self, port: Any, shape: tuple[int, ...], integers: tuple[int, int]) -> Any:
        dtype, example = element_type(port), self._examples.get(port.name)
        if port.name in self._value_ranges:
            integers = self._value_ranges[port.name]
        elif example is not None and example.size and example.ndim == len(shape):
            if (values := floats_like(example, shape, self._random)) is not None:
                return values
            picks = (np.arange(new) % old for new, old in zip(shape, example.shape, strict=True))
            return example[np.ix_(*picks)] if shape else example
        elif "mask" in port.name and "int" in dtype:
            integers = (1, 1)
        if "int" in dtype:
            low, high = max(integers[0], np.iinfo(dtype).min), min(integers[1], np.iinfo(dtype).max)
            return self._random.integers(low, high, shape, np.dtype(dtype), endpoint=True)
        if dtype == "bool":
            return np.asarray(self._random.random(shape) < 0.5)
        normal = np.asarray(self._random.standard_normal(shape))
        if dtype == "bfloat16":  # in 8 bits, so that both sides get the same values
            return (np.round(normal * 32) / 32).astype(np.float32)
        return normal.astype(dtype)
