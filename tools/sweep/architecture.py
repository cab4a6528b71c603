"""What the sweep needs to know about a model."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

import torch
from torch import nn

Sizes = Mapping[str, int]


@dataclass(frozen=True)
class Input:
    """One input. A word in `shape` is an axis that is dynamic if PyTorch can keep it so."""

    name: str
    shape: tuple[int | str, ...]
    kind: str = "normal"  # or "unit" for [0, 1), "ids", or "mask" for ones and then padding

    def sample(self, sizes: Sizes) -> torch.Tensor:
        shape = [sizes[axis] if isinstance(axis, str) else axis for axis in self.shape]
        if self.kind == "ids":
            return torch.randint(4, 60, shape)
        if self.kind == "mask":
            mask = torch.ones(shape, dtype=torch.int64)
            mask[-1, -2:] = 0
            return mask
        return torch.rand(shape) if self.kind == "unit" else torch.randn(shape)


@dataclass(frozen=True)
class Architecture:
    """`build` gives a module that takes the inputs in order. `sizes` is (example, other)."""

    name: str
    task: str
    build: Callable[[], nn.Module]
    inputs: tuple[Input, ...]
    sizes: Mapping[str, tuple[int, int]]


BATCH = {"batch": (2, 3)}
IMAGE_SIZES = {**BATCH, "height": (64, 96), "width": (96, 128)}
IMAGE = Input("pixel_values", ("batch", 3, "height", "width"))


def square_image(side: int) -> Input:
    return Input("pixel_values", ("batch", 3, side, side))
