"""What the sweep needs to know about a model."""

from collections.abc import Callable, Container, Mapping, Sequence
from dataclasses import dataclass

import torch
from torch import nn

Sizes = Mapping[str, int]


@dataclass(frozen=True)
class Input:
    """One input. A word in `shape` is a dynamic axis."""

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
    """`build` gives a module that takes the inputs in order.

    `sizes` has each axis's size in the example, then in two other runs.
    """

    name: str
    task: str
    build: Callable[[], nn.Module]
    inputs: tuple[Input, ...]
    sizes: Mapping[str, tuple[int, int, int]]

    def sample(self, run: int, varied: Container[str] | None = None) -> tuple[torch.Tensor, ...]:
        """Run 0 is the example. If `varied` is given, the other axes keep the example's size."""
        sizes = {
            axis: each[run if varied is None or axis in varied else 0]
            for axis, each in self.sizes.items()
        }
        return tuple(given.sample(sizes) for given in self.inputs)

    def dynamic_shapes(self) -> tuple[dict[int, str], ...]:
        return tuple(
            {index: axis for index, axis in enumerate(given.shape) if isinstance(axis, str)}
            for given in self.inputs
        )

    def dynamic_in(self, shapes: Sequence[Sequence[object]]) -> set[str]:
        """The axes that are a plain number in none of the input shapes of a file."""
        return set(self.sizes) - {
            axis
            for axes, shape in zip(self.dynamic_shapes(), shapes, strict=True)
            for index, axis in axes.items()
            if isinstance(shape[index], int)
        }

    def prepared(self) -> tuple[nn.Module, tuple[torch.Tensor, ...]]:
        """A seeded model in which every layer shows in the output, and its example."""
        torch.manual_seed(0)
        example = self.sample(0)
        model = self.build().eval().requires_grad_(False)
        for parameter in model.parameters():
            if parameter.numel() > 1 and parameter.is_floating_point() and parameter.std() == 0:
                parameter.add_(0.1 * torch.randn_like(parameter))
        norms = [m for m in model.modules() if isinstance(m, nn.modules.batchnorm._BatchNorm)]
        for norm in norms:
            norm.momentum = 1.0
            norm.training = True
        if norms:
            model(*example)
        for norm in norms:
            if norm.running_var is not None:
                norm.running_var.add_(norm.running_var.mean())
        return model.eval(), example


BATCH = {"batch": (2, 3, 1)}
IMAGE_SIZES = {**BATCH, "height": (64, 96, 160), "width": (96, 128, 64)}
IMAGE = Input("pixel_values", ("batch", 3, "height", "width"))


def square_image(side: int) -> Input:
    return Input("pixel_values", ("batch", 3, side, side))
